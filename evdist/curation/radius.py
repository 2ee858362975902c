"""The exact search within a distance, among points that are in memory."""

from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen
from evdist.neighbors import exact
from evdist.neighbors.distance import Distance
from evdist.neighbors.kernels import Nearest
from evdist.pairwise.values import unit_rows

# Under the cosine, rows become points of length 1, and a row of zeros a point of this length. Its
# cost from any other is then at least 9. Theirs are at most 4, and no radius takes more than 5.
ZEROS_LENGTH, MOST_COSINE_COST = 4.0, 5.0


class Radius(NamedTuple):
    """A metric, and the largest of its kernels' costs at which two points are near."""

    distance: Distance
    cost: float

    @classmethod
    def of(cls, distance: Distance, within: float) -> "Radius":
        kind = np.dtype(distance.dtype).type
        if distance.metric == "euclidean":
            cost = within * within
            # The square of √3 rounds to less than 3, which would lose the pairs at just that far.
            above = np.nextafter(cost, np.inf)
            cost = above if cost and np.sqrt(above) <= within else cost
        else:
            cost = within if distance.manhattan else min(2 * within, MOST_COSINE_COST)
        return cls(distance, float(kind(min(cost, float(np.finfo(kind).max)))))

    @property
    def manhattan(self) -> bool:
        return self.distance.manhattan

    def points(self, block: Array) -> Array:
        """Rows as the kernels take them. Under the cosine, one of zeros is near only its like."""
        if self.distance.metric != "cosine":
            return self.distance.points(block)
        points = unit_rows(block, keep_zeros=True)
        # Only a row that starts with a zero need be read further.
        zeros = np.flatnonzero(points[:, 0] == 0)
        if len(zeros := zeros[~points[zeros].any(axis=1)]):
            points = points.copy()
            points[zeros, 0] = ZEROS_LENGTH
        return frozen(points, self.distance.dtype)

    def lengths(self, costs: Array | float) -> Array:
        """Costs as lengths, which obey the triangle inequality."""
        return np.asarray(costs) if self.manhattan else np.sqrt(costs)

    def nothing_found(self, n_queries: int, count: int) -> Nearest:
        """Empty lists, which take no point that is beyond the radius."""
        nearest = exact.nothing_found(n_queries, count, self.distance.dtype)
        nearest.costs.fill(self.cost)
        return nearest

    def improve(self, nearest: Nearest, queries: Array, points: Array, ids: Array) -> Nearest:
        """Offer points, whose ids ascend, to the list of each query."""
        if (count := len(queries)) and len(points):
            visits = np.full(count, -1), np.arange(count), np.zeros(count, np.int64)
            prepared = exact.prepare(points, self.manhattan, ids)
            exact.visit(prepared, queries, *visits, nearest, manhattan=self.manhattan)
        return nearest
