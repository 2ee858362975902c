"""Saving as a whole or not at all.

Each save writes a new folder inside the store. Only then does one small file, the root's
``zarr.json``, switch to it, and the earlier folder is removed.
"""

import json
import re
import uuid
from functools import cache
from typing import Any

import zarr

import evdist
from evdist.blocks import freed_on_failure
from evdist.blocks.folder import Folder
from evdist.compat import FORMAT
from evdist.records import record_name
from evdist.storage.values import Reader, Writer

OWN_FOLDER = " A store needs a folder of its own."

_MASSES = {"masses": "Masses", "partition": "CredalPartition"}
_WRAPPERS = {"make_pipeline.Pipeline": "make_pipeline"}
_WRAPPERS |= {name: name for name in ("Standardized", "Calibrated")}
_DATA = r"data-[0-9a-f]{32}"
# zarr writes a local file under a name that ends in ".partial", and renames it.
_ARRAY_FILE = r"(zarr\.json|c(\.\d+)*|(zarr|c(\.\d+)*)\.[0-9a-f]{32}\.partial)"
_OWN_FILE = re.compile(
    rf"({_DATA}/(\d+/((mass|sets|labels|verdicts)/)?)?)?{_ARRAY_FILE}|{_DATA}/\d+/index/\d+\.parquet"
)
# Desktops and NFS leave these in any folder, and object stores mark folders with a slash.
_LITTER = re.compile(r"(.*/)?(\.DS_Store|Thumbs\.db|desktop\.ini|\._[^/]*|\.nfs[0-9a-f]+)|.*/")


def save(
    obj: Any, path: Any, *, storage_options: dict[str, Any] | None = None, overwrite: bool = False
) -> None:
    """Store an estimator, ``Masses`` or a ``CredalPartition`` as zarr, without pickle.

    Lazy masses are written by the workers. An earlier save of the same class at ``path`` is
    replaced once the new one is whole. A path that holds other files is refused. A clusterer is
    saved without its ``partition_``: save that on its own.

    Parameters
    ----------
    path : str or path-like
        A folder, or any fsspec URL.
    storage_options : dict, optional
        Passed to the fsspec file system.
    overwrite : bool
        Replace an earlier save of another class too, or a pipeline that ends in another.

    Examples
    --------
    >>> import evdist
    >>> evdist.save(evdist.Masses.vacuous(["rain", "sun"]), "memory://weather")
    >>> evdist.load("memory://weather").to_dict()
    {('rain', 'sun'): 1.0}
    """
    if (own := _class_of(obj)) is None:
        hint = " Build a pipeline with evdist.make_pipeline to save it." * hasattr(obj, "steps")
        raise TypeError(
            f"save(obj, path) takes an evdist estimator, or masses; got {type(obj).__name__}.{hint}"
        )
    root = Folder.at(path, storage_options)
    if not overwrite and (held := _class_in(root)) not in (None, own):
        raise FileExistsError(
            f"{root} holds a saved {held}, which this {own} would destroy. Choose another path, "
            "or pass overwrite=True."
        )
    with freed_on_failure():
        write(root, obj)


def _class_of(obj: Any) -> str | None:
    """Such as "ECM", or for a wrapper "Calibrated(make_pipeline(ECM))". None if it is not ours."""
    if isinstance(obj, evdist.Masses):
        return _MASSES["partition" if isinstance(obj, evdist.CredalPartition) else "masses"]
    name = record_name(obj)
    if name not in _WRAPPERS:
        return name
    return f"{_WRAPPERS[name]}({_class_of(obj[-1] if hasattr(obj, 'steps') else obj.model)})"


def _class_in(root: Folder) -> str | None:
    """The same for what a store holds. None unless that is a finished save."""
    files, marker = inspect_store(root)
    if marker is None or f"{marker['current']}/zarr.json" not in files:
        return None
    return _class_of_node(_read_attributes(root / marker["current"], "value")["value"])


def _class_of_node(node: Any) -> str | None:
    if not isinstance(node, dict) or (name := node.get("name")) == "make_pipeline.Step":
        return None
    if name not in _WRAPPERS:
        return _MASSES.get(node["kind"], name)
    parts = node.get("attributes", {}) | node["fields"]
    parts = parts["calibration"]["fields"] if "calibration" in parts else parts
    inner = parts["steps"][-1]["items"][1] if "steps" in parts else parts["model"]
    return f"{_WRAPPERS[name]}({_class_of_node(inner)})"


