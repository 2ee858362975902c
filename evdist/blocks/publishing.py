"""Outputs that appear whole or not at all: they are prepared out of sight, and moved last."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from evdist.advice import term
from evdist.blocks.folder import Folder
from evdist.blocks.scheduling import active_client
from evdist.blocks.workers import require_visible


def require_free(place: Folder, overwrite: bool) -> None:
    """Refuse, before any work, an output that exists or that has no folder to be written in."""
    parent = place.parent
    if place.is_local and not os.path.isdir(parent.path or "/"):
        raise FileNotFoundError(f"There is no folder {parent} to write in.")
    if place.is_local and not os.access(parent.path or "/", os.W_OK):
        raise PermissionError(f"The folder {parent} cannot be written in.")
    if place.exists() and not overwrite:
        raise FileExistsError(f"{place} exists. Give another name, or {term('overwrite=True')}.")


@contextmanager
def staging(output: Folder) -> Iterator[Folder]:
    """A hidden folder beside the output, where workers can write and from which a move is cheap."""
    folder = output.parent / f".evdist-{uuid.uuid4().hex[:12]}.partial"
    try:
        folder.make()
        with output.named_in_errors():  # of a file, as object stores have no folders
            folder.filesystem.pipe_file((folder / "started").path, b"")
        yield folder
    finally:
        # After a failure, tasks that are still running can add a file during a removal. An
        # interrupt here has nothing left to stop.
        for _ in range(5):
            with suppress(OSError, KeyboardInterrupt):
                folder.remove()


def publish(finished: Folder, output: Folder) -> None:
    """Move a finished result into place. A folder cannot be replaced in one step, as a file is."""
    if not any(place.filesystem.isdir(place.path) for place in (finished, output)):
        return _move(finished, output)
    earlier = finished.parent / "earlier"
    replacing = output.exists()
    try:
        if replacing:
            _move(output, earlier)
        _move(finished, output)
    except BaseException:
        if not replacing:
            output.remove()
        elif earlier.exists():
            _move(earlier, output)
        raise


def _move(source: Folder, target: Folder) -> None:
    filesystem = source.filesystem
    if source.is_local:
        return os.replace(source.path, target.path)
    names = source.files()
    sources, targets = (
        [(place / name).path.rstrip("/") for name in names] for place in (source, target)
    )
    for parent in {path.rpartition("/")[0] for path in targets}:
        replace(target, path=parent).make()
    filesystem.copy(sources, targets)
    source.remove()


@contextmanager
def published(output: Folder, *, by_workers: bool, replacing: bool = False) -> Iterator[Folder]:
    """A place to write, which becomes the output unless the writing fails."""
    if output.is_local:  # a link stays one
        output = replace(output, path=Path(output.path).resolve().as_posix())
    if output.files() and not replacing:
        raise FileExistsError(f"{output} exists already. Delete it, or choose another path.")
    with staging(output) as scratch:
        if client := by_workers and active_client(wait=True):
            require_visible(client, scratch.filesystem, (scratch / "started").path, str(output))
        yield scratch / "output"
        publish(scratch / "output", output)
