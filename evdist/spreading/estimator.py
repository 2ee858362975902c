"""GraphClassifier: a few labels, spread over the neighbour graph."""

from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from evdist.base import Classifier, FitContext, FitResult, TrainingData, frame_of
from evdist.base.classifier import UNRELATED_LABELS, Recognized, require_some_label
from evdist.base.parameters import COUNT, RANDOM_STATE, parameter
from evdist.belief import FocalSets, MassBlock, Masses, MassRows, wrapped
from evdist.blocks import Blocks, RowIndex, Verbosity, warn
from evdist.blocks.few import look_up_rows
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.intake import Table
from evdist.neighbors.edges import Edges, is_fitted_object
from evdist.neighbors.nodes import METRIC, Nodes, read_objects
from evdist.records import stored
from evdist.spreading import driver, kernels


class GraphClassifier(Classifier):
    """Label all objects from a few, along the graph of nearest neighbours.

    Objects that are linked by many short paths get the same class, so the unlabelled objects show
    where the classes end. One that no path leads to gets no class, like a row with no value, and
    has all its mass on the whole frame.

    Parameters
    ----------
    n_neighbors : int
        Fewer are used if the data or a given graph has no more.
    metric : {"euclidean", "cosine", "manhattan", "precomputed"}
        With "precomputed", X holds dissimilarities to the fitted objects.
    random_state : int, RandomState, Generator or None
    verbose : bool or "auto"

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    transduction_ : array of shape (n,)
        The class of each fitted object. One with a sure label keeps it.
    masses_ : Masses
        Those of the fitted objects: on their seven likeliest classes, and on the whole frame.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, truth = make_moons(1000, noise=0.05, random_state=0)
    >>> y = np.where(np.arange(1000) < 4, truth, -1)
    >>> model = GraphClassifier(random_state=0).fit(X, y)
    >>> float(np.mean(model.transduction_ == truth))
    1.0
    """

    n_neighbors: int = parameter(15, COUNT)
    _: KW_ONLY
    metric: str = parameter("euclidean", METRIC)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored(
        neighborhood="_neighborhood",
        table="_table",
        survey="_survey",
        labelled="_labelled",
        fitted_n_neighbors="_n_neighbors",
        abstains="_abstains",
    )
    _not_stored: ClassVar[tuple[str, ...]] = ("masses_", "transduction_")
    _labelled = cast("Blocks | None", None)  # which nodes have a label; older stores do not say
    _abstains = False  # whether some objects get no class, as no path leads to them from a label
    _checkpoints_rows = _takes_sparse = _takes_unlabelled = True

    def fit(self, X: Any, y: Any, *, checkpoint: Any = None) -> Self:  # type: ignore[override]
        """Spread the labels.

        Parameters
        ----------
        X : array or dataframe of shape (n, d), or NeighborGraph
        y : array of shape (n,), or Masses
            Labels of any type, with −1, None or NaN where there is none. ``Masses`` may be soft,
            set-valued or vacuous.
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its graph. The same call goes on from there.
        """
        return super().fit(X, y, checkpoint=checkpoint)

    def suggest(self, n: int = 10) -> Array:
        """The row numbers of the n fitted objects whose labels would help most, the best first.

        Each is typical of a region of its own, which is large and has much doubt and few labels.
        """
        check_is_fitted(self)
        if not isinstance(n, Integral) or isinstance(n, bool) or n < 1:
            raise ValueError(f"n must be a positive integer; got {n!r}.")
        return self._survey.suggest(int(n))

    def _read(self, X: Any) -> Table | Edges:
        """The objects of a fit: a table of rows, or the edges of a given ``NeighborGraph``."""
        return read_objects(X, self.metric, super()._read)

    def _read_new(self, X: Any) -> Edges:
        """Find the fitted neighbours of new objects, which is all that a prediction needs."""
        read = self._read_rows_like_fit
        return self._neighborhood.neighbors_of(X, self._n_neighbors, read, or_fewer=True)

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        """Link the distinct rows, spread the labels over them, and return every row's masses."""
        labels, values = cast(MassRows, data.labels), data.objects.values
        require_some_label(labels)

        # The graph. places has the node of each row, and rows the user's row number of each node.
        places = values.positions().map(np.asarray, width=1)
        rows = data.gaps.rows_given() if data.gaps and data.gaps.counts else places
        nodes, repeats = Nodes.of(data.objects, self.metric).distinct(1)
        if repeats is not None:
            places, rows = repeats.places, repeats.of(rows)
        self._n_neighbors = nodes.at_most(self.n_neighbors)
        self._neighborhood, graph = nodes.link(self._n_neighbors, context)

        lists = replace(graph, distances=self._neighborhood.lengths(graph))
        found = driver.spread_labels(lists, labels, places, rows, context)
        self._table, self._labelled = nodes.held(found.table), nodes.held(found.labelled)
        self._survey, self._abstains = found.survey, bool(found.n_unreached)
        if found.n_unreached:
            warn(
                f"No path leads from a label to {found.n_unreached:,} distinct objects. They get "
                "no class, and their mass is on the whole frame. suggest() names some to label."
            )
        if not found.informative:
            warn(UNRELATED_LABELS)

        own = nodes.by_row(self._table).align(values.lengths)
        own = own.map(partial(_masses_of_fitted, len(self.classes_)))
        masses = self._as_rows(own, data.objects.row_index)
        return FitResult(None, self._neighborhood.sample(), masses)

    def _recognized(self, X: Any) -> Recognized | None:
        """How many objects of X equal a labelled, fitted one; None if the model cannot tell."""
        if self._labelled is None:
            return None
        X, gaps = self._completed(X)
        return self._neighborhood.recognized(self._read_new(X), gaps, self._labelled)

    def _remember(self, data: TrainingData, result: FitResult) -> None:
        """Set ``masses_`` and ``transduction_``, with any rows that the fit left out put back."""
        rows = cast(MassRows, result.masses)
        rows = (data.gaps.restored(rows) if data.gaps else rows).settled()
        self.masses_, self.transduction_ = wrapped(Masses, rows), self._classes_of(rows)

    def _mass_rows(self, graph: Edges) -> MassRows:
        """The masses of new objects, from the classes of their fitted neighbours in ``graph``."""
        step = partial(_masses_of_new, len(self.classes_))
        masses = self._neighborhood.lengths(graph).map(step, *look_up_rows(self._table, graph.ids))
        return self._as_rows(graph.as_given(masses), graph.row_index)

    def _as_rows(self, masses: Blocks, index: RowIndex) -> MassRows:
        """Wrap blocks of masses on single classes and the whole frame as ``MassRows``.

        If the fit left objects unreached, the rows also carry labels, with −1 for no class.
        """
        frame, entries = frame_of(self.classes_), self._table.width // 2 + 1
        focal = FocalSets.singletons(len(frame), whole=True)
        rows = MassRows((masses,), focal, frame, index, entries=entries)
        if not self._abstains:
            return rows
        return replace(rows.then(_with_labels, labelled=True), incomplete=True)


