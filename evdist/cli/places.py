"""Where results go: checked before any work, prepared out of sight, and put in place last."""

import json
import os
from itertools import combinations

from evdist.blocks.folder import Folder
from evdist.blocks.publishing import require_free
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


def require_free_output(place: Folder, overwrite: bool) -> None:
    if place.exists() and not place.filesystem.isfile(place.path) and not _is_output(place):
        raise FileExistsError(
            f"{place} exists, and is not a file or an earlier OUTPUT of evdist. Give another name."
        )
    require_free(place, overwrite)


def _is_output(place: Folder) -> bool:
    """Whether a folder holds the arrays that evdist wrote, and nothing else."""
    try:
        root = json.loads(place.filesystem.cat_file((place / "zarr.json").path))
        own = {"zarr.json", *root["attributes"][MARK]}
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return all(name.split("/")[0] in own or name.startswith(".") for name in place.files())
