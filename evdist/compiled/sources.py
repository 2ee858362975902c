"""A digest of everything that numba builds into a function's machine code.

Numba copies helpers and constants into their callers, whichever file they come from. So the digest
follows every name that the function uses.
"""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from evdist.upstream import source_of_jitted

# Their versions stand for their code.
LIBRARIES = ("numba", "llvmlite", "numpy")


def digest_of(*roots: Any) -> bytes:
    """The same in every process that has the same source."""
    return hashlib.sha256(repr(list(_describe(roots, {}))).encode()).digest()


def _describe(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if value is None or isinstance(value, str | bytes | Number | np.generic | np.dtype):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif isinstance(value, set | frozenset):  # whose order differs between processes
        yield sorted(map(digest_of, value))
    elif isinstance(value, tuple | list | dict):
        yield getattr(value, "_fields", None), len(value)
        for item in value.items() if isinstance(value, dict) else value:
            yield from _describe(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _describe(value.co_consts, seen)
    elif jitted := source_of_jitted(value):
        yield from _describe(jitted, seen)
    elif isinstance(value, FunctionType | type):
        yield value.__module__, value.__qualname__
        if id(value) not in seen and not _is_library(value.__module__):
            seen[id(value)] = value
            yield from _describe(_parts_of(value), seen)
    else:  # a module, a ufunc or one of numba's types
        yield getattr(value, "__name__", None) or getattr(value, "name", type(value).__name__)


def _parts_of(value: FunctionType | type) -> list[Any]:
    if isinstance(value, type):
        methods = [own for own in vars(value).values() if isinstance(own, FunctionType)]
        return [getattr(value, "_fields", None), getattr(value, "_field_defaults", None), methods]
    code = value.__code__
    names = sorted(_names_in(code))
    used = [value.__globals__[name] for name in names if name in value.__globals__]
    modules = [own for own in used if isinstance(own, ModuleType)]
    for module in modules:  # which grows with each submodule
        if not _is_library(module.__name__):
            found = [vars(module)[name] for name in names if name in vars(module)]
            modules += [own for own in found if isinstance(own, ModuleType) and own not in modules]
            used += found
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    # The code is what this process runs, even if its file has changed since. The file also has what
    # no name leads to, such as the operators on packs.
    return [code, _file_digest(code.co_filename), value.__defaults__, cells, used]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(own) for own in code.co_consts if isinstance(own, CodeType))
    return set(code.co_names).union(*inner)


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package in LIBRARIES or package in sys.stdlib_module_names - {"__main__"}


@cache
def _file_digest(path: str) -> bytes:
    with suppress(OSError):
        return hashlib.sha256(Path(path).read_bytes()).digest()
    return b""
