"""The dimensions of an xarray cube's objects, on which their results are given back."""

from typing import Any, NamedTuple


class Cube(NamedTuple):
    """Objects are in the order of ``dims``, the last varying fastest."""

    dims: tuple[Any, ...]
    shape: tuple[int, ...]
    coords: Any

    def shaped(self, values: Any, name: str) -> Any:
        """A DataArray of one value for each object, as lazy as they are."""
        import xarray

        return xarray.DataArray(values.reshape(self.shape), self.coords, self.dims, name=name)
