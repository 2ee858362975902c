"""The one way kernels are compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import caching, dispatcher
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable
from numba.np.ufunc import ufuncbuilder
from numpy.typing import DTypeLike, NDArray

from evdist import __version__

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Dask owns the threads, hence nogil and no parallel. Full fastmath would remove NaN checks and
# reorder the steps that protect against cancellation, so only fused multiply-adds are allowed.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


class _GivenFolder(caching.UserProvidedCacheLocator):
    def ensure_cache_path(self) -> None:
        """Numba's test that the folder is writable."""


class _SourceFolder(caching.InTreeCacheLocator):
    ensure_cache_path = _GivenFolder.ensure_cache_path


class _OfThisRelease(caching.FunctionCache):
    """Numba watches only a kernel's own file, so an upgrade could leave old helpers inside it."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return *super()._index_key(signature, codegen), __version__


class _Precompiled(_OfThisRelease):
    """What lies in NUMBA_CACHE_DIR, or else beside the source, be it writable or not."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_GivenFolder, _SourceFolder)


class _Cache(caching.NullCache):
    """Numba's cache skips any folder that it cannot write. This one reads there all the same."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._precompiled = self._writable = caching.NullCache()
        with suppress(RuntimeError):  # numba's way to say that it found no folder
            self._precompiled = _Precompiled(function)
            self._writable = _OfThisRelease(function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):  # another user's files may be unreadable
            if found := self._precompiled.load_overload(signature, context):
                return found
        return self._writable.load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._writable.save_overload(signature, compiled)


class _Interruptible(CPUDispatcher):
    """Numba reports a Ctrl-C that comes while a kernel runs as the cause of a SystemError."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().__call__(*arguments, **options)
        except SystemError as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt | SystemExit):
                raise cause from None
            raise


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk where that is possible."""
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = _Cache(function)  # where cache=True puts numba's own
    if type(compiled) is CPUDispatcher:  # as it is unless NUMBA_DISABLE_JIT is set
        compiled.__class__ = _Interruptible
    return compiled


@contextmanager
def cached_like_kernels() -> Iterator[None]:
    """For importing a library whose ``cache=True`` would raise on a read-only file system."""
    _use_cache(_Cache)
    try:
        yield
    finally:
        _use_cache(caching.FunctionCache)


def _use_cache(cache: type) -> None:
    for module in (dispatcher, ufuncbuilder):
        vars(module)["FunctionCache"] = cache


def inlined(function: Function) -> Function:
    """Compile a small helper of kernels into each of its callers."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


def inlined_loop(function: Function) -> Function:
    """``inlined`` for a helper that loops over arrays and allocates none.

    Numba would count references to those arrays, atomically, in the caller's innermost loop.
    """
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


def frozen(array: Any, dtype: DTypeLike | None = None) -> Array:
    """Return a read-only, C-ordered view, copying only if needed.

    Numba compiles anew for each layout and writability, and both vary with where Dask got a
    block from. Passing a kernel's inputs through here keeps it to one compilation a dtype.
    """
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view
