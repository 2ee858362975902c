"""Latitudes and longitudes as points in space, where neither date line nor pole is special.

A Gaussian window on the chord between two places is the von Mises-Fisher window on the sphere.
"""

from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen
from evdist.records import storable

EARTH_RADIUS = 6371.0088  # the mean one, in kilometres
# A density of points on a surface has this many times the variance of one that fills the space.
NOISE = 2**0.5


@storable("density.Globe")
class Globe(NamedTuple):
    """The grid's axes, as the columns of a rotation."""

    axes: Array

    @classmethod
    def suiting(cls, degrees: Array, weights: Array) -> "Globe":
        """The principal axes, pointing the way of the skew.

        The grid then turns with the data, and is thin for a region that is nearly flat.
        """
        points = cls(np.eye(3)).points(degrees)
        points = points - np.average(points, 0, weights)
        axes = np.linalg.eigh((points.T * weights) @ points)[1][:, ::-1]
        return cls(axes * np.where(weights @ (points @ axes) ** 3 < 0, -1, 1))

    def points(self, degrees: Array) -> Array:
        if (wrong := np.abs(degrees) > [90, 360]).any():
            row, column = np.argwhere(wrong)[0]
            raise ValueError(
                "metric='haversine' takes the latitude and then the longitude, in degrees, but X "
                f"has the {('latitude', 'longitude')[column]} {degrees[row, column]:g}."
            )
        latitude, longitude = np.radians(degrees, dtype=np.float64).T
        around = EARTH_RADIUS * np.cos(latitude)
        space = (
            around * np.cos(longitude),
            around * np.sin(longitude),
            EARTH_RADIUS * np.sin(latitude),
        )
        return frozen(np.einsum("ji,jk->ik", np.array(space), self.axes))

    def degrees(self, points: Array) -> Array:
        x, y, z = self.axes @ points.T
        return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))
