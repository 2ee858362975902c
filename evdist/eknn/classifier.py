"""EKNNClassifier: the evidential k-nearest-neighbour rule."""

from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from evdist.base import Classifier, FitContext, FitResult, Outcome, TrainingData, frame_of
from evdist.base.classifier import FEW_LABELS, UNRELATED_LABELS, Recognized
from evdist.base.parameters import COUNT, NOT_NEGATIVE, RANDOM_STATE, parameter
from evdist.belief import MassRows
from evdist.blocks import Verbosity, warn
from evdist.blocks.few import look_up_rows
from evdist.blocks.repeats import Selection
from evdist.compiled.jit import Array
from evdist.eknn.evidence import Loss
from evdist.eknn.learning import has_label, learn_gamma, read_labels
from evdist.intake import Table, by_name
from evdist.neighbors.edges import Edges, require_enough
from evdist.neighbors.graph import NeighborGraph
from evdist.neighbors.nodes import METRIC, Nodes, read_objects
from evdist.records import stored
from evdist.upstream import Interval


class EKNNClassifier(Classifier):
    """Each neighbour is evidence for its label, the weaker the farther it is.

    A neighbour at distance d gives its label the mass α exp(−γ d²), and the rest to the whole
    frame. The K pieces of evidence are combined by Dempster's rule (Denœux 1995; Zouhal and
    Denœux 1998). An object far from all others therefore gets ignorance, not a guess.

    Parameters
    ----------
    n_neighbors : int
        K.
    alpha : float in (0, 1)
        The mass that a neighbour at distance zero gives its label.
    gamma : "learn", float or array of shape (n_classes,)
        How fast evidence fades with the squared distance, in the order of ``classes_``. "learn"
        minimises the leave-one-out squared error.
    output : {"pignistic", "plausibility"}
        What that error compares with the labels: λ = 1 / c or λ = 1.
    metric : {"euclidean", "cosine", "manhattan", "precomputed"}
        With "precomputed", X holds dissimilarities to the training objects.
    max_iter, tol
        Learning stops once the mean error falls by less than ``tol`` a step.
    random_state : int, RandomState, Generator or None
        Places the cells of the neighbour search.
    verbose : bool or "auto"

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    gamma_ : array of shape (n_classes,)
    loss_ : float
        The mean leave-one-out squared error, or NaN if gamma was given.
    n_iter_ : int
    convergence_ : array of shape (n_iter_,)
        What ``tol`` was compared with after each step.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [5.0], [6.0], [7.0]], list("aaabbb")
    >>> model = EKNNClassifier(n_neighbors=2, gamma=0.5).fit(X, y)
    >>> model.predict([[0.5], [4.0]])
    array(['a', 'b'], dtype='<U1')
    >>> model.predict_mass([[0.5], [30.0]]).mass.round(2)  # on {a}, {b} and {a, b}
    array([[0.97, 0.  , 0.03],
           [0.  , 0.  , 1.  ]])
    """

    n_neighbors: int = parameter(10, COUNT)
    _: KW_ONLY
    alpha: float = parameter(0.95, Interval(Real, 0, 1, closed="neither"))
    gamma: Any = parameter("learn", NOT_NEGATIVE, "array-like")
    output: str = parameter("pignistic", {"plausibility"})
    metric: str = parameter("euclidean", METRIC)
    max_iter: int = parameter(100, COUNT)
    tol: float = parameter(1e-5, NOT_NEGATIVE)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored(
        "gamma_",
        "loss_",
        neighborhood="_neighborhood",
        table="_table",
        evidence="_evidence",
        fitted_n_neighbors="_n_neighbors",
        alpha_="_alpha",
        n_unlabelled="_n_unlabelled",
    )
    _checkpoints_rows = _takes_sparse = True
    _n_unlabelled = 0  # the objects that the fit left out for having no label

    def fit(self, X: Any, y: Any, *, checkpoint: Any = None) -> Self:  # type: ignore[override]
        """Index the training objects, and learn gamma.

        Parameters
        ----------
        X : array or dataframe of shape (n, d), or NeighborGraph
        y : array of shape (n,), or Masses
            Labels of any type. ``Masses`` may be soft or set-valued, and a vacuous row is left out.
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        return super().fit(X, y, checkpoint=checkpoint)

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        self._n_neighbors, self._alpha = int(self.n_neighbors), float(self.alpha)
        nodes, given = Nodes.of(data.objects, self.metric), cast(MassRows, data.labels)
        require_enough(self._n_neighbors, nodes.count, own=True)
        gamma, labels = self._given_gamma(self.classes_), read_labels(given)
        evidence, table = labels.evidence, labels.table
        self._evidence, self._n_unlabelled = evidence, 0

        # The nodes of the graph: each distinct object with a label is one piece of evidence.
        if labelled := _labelled_rows(nodes, given, labels.n_labelled):
            self._n_unlabelled = nodes.count - labelled.count
            self._n_neighbors = min(self._n_neighbors, labelled.count - 1)
            checked = replace(data.objects, values=data.objects.finite())
            nodes = replace(nodes, objects=checked).only(labelled)
            table, context = labelled.of(table), context / "labelled"
        nodes, repeats = nodes.distinct(self._n_neighbors, table)
        if repeats is not None:
            table = table.align(repeats.shares.lengths).map(evidence.discounted, repeats.shares)
            table, context = repeats.of(table).persist(), context / "distinct"
        # A graph that is given to predict may list unlabelled objects. They share one last row.
        no_label = evidence.discounted(np.zeros((1, evidence.width)), trust=np.zeros(1))
        self._table = nodes.held(table.followed_by(no_label) if labelled else table)

        if gamma is not None:  # which needs no neighbours of the training objects
            self._neighborhood = nodes.index(self._n_neighbors, context)
            self._warn_if_set("output", "max_iter", "tol", unused_since="gamma is given")
            self.gamma_, self.loss_ = gamma, np.nan
            return FitResult(Outcome(None, [], 0), self._neighborhood.sample())

        self._neighborhood, graph = nodes.link(self._n_neighbors, context)
        loss = Loss(self.alpha, 1 / len(self.classes_) if self.output == "pignistic" else 1.0)
        limits = self.max_iter, self.tol, context / "gamma"
        outcome = learn_gamma(labels._replace(table=table), graph, loss, *limits)
        self.gamma_, self.loss_ = np.exp(outcome.state.point), outcome.state.loss
        if self.output == "pignistic" and _is_guessing(self.loss_, labels.votes):
            warn(UNRELATED_LABELS)
        return FitResult(outcome, self._neighborhood.sample(), self._left_out(graph, data.objects))

    def _left_out(self, graph: Edges, objects: Table | Edges) -> MassRows | None:
        """A hook for ``Auditor``, which gives each training object's leave-one-out masses."""
        return None

    def _read(self, X: Any) -> Table | Edges:
        return read_objects(X, self.metric, super()._read)

    def _read_new(self, X: Any) -> Edges:
        if self._n_unlabelled and isinstance(X, NeighborGraph):
            _warn_of_unlabelled(self._n_unlabelled)
        return self._neighborhood.neighbors_of(X, self._n_neighbors, self._read_rows_like_fit)

    def _recognized(self, X: Any) -> Recognized:
        X, gaps = self._completed(X)
        return self._neighborhood.recognized(self._read_new(X), gaps, None, self._n_unlabelled)

    def _given_gamma(self, classes: Array) -> Array | None:
        """The ``gamma`` parameter, checked, with a value for each class; None for "learn"."""
        if isinstance(self.gamma, str):
            return None
        gamma = np.array(by_name(self.gamma, list(classes), "gamma"), float)
        n_classes = len(classes)
        if gamma.shape not in ((), (n_classes,)) or not (np.isfinite(gamma) & (gamma >= 0)).all():
            raise ValueError(
                f"gamma must be 'learn', a number, or one for each of the {n_classes} classes, "
                f"finite and not negative; got {self.gamma!r}."
            )
        return np.full(n_classes, gamma)

    def _mass_rows(self, graph: Edges) -> MassRows:
        """The masses of the objects whose neighbours ``graph`` lists, by Dempster's rule."""
        combine = partial(self._evidence.masses, self._alpha, self.gamma_)
        ids = graph.ids
        if self._n_unlabelled:
            ids = ids.map(partial(_negative_to_last, self._table.n_rows))
        source = graph.as_given(graph.distances.map(combine, *look_up_rows(self._table, ids)))
        focal, entries = self._evidence.focal, self._evidence.entries(self._n_neighbors)
        frame = frame_of(self.classes_)
        return MassRows((source,), focal, frame, graph.row_index, entries=entries, labelled=True)


