"""xarray's DataArray and Dataset. One dimension holds the features, and all others the objects."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.blocks import RowIndex
from evdist.blocks.cube import Cube
from evdist.intake.names import Names, brief
from evdist.intake.source import Source, is_instance, read_rows

FEATURE_DIMS = ("band", "variable", "channel", "feature")
# The attributes in which readers that decode nothing, such as rioxarray's, leave a no-data value.
FILL_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "nodatavals")
_OWN_DIM = "evdist-feature"


class Features(NamedTuple):
    """A DataArray and the dimension of its features."""

    array: Any
    dim: Any

    @property
    def cube(self) -> Cube:
        objects = self.array.isel({self.dim: 0}, drop=True)
        return Cube(objects.dims, objects.shape, objects.coords.to_dataset().coords)

    @property
    def names(self) -> tuple[Any, ...] | None:
        return _labels(self.array, self.dim)

    def in_order(self, names: Names) -> "Features":
        """With the features in the order of these names, if it has just those."""
        own, wanted = (list(map(str, given or ())) for given in (self.names, names))
        if own == wanted or sorted(own) != sorted(set(wanted)):
            return self
        return self._replace(array=self.array.isel({self.dim: list(map(own.index, wanted))}))

    def holding(self, rows: Any) -> "Features":
        """The same objects with other features, from a matrix."""
        return Features(self.cube.shaped(rows, None, _OWN_DIM), _OWN_DIM)

    def beside(self, values: Any, name: str) -> Any:
        """Labels or weights on the objects' dimensions, as one value a row."""
        if not is_instance(values := _in_order_of(values, self.cube), "xarray", "DataArray"):
            return values
        import xarray

        if set(values.dims) != set((cube := self.cube).dims):
            raise ValueError(
                f"{name} must have the dimensions {brief(cube.dims)}; got {values.dims}."
            )
        values = cube.arranged(_masked(values, labels=True))
        xarray.align(values, self.array, join="exact", copy=False)
        return values.data.reshape(-1)


def with_features(data: Any, dim: Any) -> Any:
    """``Features`` for a cube. Anything else is left as it is, as is a plain matrix in xarray."""
    if is_instance(data, "xarray", "Dataset"):
        data = _stacked(data, dim)
        return Features(data, data.dims[0] if dim is None else dim)
    if not is_instance(data, "xarray", "DataArray"):
        return data
    if dim is None:
        named = [own for own in data.dims if str(own).lower() in FEATURE_DIMS]
        if data.ndim < 2 or (data.ndim == 2 and not named):
            return data
        if len(named) != 1:
            raise ValueError(
                f"It is unclear which of the dimensions {brief(data.dims)} holds the features. "
                f"Give it as feature_dim, or call it one of {brief(FEATURE_DIMS)}."
            )
        return Features(_masked(data), named[0])
    if dim not in data.dims or data.ndim < 2:
        raise ValueError(
            f"feature_dim={dim!r} must be one of two or more dimensions, but X has "
            f"{brief(data.dims)}."
        )
    return Features(_masked(data), dim)


def on_cube(data: Any, cube: Cube | None) -> Any:
    """xarray data about the objects of a cube, in their order. Anything else is left as it is."""
    if cube is None:
        return data
    if not is_instance(data := _in_order_of(data, cube), "xarray", "DataArray", "Dataset"):
        return data
    if is_instance(data, "xarray", "Dataset"):
        others = set(data.dims) - set(cube.dims)
        array = _stacked(data, others.pop() if others and len(data.data_vars) == 1 else None)
    else:
        array = _masked(data)
    if not set(cube.dims) <= set(array.dims) or array.ndim > len(cube.dims) + 1:
        return data
    if array.ndim == len(cube.dims):
        array = array.expand_dims({_OWN_DIM: [array.name or 0]})
    array = cube.arranged(array)
    return Features(array, array.dims[-1])


def _in_order_of(data: Any, cube: Cube) -> Any:
    """pandas data whose index has the cube's coordinates, as ``to_series`` gives, in its order."""
    if not isinstance(data, pd.Series | pd.DataFrame) or set(data.index.names) != set(cube.dims):
        return data
    pixels = cube.shaped(np.empty(np.prod(cube.shape), bool), None).to_series().index
    index = data.index.reorder_levels(cube.dims) if data.index.nlevels > 1 else data.index
    if len(index) != len(pixels) or not index.is_unique:
        return data
    places = index.get_indexer(pixels)
    return data.iloc[places] if (places >= 0).all() else data


def accepts(data: Any) -> bool:
    return isinstance(data, Features) or is_instance(data, "xarray", "DataArray", "Dataset")


def read(data: Any, name: str) -> Source:
    if not isinstance(data := with_features(data, None), Features):
        return _read_matrix(data, name)
    array = data.array.transpose(..., data.dim)
    if array.chunks:
        array = array.chunk({data.dim: -1})
    return replace(read_rows(array.data.reshape(-1, array.shape[-1]), name), names=data.names)


def _read_matrix(array: Any, name: str) -> Source:
    """Its coordinates, if it has any, are its index and the names of its columns."""
    source = read_rows(_masked(array, labels=array.ndim == 1).data, name)
    if (index := array.indexes.get(array.dims[0])) is not None:
        source = replace(source, index=RowIndex.from_pandas(index, source.blocks.lengths))
    return replace(source, names=_labels(array, array.dims[1])) if array.ndim == 2 else source


def _labels(array: Any, dim: Any) -> tuple[Any, ...] | None:
    return tuple(array.indexes[dim].tolist()) if dim in array.indexes else None


def _masked(array: Any, *, labels: bool = False) -> Any:
    """With NaN for the no-data value. Whole ``labels`` become objects then, and not floats."""
    fills = [array.attrs[key] for key in FILL_ATTRIBUTES if array.attrs.get(key) is not None]
    if not fills or array.dtype.kind not in "iuf":
        return array
    values = np.concatenate([pd.to_numeric(np.ravel(fill), errors="coerce") for fill in fills])
    # A float32 array holds its fill rounded, and the attribute need not.
    known = ~array.isin(values.astype(array.dtype) if array.dtype.kind == "f" else values)
    array = array.astype(object) if labels and array.dtype.kind != "f" else array
    return array.where(known).drop_attrs(deep=False)


def _stacked(data: Any, dim: Any) -> Any:
    """Its variables as features. One with no dimension, such as a projection, is none."""
    variables = {name: _masked(own) for name, own in data.data_vars.items() if own.ndim}
    if dim is not None and len(variables) == 1 and dim in data.dims:
        return next(iter(variables.values()))
    if dim is not None:
        raise ValueError("The features of a Dataset are its variables: leave feature_dim at None.")
    if len({frozenset(own.dims) for own in variables.values()}) != 1:
        found = ", ".join(f"{name!r} has {own.dims}" for name, own in list(variables.items())[:8])
        raise ValueError(
            f"The variables of a Dataset need the same dimensions, but {found or 'it has none'}."
        )
    stack = data[list(variables)].assign(variables)
    return stack.to_dataarray("feature" if "variable" in data.dims else "variable")
