"""The file of a report: checked before any work, and written whole or not at all."""

from typing import Any

from evdist.blocks.folder import Folder
from evdist.blocks.publishing import published, require_free


def locate_page(path: Any, storage_options: dict[str, Any] | None = None) -> Folder:
    """The ending keeps a report from replacing a file of data."""
    place = Folder.at(path, storage_options)
    if not str(path).lower().endswith((".html", ".htm")):
        raise ValueError(f"The name of a report must end in .html; got {path}.")
    return place


def require_free_page(place: Folder, overwrite: bool) -> None:
    if place.filesystem.isdir(place.path):
        raise IsADirectoryError(f"{place} is a folder. Give the report another name.")
    require_free(place, overwrite)


def write_page(page: str, place: Folder, overwrite: bool) -> None:
    with published(place, by_workers=False, replacing=overwrite) as hidden:
        hidden.filesystem.pipe_file(hidden.path, page.encode())
