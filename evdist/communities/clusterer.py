"""What GraphClustering and EKNNClus share: how they read rows, and masses from the neighbours."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from evdist.base import Clusterer, FitContext, FitResult, TrainingData
from evdist.belief import MassRows
from evdist.blocks import Blocks, RowIndex
from evdist.communities.evidence import ENTRIES
from evdist.intake import ROWS, Table
from evdist.neighbors.edges import Edges
from evdist.neighbors.neighborhood import Neighborhood
from evdist.neighbors.nodes import read_objects
from evdist.neighbors.whitening import Whitening
from evdist.records import stored


class WalkClusterer(Clusterer):
    """An object's masses come from the states of its neighbours: see ``walks.py``."""

    _stored = stored(neighborhood="_neighborhood", objects="_objects")
    _checkpoints_rows = _takes_sparse = True
    _neighborhood: Neighborhood
    _objects: Any  # FittedObjects, or the Groups of a sample
    _samples_first = True
    metric: str
    whiten: Any

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        objects, sample, whitening = data.objects, None, None
        dense = type(objects) is Table and self.metric != "precomputed"
        if dense or data.screening:
            sample = data.sample(ROWS, 0)
        if sample and dense and self._may_whiten():
            whitening = Whitening.of(objects.finite(), sample.values)
        if whitening:
            objects, context = whitening.of_table(objects), context / "whitened"
        result = self._fit_objects(objects, context)
        self._neighborhood = replace(self._neighborhood, whitening=whitening)
        return result._replace(sample=sample if dense else self._neighborhood.sample())

    def _may_whiten(self) -> bool:
        # Rows of length 1 are embeddings, whose distances a model has learnt already.
        suits = self._is_default() and not self._directions
        return self.metric == "euclidean" and (suits if self.whiten == "auto" else self.whiten)

    @abstractmethod
    def _is_default(self) -> bool:
        """Whether the parameters leave the method free, and do not ask for a published one."""

    @abstractmethod
    def _fit_objects(self, objects: Table | Edges, context: FitContext) -> FitResult:
        """The method's own steps, which set ``_neighborhood``. Any whitening is done already."""

    def _read(self, X: Any) -> Any:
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
