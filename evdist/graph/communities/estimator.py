"""Clusterers whose masses are those of short walks over the neighbours."""

from evdist.base import Clusterer
from evdist.belief import MassRows
from evdist.blocks import Blocks, Kept, RowIndex, as_lazy_as
from evdist.graph.communities.evidence import ENTRIES, FittedObjects
from evdist.graph.estimator import NeighborEstimator
from evdist.neighbors.edges import Edges
from evdist.records import stored


class WalkClusterer(Clusterer, NeighborEstimator):
    _stored = stored(objects="_objects")
    _objects: FittedObjects

    @property
    def _n_neighbors(self) -> int:  # type: ignore[override]
        """One more than in the fit, since a new object may be a fitted one."""
        return min(self._objects.ids.width + 1, self._objects.ids.n_rows)

    def _kept_lists(self, graph: Edges, like: Blocks) -> tuple[Blocks, Blocks]:
        """The distances and the ids, as the model holds them."""
        return Kept.of(as_lazy_as(self._as_lengths(graph), like)), Kept.of(
            as_lazy_as(graph.ids, like)
        )

    def _own_masses(self, index: RowIndex | None) -> MassRows:
        masses = self._objects.masses(self._places)
        index = index or RowIndex.of_positions(masses)
        return self._as_rows(masses.align(index.blocks.lengths), index)

    def _mass_rows(self, graph: Edges) -> MassRows:
        if graph.among_themselves and self._places is None:
            masses = self._objects.masses(None).align(graph.ids.lengths)
        else:
            masses = self._objects.masses_near(self._as_lengths(graph), graph.ids)
        return self._as_rows(graph.as_given(masses), graph.row_index)

    def _as_rows(self, masses: Blocks, index: RowIndex) -> MassRows:
        focal = self._objects.level.focal
        return MassRows.of_clusters(masses, index, focal, entries=ENTRIES, labelled=True)
