"""What a cluster must share with its client: the version of evdist, and some files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from evdist import __version__

if TYPE_CHECKING:
    from distributed import Client
    from fsspec import AbstractFileSystem

_CHECKED: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


def require_evdist(client: Client) -> None:
    """Raise unless the scheduler and the workers have this version. Each is asked once."""

    def installed() -> str:  # nested, so that it is pickled as code and needs no evdist
        try:
            import evdist

            return f"evdist {evdist.__version__}"
        except (ImportError, AttributeError):
            return "no evdist"

    checked, found = _CHECKED.setdefault(client, set()), {}
    if new := sorted(set(client.nthreads()) - checked):
        found = client.run(installed, workers=new, on_error="ignore")  # one may just have left
    if "scheduler" not in checked:
        found["scheduler"] = client.run_on_scheduler(installed)
    if wrong := {name: has for name, has in found.items() if has != installed()}:
        name = min(wrong)
        who = "The scheduler" if name == "scheduler" else f"The worker {name}"
        others = f" ({len(wrong)} of the cluster's processes differ)" * (len(wrong) > 1)
        raise RuntimeError(_mismatch(who, wrong[name], __version__, others))
    checked.update(found)


def if_version_is(version: str, block: Any) -> Any:
    """Pass a block on. This catches a worker that joined after ``require_evdist``."""
    if version != __version__:
        raise RuntimeError(_mismatch("A worker", f"evdist {__version__}", version))
    return block


def require_visible(client: Client, filesystem: AbstractFileSystem, path: str, what: str) -> None:
    """Raise unless every worker finds the file ``path``, which lies in ``what``."""
    seen = client.run(filesystem.exists, path, on_error="ignore")
    if blind := sorted(worker for worker, sees in seen.items() if not sees):
        raise FileNotFoundError(
            f"{what} is local to this client: {len(blind)} of {len(seen)} workers cannot see it, "
            f"such as {blind[0]}. Use a URL that they all reach, such as s3://bucket/folder, or "
            "the absolute path of a shared disk."
        )


def _mismatch(who: str, has: str, version: str, others: str = "") -> str:
    return (
        f"{who} has {has}, but the client has evdist {version}{others}. Install that version for "
        "the scheduler and every worker, and restart them."
    )
