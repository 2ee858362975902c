"""What GraphClustering and EKNNClus share: how they read rows, and masses from the neighbours."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

from evdist.base import Clusterer, FitContext, FitResult, TrainingData
from evdist.belief import MassRows
from evdist.blocks import Blocks, RowIndex, Sample
from evdist.communities.evidence import ENTRIES
from evdist.intake import ROWS, Table
from evdist.neighbors.edges import Edges
from evdist.neighbors.neighborhood import Neighborhood
from evdist.neighbors.nodes import read_objects
from evdist.neighbors.whitening import Whitening
from evdist.records import stored


class Whitened(NamedTuple):
    """The objects to link, after any ``whitening``. ``sample`` has dense rows from before it."""

    objects: Table | Edges
    context: FitContext
    whitening: Whitening | None
    sample: Sample | None


class WalkClusterer(Clusterer):
    """An object's masses come from the states of its neighbours: see ``walks.py``."""

    _stored = stored(neighborhood="_neighborhood", objects="_objects")
    _checkpoints_rows = _takes_sparse = True
    _neighborhood: Neighborhood
    _objects: Any  # FittedObjects, or the Groups of a sample
    _samples_first = True
    metric: str
    whiten: Any

    def _whitened(self, data: TrainingData, context: FitContext) -> Whitened:
        """The first step of a fit: screen a sample of the rows, and whiten them if that suits."""
        objects = data.objects
        dense = type(objects) is Table and self.metric != "precomputed"
        whitens = dense and self.metric == "euclidean" and bool(self.whiten)
        sample = data.sample(ROWS, 0) if data.screening or whitens else None
        whitening = None
        if sample and whitens and self._may_whiten():
            whitening = Whitening.of(objects.finite(), sample.values)
        if whitening:
            objects, context = whitening.of_table(objects), context / "whitened"
        return Whitened(objects, context, whitening, sample if dense else None)

    def _finish(self, given: Whitened, result: FitResult) -> FitResult:
        """End a fit: keep its whitening for later rows, and add a sample of rows to the result."""
        self._neighborhood = replace(self._neighborhood, whitening=given.whitening)
        of_graph = isinstance(given.objects, Edges)  # whose rows only its index holds
        return result._replace(sample=self._neighborhood.sample() if of_graph else given.sample)

    def _may_whiten(self) -> bool:
        # Rows of length 1 are embeddings, whose distances a model has learnt already.
        return self.whiten != "auto" or (self._is_default() and not self._directions)

    @abstractmethod
    def _is_default(self) -> bool:
        """Whether the parameters leave the method free, and do not ask for a published one."""

    def _read(self, X: Any) -> Any:
        return read_objects(X, self.metric, super()._read)

    def _read_new(self, X: Any) -> Edges:
        """The neighbours, among the fitted nodes, of the objects to predict."""
        read = self._read_rows_like_fit
        return self._neighborhood.neighbors_of(X, self._objects.n_listed, read, or_fewer=True)

    def _own_masses(self, index: RowIndex | None) -> MassRows:
        """The masses of the rows that were fitted, under this index or else by position."""
        masses = self._objects.masses(self._neighborhood.places)
        index = index or RowIndex.of_positions(masses)
        return self._as_rows(masses.align(index.blocks.lengths), index)

    def _mass_rows(self, graph: Edges) -> MassRows:
        """The masses of the objects whose neighbours ``graph`` lists.

        A graph of the fitted objects among themselves gets the masses of the fit, unless some rows
        were no nodes of their own.
        """
        if graph.among_themselves and self._neighborhood.places is None:
            masses = self._objects.masses(None).align(graph.ids.lengths)
        else:
            masses = self._objects.masses_near(self._neighborhood.lengths(graph), graph.ids)
        return self._as_rows(graph.as_given(masses), graph.row_index)

    def _as_rows(self, masses: Blocks, index: RowIndex) -> MassRows:
        """Wrap blocks of masses with their row index and the focal sets of the fitted level."""
        focal = self._objects.level.focal
        return MassRows.of_clusters(masses, index, focal, entries=ENTRIES, labelled=True)
