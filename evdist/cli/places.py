"""Where results go: checked before any work, prepared out of sight, and put in place last."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import combinations

from evdist.blocks.folder import Folder
from evdist.cli.arguments import UsageError

#: The attribute that shows a zarr group to be an OUTPUT, and so safe to replace.
MARK = "evdist_output"


def locate(url: str) -> Folder:
    """A file or a folder, with links followed."""
    place = Folder.at(url)
    return Folder.at(os.path.realpath(place.path)) if place.is_local else place


def require_apart(places: dict[str, Folder]) -> None:
    for (name, place), (other_name, other) in combinations(places.items(), 2):
        first, second = sorted([f"{place}/", f"{other}/"], key=len)
        both_here = all(one.is_local and one.exists() for one in (place, other))
        if second.startswith(first) or (both_here and os.path.samefile(place.path, other.path)):
            raise UsageError(
                f"{name} and {other_name} are the same, or one is inside the other ({first[:-1]}). "
                "Give each a place of its own."
            )


def require_free(place: Folder, overwrite: bool) -> None:
    parent = _parent(place)
    if place.is_local and not os.path.isdir(parent.path or "/"):
        raise FileNotFoundError(f"There is no folder {parent} to write in.")
    if place.is_local and not os.access(parent.path or "/", os.W_OK):
        raise PermissionError(f"The folder {parent} cannot be written in.")
    if place.exists() and not overwrite:
        raise FileExistsError(f"{place} exists. Give another name, or --overwrite.")


def require_free_output(place: Folder, overwrite: bool) -> None:
    if place.exists() and not place.filesystem.isfile(place.path) and not _is_output(place):
        raise FileExistsError(
            f"{place} exists, and is not a file or an earlier OUTPUT of evdist. Give another name."
        )
    require_free(place, overwrite)


@contextmanager
def staging(output: Folder) -> Iterator[Folder]:
    """A hidden folder beside OUTPUT, where workers can write and from which a move is cheap."""
    folder = _parent(output) / f".evdist-{uuid.uuid4().hex[:12]}.partial"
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
    earlier = _parent(finished) / "earlier"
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


def _parent(place: Folder) -> Folder:
    return replace(place, path=place.path.rpartition("/")[0])


def _is_output(place: Folder) -> bool:
    """Whether a folder holds the arrays that evdist wrote, and nothing else."""
    try:
        root = json.loads(place.filesystem.cat_file((place / "zarr.json").path))
        own = {"zarr.json", *root["attributes"][MARK]}
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return all(name.split("/")[0] in own or name.startswith(".") for name in place.files())
