"""Python values as a JSON tree, whose arrays are stored beside it.

Text, whole and finite numbers, booleans, None and lists stand for themselves. Anything else is an
object with a "kind". Decoding builds only the kinds below, and runs nothing from the store.
"""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import zarr
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

import evdist
from evdist.belief import CredalPartition, Masses, MassRows, rows_of, wrapped
from evdist.blocks import Blocks
from evdist.blocks import folder as arrays
from evdist.blocks.folder import Folder
from evdist.compat import FORMAT
from evdist.compat.states import DROPPED_RECORDS, RECORD_NAMES, renamed
from evdist.records import RECORDS, record_name
from evdist.storage import labels
from evdist.storage.masses import read_masses, write_masses


@dataclass
class Writer:
    """Encodes values, writing their arrays under ``folder`` and listing the ``files`` made.

    ``require_shared`` is called before the workers are made to write.
    """

    folder: Folder
    require_shared: Callable[[], None]
    files: list[str] = field(default_factory=list)
    _count: int = 0
    _parameters: dict[int, str] = field(default_factory=dict)

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and not isinstance(value, str):
            return {"kind": "scalar", "array": self._array(np.asarray([value]), inline=True)}
        if isinstance(value, labels.TYPES):
            return labels.encode(value)
        if isinstance(value, list | range):
            return [self.encode(item) for item in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # the fit has moved it on, so it would not repeat that fit anyway
        return self._record(value) or self._container(value) or self._stored(value)

    def _record(self, value: Any) -> dict[str, Any] | None:
        if (name := record_name(value)) is None:
            return None
        if hasattr(value, "_fields"):
            return {"kind": "record", "name": name, "fields": self._fields(value._asdict())}
        found = value.__getstate__()
        attributes, fields = (self._fields(found[part]) for part in ("attributes", "state"))
        return {"kind": "record", "name": name, "fields": fields, "attributes": attributes}

    def _fields(self, state: dict[str, Any]) -> dict[str, Any]:
        self._parameters.update(
            {id(v): k for k, v in state.items() if callable(v) and id(v) not in self._parameters}
        )
        return {key: self.encode(item) for key, item in state.items()}

    def _container(self, value: Any) -> dict[str, Any] | None:
        parts: dict[str, Any]
        if type(value) in (tuple, set, frozenset):
            kind, parts = type(value).__name__, {"items": list(value)}
        elif isinstance(value, dict):
            kind, parts = "dict", {"items": [list(pair) for pair in value.items()]}
        elif isinstance(value, MetadataRequest):  # what set_fit_request and its like leave
            methods = {name: own for name, own in vars(value).items() if hasattr(own, "requests")}
            kind, parts = "requests", {name: own.requests for name, own in methods.items()}
        elif isinstance(value, np.dtype):
            kind, parts = "dtype", {"text": value.str}
        elif isinstance(value, pd.DataFrame):
            columns = [column.to_numpy() for _, column in value.items()]
            axes = {"index": value.index.to_numpy(), "names": value.columns.to_numpy()}
            kind, parts = "dataframe", {"columns": columns, **axes}
        elif isinstance(value, pd.Series):
            kind, parts = "series", {"values": value.to_numpy(), "index": value.index.to_numpy()}
        elif scipy.sparse.issparse(value):
            csr = value.tocsr()
            kind, parts = "csr", {"parts": [csr.data, csr.indices, csr.indptr], "shape": csr.shape}
        elif callable(value) and id(value) in self._parameters:
            kind, parts = "callable", {"parameter": self._parameters[id(value)]}
        else:
            return None
        return {"kind": kind, **self._fields(parts)}

    def _stored(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, Masses):
            kind = "partition" if isinstance(value, CredalPartition) else "masses"
            return {**self._stored(rows_of(value)), "kind": kind}
        if isinstance(value, da.Array | zarr.Array) or getattr(value, "lazy", False):
            self.require_shared()
        path = self._new_path()
        if isinstance(value, MassRows):
            facts, files = write_masses(self.folder / path, value)
            self.files += [f"{path}/{file}" for file in files]
            return {"kind": "mass rows", "path": path, "fields": self._fields(facts)}
        if isinstance(value, Blocks):
            value = value.measured()
            sample = value.take(range(0)).compute()
            self._note(path, arrays.write_blocks(self.folder / path, value, sample))
            shape = {"lengths": [int(n) for n in value.lengths], "width": int(value.width)}
            return {"kind": "blocks", "path": path, "lazy": value.lazy, **shape}
        if isinstance(value, da.Array | zarr.Array):
            self._note(path, arrays.write_grid(self.folder / path, value))
            return {"kind": "lazy array", "path": path}
        raise TypeError(
            f"evdist cannot save a {type(value).__name__}. It saves its own estimators and masses, "
            f"whose names and labels are {labels.KNOWN}."
        )

    def _array(self, value: Any, *, inline: bool = False) -> dict[str, Any]:
        if value.dtype.kind in "biuf" and value.size > 16 and not inline:
            path = self._new_path()
            blocks = Blocks.from_memory(value)
            self._note(path, arrays.write_blocks(self.folder / path, blocks, value))
            return {"kind": "array", "path": path}
        items = value.astype(np.int64) if value.dtype.kind in "mM" else value
        layout = {"dtype": value.dtype.str, "shape": list(value.shape)}
        return {"kind": "inline array", "items": self.encode(items.ravel().tolist()), **layout}

    def _new_path(self) -> str:
        self._count += 1
        return str(self._count)

    def _note(self, path: str, array: Any) -> None:
        self.files += [f"{path}/{file}" for file in arrays.chunk_names(array)]


@dataclass
class Reader:
    """Decodes what a ``Writer`` made. ``callables`` are the user's, by parameter.

    With ``held_lazily``, blocks are read at once, to the cluster if it is true and else to here.
    """

    folder: Folder
    callables: dict[str, Any]
    held_lazily: bool | None = None
    used: set[str] = field(default_factory=set)

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        if node["kind"] == "record":
            return self._record(node)
        if node["kind"] in labels.KINDS:
            return labels.decode(node)
        if "path" in node:
            return self._stored(node["kind"], self.folder / str(int(node["path"])), node)
        return self._container(**self._fields(node))

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: self.decode(item) for key, item in fields.items()}

    def _record(self, node: dict[str, Any]) -> Any:
        name = RECORD_NAMES.get(node["name"], node["name"])
        if name in DROPPED_RECORDS:
            return None
        if (home := name.split(".")[0]) in evdist.__all__:
            getattr(evdist, home)  # importing it registers its classes
        if name not in RECORDS:
            raise self._unknown(name)
        cls: Any = RECORDS[name]
        found = self._fields(node["fields"])
        if issubclass(cls, tuple):
            return cls(**found)
        if "attributes" in node:  # as format 1 has not
            attributes = self._fields(node["attributes"])
            found = {"format": FORMAT, "state": found, "attributes": attributes}
        value = object.__new__(cls)
        if isinstance(value, BaseEstimator) and not _needs_arguments(cls):
            value = cls()  # so that parameters that are newer than the store have their defaults
        value.__setstate__(found)
        return value

    def _container(self, kind: str, **parts: Any) -> Any:
        match kind:
            case "tuple" | "set" | "frozenset" | "dict":
                builders = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
                return builders[kind](parts["items"])
            case "dtype":
                return np.dtype(parts["text"])
            case "requests":
                request = MetadataRequest(owner="a loaded model")
                for method in parts.keys() & vars(request):
                    for parameter, alias in parts[method].items():
                        getattr(request, method).add_request(param=parameter, alias=alias)
                return request
            case "scalar":
                return parts["array"][0]
            case "inline array":
                dtype = np.dtype(parts["dtype"])
                return np.fromiter(parts["items"], object).astype(dtype).reshape(parts["shape"])
            case "dataframe":
                frame = pd.DataFrame(dict(enumerate(parts["columns"])), parts["index"])
                return frame.set_axis(parts["names"], axis=1)
            case "series":
                return pd.Series(parts["values"], parts["index"])
            case "csr":
                return scipy.sparse.csr_array(tuple(parts["parts"]), parts["shape"])
            case "callable":
                return self._callable(parts["parameter"])
        raise self._unknown(kind)

    def _stored(self, kind: str, folder: Folder, node: dict[str, Any]) -> Any:
        match kind:
            case "array":
                return arrays.read_rows(folder.open_array(), 0, None)
            case "lazy array":
                return arrays.read_grid(folder.open_array())
            case "blocks":
                read = partial(arrays.read_rows, folder.open_array())
                lazy = node["lazy"] if self.held_lazily is None else self.held_lazily
                blocks = Blocks.from_ranges(read, node["lengths"], width=node["width"], lazy=lazy)
                return blocks if lazy and not self.held_lazily else blocks.persist()
            case "mass rows":
                return read_masses(folder, **renamed(self._fields(node["fields"]))).settled()
            case "masses" | "partition":
                cls = Masses if kind == "masses" else CredalPartition
                return wrapped(cls, self._stored("mass rows", folder, node))
        raise self._unknown(kind)

    def _callable(self, parameter: str) -> Any:
        if not callable(self.callables.get(parameter)):
            raise ValueError(
                f"This model was fitted with a function as {parameter}, and code is not saved. "
                f"Supply it again: evdist.load(path, {parameter}=function)."
            )
        self.used.add(parameter)
        return self.callables[parameter]

    def _unknown(self, name: str) -> ValueError:
        return ValueError(f"{self.folder} holds a {name!r}, which this evdist lacks. Upgrade it.")


def _needs_arguments(cls: type) -> bool:
    return any(own.default is own.empty for own in inspect.signature(cls).parameters.values())