def write(root: Folder, obj: Any) -> None:
    files, _ = inspect_store(root)
    name = f"data-{uuid.uuid4().hex}"
    writer = Writer(root / name, cache(root.require_shared))
    try:
        with root.named_in_errors():
            zarr.create_group(writer.folder.store(), zarr_format=3)
        _write_attributes(root / name, {"value": writer.encode(obj), "files": writer.files})
        if missing := set(writer.files) - set(writer.folder.files()):
            raise FileNotFoundError(
                f"The workers wrote {min(missing)}, but it is not under {root} here. Save to a "
                "URL or folder that the client and all the workers share."
            )
    except BaseException:
        writer.folder.remove()
        raise
    _write_attributes(root, {"format": FORMAT, "version": evdist.__version__, "current": name})
    for earlier in {file.split("/")[0] for file in files if re.match(_DATA, file)}:
        (root / earlier).remove()


def load(path: Any, *, storage_options: dict[str, Any] | None = None, **callables: Any) -> Any:
    """Open what ``save`` stored. What was lazy is read lazily, so its store must stay.

    Parameters
    ----------
    path : str or path-like
    storage_options : dict, optional
        Passed to the fsspec file system.
    **callables
        Any function that the model was given, again, such as ``metric=distance``.
    """
    return read(Folder.at(path, storage_options), callables)


def read(root: Folder, callables: dict[str, Any], held_lazily: bool | None = None) -> Any:
    files, marker = inspect_store(root)
    if marker is None:
        cause = "the save was interrupted" if files else "there is nothing there"
        raise FileNotFoundError(f"{root} holds no finished save: {cause}.")
    name = marker["current"]
    _require(root, files, [f"{name}/zarr.json"])
    content = _read_attributes(root / name, "files")
    _require(root, files, [f"{name}/{file}" for file in content["files"]])
    reader = Reader(root / name, callables, held_lazily)
    value = reader.decode(content["value"])
    if unused := set(callables) - reader.used:
        raise TypeError(f"load() got {min(unused)}, but {root} was saved with no such function.")
    return value


def files_of(root: Folder) -> list[str]:
    return [file for file in root.files() if not _LITTER.fullmatch(file)]


def is_own(file: str) -> bool:
    """Whether a save could have written a file of this name in its store."""
    return bool(_OWN_FILE.fullmatch(file))


def inspect_store(root: Folder) -> tuple[list[str], dict[str, Any] | None]:
    """The store's files and its marker, if it has one. Refuse what is not ours to touch."""
    files = files_of(root)
    marker = _read_attributes(root, "format") if "zarr.json" in files else None
    if marker is not None and marker["format"] > FORMAT:
        raise ValueError(
            f"{root} has format {marker['format']}, from evdist {marker.get('version')}; this is "
            f"evdist {evdist.__version__}, which knows formats up to {FORMAT}. Upgrade it."
        )
    if foreign := [file for file in files if not is_own(file)]:
        found = f"holds {foreign[0]}, which evdist did not write" if foreign[0] else "is a file"
        raise ValueError(f"{root} {found}.{OWN_FOLDER}")
    return files, marker


def _require(root: Folder, files: list[str], needed: list[str]) -> None:
    if missing := set(needed) - set(files):
        raise FileNotFoundError(f"{root} is damaged: {min(missing)} is missing.")


def _read_attributes(folder: Folder, needed: str) -> dict[str, Any]:
    text = folder.filesystem.cat_file((folder / "zarr.json").path)
    try:
        content = json.loads(text)["attributes"]["evdist"]
        return {**content, needed: content[needed]}
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"{folder}/zarr.json is damaged, or evdist did not write it.{OWN_FOLDER}"
        ) from None


def _write_attributes(folder: Folder, content: dict[str, Any]) -> None:
    group = zarr.open_group(folder.store(), mode="a", zarr_format=3, attributes={"evdist": content})
    group.attrs["evdist"] = content  # the call above leaves an existing group as it is
