"""What GraphClustering and EKNNClus share: masses from short walks over the neighbours."""

from typing import Any

from evdist.base import Clusterer
from evdist.belief import MassRows
from evdist.blocks import Blocks, RowIndex
from evdist.communities.evidence import ENTRIES
from evdist.intake import Table
from evdist.neighbors.edges import Edges
from evdist.neighbors.neighborhood import Neighborhood
from evdist.neighbors.nodes import read_objects
from evdist.records import stored


class WalkClusterer(Clusterer):
    _stored = stored(neighborhood="_neighborhood", objects="_objects")
    _checkpoints_rows = _takes_sparse = True
    _neighborhood: Neighborhood
    _objects: Any  # FittedObjects, or the Groups of a sample
    metric: str

    def _read(self, X: Any) -> Table | Edges:
        return read_objects(X, self.metric, super()._read)

    def _read_new(self, X: Any) -> Edges:
        read = self._read_rows_like_fit
        return self._neighborhood.neighbors_of(X, self._objects.n_listed, read, or_fewer=True)

    def _own_masses(self, index: RowIndex | None) -> MassRows:
        masses = self._objects.masses(self._neighborhood.places)
        index = index or RowIndex.of_positions(masses)
        return self._as_rows(masses.align(index.blocks.lengths), index)

    def _mass_rows(self, graph: Edges) -> MassRows:
        if graph.among_themselves and self._neighborhood.places is None:
            masses = self._objects.masses(None).align(graph.ids.lengths)
        else:
            masses = self._objects.masses_near(self._neighborhood.lengths(graph), graph.ids)
        return self._as_rows(graph.as_given(masses), graph.row_index)

    def _as_rows(self, masses: Blocks, index: RowIndex) -> MassRows:
        focal = self._objects.level.focal
        return MassRows.of_clusters(masses, index, focal, entries=ENTRIES, labelled=True)
