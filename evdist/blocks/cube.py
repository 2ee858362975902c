"""The dimensions of an xarray cube's objects, on which their results are given back."""

from typing import Any, NamedTuple

import pandas as pd


class Cube(NamedTuple):
    """Objects are in the order of ``dims``, the last varying fastest."""

    dims: tuple[Any, ...]
    shape: tuple[int, ...]
    coords: Any

    def shaped(self, values: Any, name: str | None, *more_dims: str) -> Any:
        """A DataArray of a value, or a row of them, for each object; as lazy as they are."""
        import xarray

        values = values.reshape(self.shape + values.shape[1:])
        return xarray.DataArray(values, self.coords, self.dims + more_dims, name=name)

    def reorders(self, other: "Cube") -> bool:
        """Whether the other has these objects, transposed or with coordinates in another order."""
        if set(self.dims) != set(other.dims):
            return False
        return self.dims != other.dims or bool(self._positions_in(other.coords))

    def arranged(self, array: Any) -> Any:
        """A DataArray that has these dimensions, with its objects in this order."""
        return array.isel(self._positions_in(array.coords)).transpose(*self.dims, ...)

    def _positions_in(self, coords: Any) -> dict[Any, Any]:
        """For each dimension whose labels the coordinates have in another order, their places."""
        found: dict[Any, Any] = {}
        for dim in set(self.dims) & set(self.coords.indexes) & set(coords.indexes):
            own, other = self.coords.indexes[dim], coords.indexes[dim]
            if own.inferred_type == "string":  # a store holds labels of unusual types as text
                other = pd.Index(map(str, other))
            if len(own) == len(other) and other.is_unique and not own.equals(other):
                places = other.get_indexer(own)
                found |= {dim: places} if (places >= 0).all() else {}
        return found