def _labelled_rows(nodes: Nodes, labels: MassRows, count: int) -> Selection | None:
    """Select the ``count`` labelled rows, or None if all rows must stay in the graph."""
    if count in (1, nodes.count):  # a lone labelled object would have no neighbour
        return None
    if isinstance(nodes.objects, Edges):
        _warn_of_unlabelled(nodes.count - count)
    if not nodes.can_be_selected:
        return None
    return Selection.where(labels.map(partial(has_label, labels.focal)).persist())


def _is_guessing(loss: float, votes: Array) -> bool:
    """Whether the error is within 2% of 1 − Σ p², that of answering with the classes' shares p.

    ``votes`` has each class's total of labels. With under ``FEW_LABELS`` in all, it is False.
    """
    guessing = 1 - np.square(votes / votes.sum()).sum()
    return votes.sum() >= FEW_LABELS and loss >= 0.98 * guessing


def _warn_of_unlabelled(count: int) -> None:
    warn(
        f"{count:,} objects have no label, and in a given graph they take the places of "
        "neighbours that have one. Pass X itself, or use GraphClassifier."
    )


def _negative_to_last(n_rows: int, ids: Array) -> Array:
    """Point the id −1 of an unlabelled neighbour at the last of a table's ``n_rows``.

    That row holds a missing label.
    """
    return np.where(ids < 0, n_rows + ids, ids)
