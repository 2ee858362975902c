"""The dimensions of an xarray cube's objects, on which their results are given back."""

from typing import Any, NamedTuple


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
