"""The one way kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike, NDArray

from evdist.compiled.cache import KernelCache
from evdist.upstream import UNCOUNTED, cached_and_interruptible

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Dask owns the threads, hence nogil and no parallel. Full fastmath would remove NaN checks and
# reorder the steps that protect against cancellation, so only fused multiply-adds are allowed.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
# No kernel is passed to another as a value, so none needs the entry point that serves for that.
_OPTIONS |= {"no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk where that is possible."""
    return cached_and_interruptible(
        numba.njit(**_OPTIONS)(function), KernelCache(function, _OPTIONS)
    )


def inlined(function: Function) -> Function:
    """Compile a small helper of kernels into each of its callers.

    Python calls the function as it is written, which spares compiling an entry point for that.
    """
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def inlined_loop(function: Function) -> Function:
    """``inlined`` for a helper that loops over arrays and allocates none.

    Numba would count references to those arrays, atomically, in the caller's innermost loop.
    """
    return register_jitable(forceinline=True, **UNCOUNTED, **_OPTIONS)(function)


def frozen(array: Any, dtype: DTypeLike | None = None) -> Array:
    """Return a read-only, C-ordered view, copying only if needed.

    Numba compiles anew for each layout and writability, and both vary with where Dask got a
    block from. Passing a kernel's inputs through here keeps it to one compilation a dtype.
    """
    array = np.asarray(array, dtype, order="C")  # np.require takes three times as long
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view
