"""How far an object's neighbours are: the density around it, and whether it is an outlier."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from evdist.blocks import SILENT
from evdist.centers.chance import BEYOND_CHANCE, FEW_COLUMNS, MEAN_ROWS, chance_limit, chance_rows
from evdist.compiled.jit import Array
from evdist.graph.undirected import closeness
from evdist.intake import read_table
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.distance import as_lengths
from evdist.neighbors.edges import Edges, build_graph, farthest
from evdist.neighbors.planning import SearchOptions
from evdist.records import storable

# So many objects give a median radius to about a percent of its spread.
SAMPLE_ROWS = 2**13
# Where all neighbours are equally far, the estimate of the dimension would be infinite.
MOST_DIMENSIONS = 100
# A neighbour within this share of the distance to the last one is taken for a copy. In the plane,
# chance puts one there for under 1% of the objects.
NEAR_COPY = 0.02
# An outlier's radius is this many deviations above the usual one, on a logarithmic scale, and the
# density around it is this many times lower. The first decides in many dimensions.
DEVIATIONS, THINNING = 3, 100
# Up to this many distinct rows, or as many as fit in a list, have no usual radius of their own.
FEW_DISTINCT = 15
# The log odds of being an outlier, for an object with the usual radius: a quarter of a percent,
# about the share of a normal distribution beyond three deviations.
USUAL_ODDS = -6


@storable("GraphClustering.Sparseness")
class Sparseness(NamedTuple):
    """An object's *radius* is the logarithm of the mean distance to its neighbours.

    Attributes
    ----------
    usual, deviation
        The median radius, and the spread of those above it.
    dimension
        The intrinsic one, by maximum likelihood (Levina and Bickel 2004).
    by_chance
        The excess radius of a point in a random direction, if nearly all objects have less, or
        all but those that are noise.
    noisy
        Whether the clusters that are as sparse as such points are noise.
    """

    usual: float
    deviation: float
    dimension: float
    by_chance: float = np.inf
    noisy: bool = False

    @classmethod
    def of(cls, distances: Array) -> "Sparseness":
        """From the distances of some objects to their neighbours."""
        found = _radii(distances)
        if not np.isfinite(found).any():
            return cls(0.0, 0.0, 1.0)
        usual, upper = np.quantile(found[np.isfinite(found)], [0.5, 0.75])
        gaps, counts = _log_gaps(distances)
        dimension = dimension_of(gaps.sum() / max(counts.sum(), 1))
        return cls(float(usual), float(upper - usual) / 0.6745, float(dimension))

    def mean_gaps(self, distances: Array) -> Array:
        """Each object's own estimate of 1 / ``dimension``."""
        gaps, counts = _log_gaps(distances)
        return np.where(counts, gaps / np.maximum(counts, 1), 1 / self.dimension)

    @property
    def reach(self) -> float:
        """How far above the usual radius an outlier's is."""
        far = max(DEVIATIONS * self.deviation, np.log(THINNING) / self.dimension)
        return min(far, self.by_chance)

    def with_chance(
        self, own: Array, objects: Any, searched: Any, noise: Callable[[float], float] | None = None
    ) -> "Sparseness":
        """With ``by_chance`` measured, if the index ``objects`` holds wide, dense rows.

        ``own`` has the lengths from some of those rows to their neighbours in the ``searched``
        index. Points in random directions are looked up there too, and compared with them.
        ``noise`` gives the share of the objects in clusters of noise beyond an excess radius.
        """
        if not (isinstance(objects, CellIndex) and objects.n_columns > FEW_COLUMNS):
            return self
        rows = read_table(chance_rows(objects.sample(MEAN_ROWS, 0)))
        random = Edges.into(searched, rows, own.shape[1]).distances.compute()
        random = self.excess(as_lengths(objects.distance.metric, random))
        excess, nearest = self.excess(own), float(random.min())
        beyond = np.mean(excess > nearest)
        # Many objects may be beyond chance if most of those are noise, and no tail of real ones.
        if noise and nearest > 0 and beyond > BEYOND_CHANCE and noise(nearest) > beyond / 2:
            return self._replace(by_chance=nearest, noisy=True)
        limit = chance_limit(random, np.quantile(excess, 1 - BEYOND_CHANCE))
        return self._replace(by_chance=float(limit) if limit > 0 else np.inf)

    def between_copies(self, own: Array, objects: Any) -> "Sparseness":
        """A scale that suits data of a few rows, repeated; or this one, for any other data.

        ``own`` has some objects' distances to their neighbours, which in such data are mostly 0,
        and ``objects`` is the index of the rows. An object is then an outlier from half the usual
        distance between the distinct rows.
        """
        apart = farthest(own) != 0
        if not isinstance(objects, CellIndex) or apart.mean() >= 1 / 2:
            return self
        rows, metric = np.unique(objects.sample(MEAN_ROWS, 0), axis=0), objects.distance.metric
        if len(rows) == 1 or min(len(rows), apart.sum()) > max(FEW_DISTINCT, objects.n_neighbors):
            return self
        graph = build_graph(read_table(rows), SearchOptions(1, metric), 0, SILENT)
        spacing = np.median(as_lengths(metric, graph.distances.compute()))
        return Sparseness(float(np.log(spacing / 2 / THINNING)), 0.0, 1.0) if spacing else self

    def excess(self, distances: Array) -> Array:
        """Each object's radius less the usual one. Copies of a row are not infinitely dense."""
        return (_radii(distances) - self.usual).clip(-4 * self.reach, 16 * self.reach)

    def allowances(self, means: Array) -> Array:
        """What to take off the radii of clusters with this mean excess, if they are real.

        A random point must stay an outlier, unless the cluster is itself as sparse, and no noise.
        """
        room = np.where(self.noisy | (means < self.by_chance), self.by_chance - self.reach, np.inf)
        return np.clip(means - self.reach / 2, 0, room)

    def empty_mass(self, excess: Array) -> Array:
        """The mass on ∅, which is a half for an object whose excess radius is the ``reach``."""
        return expit(USUAL_ODDS * (1 - excess / self.reach))


def dimension_of(mean_gap: Any) -> Any:
    """The intrinsic dimension, from the mean log(last neighbour's distance / a nearer one's)."""
    return 1 / np.clip(mean_gap, 1 / MOST_DIMENSIONS, 1)


def _log_gaps(distances: Array) -> tuple[Array, Array]:
    """Each object's sum of log(last distance / a nearer one), and the number of its terms."""
    # Neither a gap nor a near copy is a sign of few dimensions.
    listed = (closeness(distances) == 1) & (distances > NEAR_COPY * farthest(distances)[:, None])
    last = distances.max(axis=1, where=listed, initial=0, keepdims=True)
    ratios = np.divide(last, distances, out=np.ones_like(distances), where=listed)
    return np.log(ratios).sum(axis=1, dtype=float), np.maximum(listed.sum(axis=1) - 1, 0)


def _radii(distances: Array) -> Array:
    """The logarithm of each row's mean finite distance, or ∞ if it has none."""
    listed = np.isfinite(distances)
    counts, sums = listed.sum(axis=1), distances.sum(axis=1, where=listed, dtype=float)
    with np.errstate(divide="ignore"):
        return np.where(counts, np.log(sums / np.maximum(counts, 1)), np.inf)
