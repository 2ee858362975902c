"""All that evdist uses of its dependencies' private names. tests/test_upstream.py watches each."""

import copy
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import dask.threaded
from numba.core import caching, dispatcher
from numba.core.registry import CPUDispatcher
from numba.np.ufunc import ufuncbuilder

from evdist import __version__

HasMethods: Any
Interval: Any
StrOptions: Any
validate_parameter_constraints: Any

# Dask: how the names start of from_zarr's layer, and of the tasks that shuffle through files.
SOURCE_LAYER, SHUFFLE_WRITE = "original-", "shuffle-partition-"
# numba: the option not to count references to arrays.
UNCOUNTED = {"_nrt": False}


def __getattr__(name: str) -> Any:
    """scikit-learn's constraints on parameters, which take a second to import."""
    if name not in ("HasMethods", "Interval", "StrOptions", "validate_parameter_constraints"):
        raise AttributeError(name)
    return getattr(import_module("sklearn.utils._param_validation"), name)


def set_constraints(cls: Any, constraints: dict[str, list[Any]]) -> None:
    cls._parameter_constraints = constraints


def validate_parameters(estimator: Any) -> None:
    estimator._validate_params()


def meta_of(collection: Any) -> Any:
    """A Dask collection's example with no rows, or None for other data."""
    return getattr(collection, "_meta", None)


def with_arguments(layer: Any, indices: tuple[Any, ...]) -> Any:
    """A copy of a blockwise layer, with other arguments."""
    layer = copy.copy(layer)
    layer.indices = indices
    vars(layer).pop("_cached_dict", None)
    return layer


def as_tasks(graph: dict[Any, Any]) -> dict[Any, Any]:
    """A graph whose values are all ``GraphNode``s, and none a tuple or plain data."""
    return import_module("dask._task_spec").convert_legacy_graph(graph)


def forget_dask_threads() -> list[Any]:
    """After a fork, drop Dask's thread pools. Return the clients that the parent had."""
    dask.threaded.default_pool, dask.threaded.pools_lock = None, threading.Lock()
    dask.threaded.main_thread = threading.current_thread()
    dask.threaded.pools.clear()
    distributed = sys.modules.get("distributed")
    return list(distributed.Client._instances) if distributed else []


def cached_and_interruptible(compiled: Any) -> Any:
    if type(compiled) is CPUDispatcher:  # as it is unless NUMBA_DISABLE_JIT is set
        compiled._cache = _Cache(compiled.py_func)  # where cache=True puts numba's own
        compiled.__class__ = _Interruptible
    return compiled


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
