"""What a cluster must share with its client: the version of evdist, and some files."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import cloudpickle
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from evdist import __version__

if TYPE_CHECKING:
    from distributed import Client
    from fsspec import AbstractFileSystem

SHARE_IT = (
    "Use a URL that all workers reach, such as s3://bucket/folder, or the absolute path of a "
    "shared disk."
)

# A scheduler that is over 30 ms away is not asked for its workers before every computation, but
# only after 5 s. ``if_version_is`` catches a worker that joins meanwhile.
DISTANT, RESPITE = 0.03, 5

_TRUSTED_UNTIL: WeakKeyDictionary[Client, float] = WeakKeyDictionary()
_CHECKED: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


def require_evdist(client: Client, *, wait: bool) -> None:
    """Raise unless the scheduler and the workers have this version. Each is asked once.

    ``wait`` is for a first worker, since one without evdist would die silently of a real task.
    """

    def installed() -> str:  # nested, so that it is pickled as code and needs no evdist
        try:
            import evdist

            return f"evdist {evdist.__version__}"
        except (ImportError, AttributeError):
            return "no evdist"

    if (began := time.monotonic()) < _TRUSTED_UNTIL.get(client, 0):
        return
    checked, found = _CHECKED.setdefault(client, set()), {}
    workers = client.nthreads()
    round_trip = time.monotonic() - began
    if wait and not workers:
        # Only a task makes an adaptive cluster start one.
        client.submit(str, pure=False).result()
        workers = client.nthreads()
    if new := sorted(set(workers) - checked):
        found = client.run(installed, workers=new, on_error="ignore")  # one may just have left
    if "scheduler" not in checked:
        found["scheduler"] = client.run_on_scheduler(installed)
    if wrong := {name: has for name, has in found.items() if has != installed()}:
        name = min(wrong)
        who = "The scheduler" if name == "scheduler" else f"The worker {name}"
        others = f" ({len(wrong)} of the cluster's processes differ)" * (len(wrong) > 1)
        raise RuntimeError(_mismatch(who, wrong[name], __version__, others))
    checked.update(found)
    if workers and round_trip > DISTANT:
        _TRUSTED_UNTIL[client] = began + RESPITE


def if_version_is(version: str, block: Any) -> Any:
    """Pass a block on. This catches a worker that joined after ``require_evdist``."""
    if version != __version__:
        raise RuntimeError(_mismatch("A worker", f"evdist {__version__}", version))
    return block


def is_local(filesystem: AbstractFileSystem) -> bool:
    return isinstance(filesystem, LocalFileSystem | MemoryFileSystem)


def require_visible(client: Client, filesystem: AbstractFileSystem, path: str, what: str) -> None:
    """Raise unless every worker finds the file ``path``, which lies in ``what``."""
    require_on_workers(client, partial(exists, filesystem, path), what, local=is_local(filesystem))


def exists(filesystem: AbstractFileSystem, path: str) -> bool:
    """As of now, and not of a listing that the file system has kept."""
    filesystem.invalidate_cache()
    return filesystem.exists(path)


@contextmanager
def naming_refusals() -> Iterator[None]:
    """s3fs reports an overloaded store as a busy device, and does not say that it is the store."""
    try:
        yield
    except OSError as error:
        cause = error.__cause__
        if error.errno == errno.EBUSY and type(cause).__module__.startswith("botocore."):
            raise OSError(
                f"The S3 store refuses requests: {cause}. Try again once it serves them, or set "
                "AWS_MAX_ATTEMPTS higher for the client and the workers."
            ) from error
        raise


def require_on_workers(client: Client, sees: Callable[[], bool], what: str, *, local: bool) -> None:
    """Raise unless every worker can unpickle ``sees``, and it is true there."""
    # Pickled apart, since Dask would hide a failure to unpickle. A worker may just have left.
    found = client.run(_outcome, cloudpickle.dumps(sees), on_error="ignore")
    if lacking := {worker: package for worker, package in found.items() if type(package) is str}:
        worker = min(lacking)
        raise ImportError(
            f"The worker {worker} lacks the package {lacking[worker]}, which it needs to reach "
            f"{what[0].lower() + what[1:] if what.startswith('The ') else what}. Install it for "
            "every worker, and restart them."
        )
    if blind := sorted(worker for worker, seen in found.items() if seen is not True):
        count = f"{len(blind)} of {len(found)} workers cannot see it, such as {blind[0]}"
        count += f" ({found[blind[0]]})" if found[blind[0]] else ""
        if local:
            raise FileNotFoundError(f"{what} is local to this client: {count}. {SHARE_IT}")
        raise FileNotFoundError(f"{what} is out of reach: {count}. Check their keys and endpoint.")


def _outcome(pickled: bytes) -> bool | str | OSError:
    """What a function returns, the name of a package that it lacks, or another error."""
    try:
        return bool(cloudpickle.loads(pickled)())
    except ImportError as error:
        return (error.name or str(error)).split(".")[0]
    except Exception as error:  # each storage library has errors of its own, which may not pickle
        return OSError(str(error))


def _mismatch(who: str, has: str, version: str, others: str = "") -> str:
    return (
        f"{who} has {has}, but the client has evdist {version}{others}. Install that version for "
        "the scheduler and every worker, and restart them."
    )
