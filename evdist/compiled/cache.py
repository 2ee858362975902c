"""Machine code on disk, in folders that many hosts may write at once.

Numba's own cache numbers its files in an index, which two writers or a failed write leave pointing
at the wrong code. Here a kernel has one file for each signature and processor, named after them and
replaced in one step. It starts with a checksum of its code and of the source behind that code.
"""

import hashlib
import sys
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from evdist import __version__, upstream
from evdist.compiled.sources import LIBRARIES, digest_of

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(upstream.NoCache):
    """Takes the place of numba's cache of one function. A fault in it only costs a compilation."""

    def __init__(self, function: Callable[..., Any], options: Any = None) -> None:
        self._function, self._options = function, options

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for path in self._paths(signature, context.codegen()):
            with suppress(OSError):
                content = path.read_bytes()
                checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if checksum == self._checksum(code):
                    return upstream.load_machine_code(code, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if code := upstream.dump_machine_code(compiled):
            for path in self._paths(signature, compiled.codegen):
                with suppress(OSError):
                    return _replace(path, self._checksum(code) + code)

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        versions = [sys.version_info[:2], *(sys.modules[name].__version__ for name in LIBRARIES)]
        key = digest_of(upstream.describe_target(signature, codegen), versions).hex()[:32]
        module, name = self._function.__module__.rpartition(".")[2], self._function.__name__
        file = f"{module}.{name.strip('<>')}.{key}.nbc"
        return [folder / file for folder in upstream.cache_folders(self._function)]

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._source + code).digest()

    @cached_property
    def _source(self) -> bytes:
        """Taken at the first call, when the helpers further down the file exist too."""
        return digest_of(self._function, self._options, __version__)


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cached_like_kernels() -> AbstractContextManager[None]:
    """For importing a library whose ``cache=True`` would raise on a read-only file system."""
    return upstream.caching_with(KernelCache)