def _with_labels(block: MassBlock) -> MassBlock:
    """The block with each object labelled by its first, likeliest class; −1 if it has no mass."""
    labels = np.where(block.mass[:, 0] > 0, cast(Array, block.sets)[:, 0], -1)
    return MassBlock(block.mass, block.sets, labels.astype(np.int64))


def _masses_of_fitted(n_classes: int, table: Array) -> MassBlock:
    """The masses of fitted objects, from rows of their likeliest classes, shares, and a radius.

    The radius, in the last column, matters only to new objects.
    """
    return kernels.masses(n_classes, table[:, :-1])


def _masses_of_new(n_classes: int, distances: Array, table: Array, places: Array) -> MassBlock:
    """The masses of new objects: the weighted mean of their neighbours' rows, ``table[places]``.

    A row has a fitted object's likeliest classes, their shares, and its radius: the distance to its
    farthest neighbour. An object whose nearest neighbour is at a distance d beyond its neighbours'
    mean radius r keeps only (r / d)² of its mass on classes, and the whole frame gets the rest.
    """
    n_rows, width = places.shape
    weights = driver.weights(distances) ** driver.POWER
    weights[is_fitted_object(distances), 1:] = 0  # a fitted object keeps its own state
    rows = table.take(places.ravel(), axis=0)
    starts = width * np.arange(n_rows + 1)
    graph = Adjacency.of(starts, np.arange(places.size), weights.ravel(), ())
    states = kernels.stepped(graph, scipy.sparse.csr_array((n_rows, n_classes)), rows[:, :-1])
    radii = np.average(rows[:, -1].reshape(places.shape), axis=1, weights=weights + 1e-30)
    nearest = distances[:, 0].astype(float)
    ratios = np.divide(radii, nearest, out=np.ones(n_rows), where=nearest > radii)
    return kernels.masses(n_classes, states, np.square(ratios)[:, None])
