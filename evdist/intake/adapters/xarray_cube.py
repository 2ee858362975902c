"""xarray's DataArray and Dataset. One dimension holds the features, and all others the objects."""

from dataclasses import replace
from typing import Any, NamedTuple

from evdist.blocks.cube import Cube
from evdist.intake.names import brief
from evdist.intake.source import Source, is_instance, read_rows

FEATURE_DIMS = ("band", "variable", "channel", "feature")


class Features(NamedTuple):
    """A DataArray and the dimension of its features."""

    array: Any
    dim: Any

    @property
    def cube(self) -> Cube:
        objects = self.array.isel({self.dim: 0}, drop=True)
        return Cube(objects.dims, objects.shape, objects.coords.to_dataset().coords)

    def beside(self, values: Any, name: str) -> Any:
        """Labels or weights on the objects' dimensions, as one value a row."""
        if not is_instance(values, "xarray", "DataArray"):
            return values
        import xarray

        if set(values.dims) != set(dims := self.cube.dims):
            raise ValueError(f"{name} must have the dimensions {brief(dims)}; got {values.dims}.")
        xarray.align(values, self.array, join="exact", copy=False)
        return values.transpose(*dims).data.reshape(-1)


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
        return Features(data, named[0])
    if dim not in data.dims or data.ndim < 2:
        raise ValueError(
            f"feature_dim={dim!r} must be one of two or more dimensions, but X has "
            f"{brief(data.dims)}."
        )
    return Features(data, dim)


def accepts(data: Any) -> bool:
    return isinstance(data, Features) or is_instance(data, "xarray", "DataArray", "Dataset")


def read(data: Any, name: str) -> Source:
    if not isinstance(data := with_features(data, None), Features):
        return read_rows(data.data, name)
    array = data.array.transpose(..., data.dim)
    if array.chunks:
        array = array.chunk({data.dim: -1})
    source = read_rows(array.data.reshape(-1, array.shape[-1]), name)
    named = data.dim in array.indexes
    return replace(source, names=tuple(array.indexes[data.dim].tolist()) if named else None)


def _stacked(data: Any, dim: Any) -> Any:
    """Its variables as features. One with no dimension, such as a projection, is none."""
    variables = {name: own for name, own in data.data_vars.items() if own.ndim}
    if dim is not None and len(variables) == 1 and dim in data.dims:
        return next(iter(variables.values()))
    if dim is not None:
        raise ValueError("The features of a Dataset are its variables: leave feature_dim at None.")
    if len({frozenset(own.dims) for own in variables.values()}) != 1:
        found = ", ".join(f"{name!r} has {own.dims}" for name, own in list(variables.items())[:8])
        raise ValueError(
            f"The variables of a Dataset need the same dimensions, but {found or 'it has none'}."
        )
    return data[list(variables)].to_dataarray("feature" if "variable" in data.dims else "variable")
