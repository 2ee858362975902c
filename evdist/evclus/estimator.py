"""The EVCLUS estimator: parameters, validation and fitted attributes."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self, cast

import numpy as np
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

from evdist.advice import term
from evdist.base import Clusterer, FitContext, FitResult, TrainingData, read_like_fit
from evdist.base.hints import violated
from evdist.base.parameters import COUNT, NOT_NEGATIVE, POSITIVE, RANDOM_STATE, parameter
from evdist.base.pinned import Pinned
from evdist.belief import CredalPartition, FocalSets, Masses, MassRows, fitted_sets, rows_of
from evdist.blocks import Blocks, Sample, Verbosity, warn
from evdist.centers.valleys import warn_if_one_cloud
from evdist.compiled.jit import Array
from evdist.evclus.calibration import MANY_OUTLIERS, Scale
from evdist.evclus.general import fit_general, solved_against
from evdist.evclus.known_pairs import KnownPairs, read_pairs
from evdist.evclus.pool import PARTNERS_A_CLUSTER, PartnerWeights, fit_pool, placed, pool_size
from evdist.evclus.search import EvclusSettings
from evdist.evclus.sharing import Sharing
from evdist.intake import Table, read_table
from evdist.pairwise.objects import METRICS, dissimilarities_of, read_matrix, read_objects
from evdist.pairwise.values import require_square
from evdist.records import stored

# An object's solve costs at least the square of this.
MOST_SETS = 1024
PARTNERS = 100


class _Given(NamedTuple):
    X: Any
    partners: Any


class EVCLUS(Clusterer):
    """Evidential clustering of dissimilarities, which need not be a metric.

    The more dissimilar two objects are, the more their mass functions are made to conflict: the
    conflict κ is fitted to δ = 1 − 0.05^(d² / d₀²) by least squares.

    Parameters
    ----------
    n_clusters : int
    n_partners : int or "all"
        How many objects each one is compared with (k), where the input does not list the pairs.
    metric : str or callable
        The name of a metric on vectors, a function of two objects, or ``"precomputed"``.
    d0 : float or "auto"
        The dissimilarity from which two objects are surely in different clusters. ``"auto"`` is
        the min(0.9, 2 / n_clusters) quantile, and also allows a ``gain_``.
    focal_sets : {"auto", "simple", "informative", "pairs", "full"}, boolean matrix or list of pairs
        ``"auto"`` fits the simple sets. Unless ``d0`` is given, an object between two clusters then
        has part of its mass on them moved to their pair, which changes no label.
        ``"informative"`` fits the simple sets, adds the pairs of clusters that are most often
        confused, and fits again.
    hidden_layers : tuple of int, optional
        The sizes of the hidden layers of a network, such as ``(128,)``, that gives each row its
        masses (NN-EVCLUS). It needs rows of numbers, and the name of a metric.
    constraint_weight : float
        What breaking a hint costs, as a multiple of what a cluster picked at random costs an
        object. Lower it to about 0.5 if some hints may be wrong.
    init : Masses or array of shape (n, f), optional
        Starting masses, for a single run. ``Masses`` may have other focal sets.
    n_init : int or "auto"
        Random starts, without ``init``; the one of least stress is kept. ``"auto"`` is 5, or 1 for
        more than 10⁷ given pairs.
    max_iter : int
        The most sweeps in a run, and the most epochs of a network.
    tol : float or "auto"
        A run ends when a sweep lowers the stress by less than this share of it. ``"auto"`` is
        1e-6, or 1e-4 for given pairs, where a sweep reads all of them. A network's epochs end
        at 1e-3.
    random_state : int, RandomState or Generator, optional
    verbose : bool or "auto"
        Show a progress bar; ``"auto"`` does so for a long fit in a terminal or a notebook.

    Attributes
    ----------
    partition_ : CredalPartition
    labels_ : array of shape (n,)
    focal_sets_ : boolean array of shape (f, n_clusters)
    violated_ : array of shape (v, 2)
        The hints that ``labels_`` breaks.
    d0_ : float
        The scale of δ.
    gain_ : float
        1, unless ``d0="auto"`` left many outliers. The masses of non-empty sets were then
        multiplied by its square root after the fit, as far as the mass of ∅ allowed.
    stress_ : float
        Σ (κ − δ)² / Σ δ² for the masses of ``partition_``: over the given pairs, or else over all
        pairs of the objects in ``pool_``. A gain and moved mass raise it.
    stress_history_ : array of shape (n_iter_,)
        The stress at each sweep of the run that was kept, before any gain. With a network, this
        and ``n_iter_`` and ``convergence_`` are of its epochs.
    shepard_ : array of shape (p, 2)
        δ and κ for up to 10,000 of the pairs of ``stress_``.
    pool_ : array of row numbers, or None if the pairs were given
        The random sample that was iterated; all the objects if they are few.
    n_iter_ : int
    convergence_ : array of shape (n_iter_,)
        The share of the stress that each of those sweeps removed.

    Examples
    --------
    >>> words = ["table", "cable", "fable", "string", "spring", "strong"]
    >>> def unshared(a, b):
    ...     return len(set(a) ^ set(b))
    >>> model = EVCLUS(n_clusters=2, metric=unshared, random_state=0).fit(words)
    >>> model.labels_ == model.predict(["stable"])
    array([ True,  True,  True, False, False, False])
    """

    n_clusters: int = parameter(8, COUNT)
    _: KW_ONLY
    n_partners: int | str = parameter(PARTNERS, COUNT, {"all"})
    metric: str | Callable[[Any, Any], float] = parameter(
        "euclidean", {*METRICS, "precomputed"}, callable
    )
    d0: float | str = parameter("auto", POSITIVE)
    focal_sets: Any = parameter("auto", {"simple", "informative", "pairs", "full"}, "array-like")
    hidden_layers: Any = parameter(None, None, tuple, list)
    constraint_weight: float = parameter(10.0, NOT_NEGATIVE)
    init: Any = parameter(None, None, Masses, "array-like")
    n_init: int | str = parameter("auto", COUNT)
    max_iter: int = parameter(500, COUNT)
    tol: float | str = parameter("auto", NOT_NEGATIVE)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored(
        *("focal_sets_", "d0_", "gain_", "stress_", "stress_history_", "shepard_", "pool_"),
        "violated_",
        pinned="_pinned",
        focal="_focal",
        partner_weights="_partner_weights",
        mass="_mass",
        pairs="_pairs",
        signatures="_signatures",
    )
    _signatures = cast("Blocks | None", None)  # of the fitted rows, which keep their masses
    _pinned = cast("Pinned | None", None)
    _pairs = cast("Array | None", None)  # those that mass is moved to, if any is
    _samples_first = True  # the pool's pass also screens the rows

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        *,
        partners: Any = None,
        must_link: Any = None,
        cannot_link: Any = None,
        checkpoint: Any = None,
    ) -> Self:
        """Find the credal partition.

        Parameters
        ----------
        X : array or dataframe of shape (n, d), or n objects for a callable metric
            Under ``"precomputed"``: the dissimilarities, as a square matrix, as a scipy sparse
            one whose entries are the known pairs, or of shape (n, k) beside ``partners``.
        y : None
            Not used; pipelines pass it.
        partners : integer array of shape (n, k), optional
            ``X[i, j]`` is the dissimilarity of objects ``i`` and ``partners[i, j]``. A row with
            fewer pairs is padded with its own number.
        must_link, cannot_link : integer arrays of shape (p, 2), optional
            Hints: pairs of row numbers, by position, that belong together or apart. ``predict``
            applies them only to these objects in these same rows, and the model to all others.
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        return self._fit_with(_given(X, partners), None, None, checkpoint, must_link, cannot_link)

    def predict_mass(self, X: Any, *, partners: Any = None) -> CredalPartition:
        """The credal partition of new objects; lazy if X is.

        Under ``"precomputed"``, X has a column for each fitted object. After a fit on given pairs
        it may also be sparse, or of shape (m, k) beside ``partners``, which number fitted objects.
        Every pair counts here, so a short row is padded by repeating its pairs.
        """
        return super().predict_mass(_given(X, partners))

    def predict(self, X: Any, *, partners: Any = None) -> Any:
        """The label of each object, of shape (n,); lazy if X is. See ``predict_mass``."""
        return self.predict_mass(X, partners=partners).labels()

    def _read(self, X: Any) -> Table | KnownPairs:
        given = X if isinstance(X, _Given) else _Given(X, None)
        if self._lists_pairs(*given):
            return read_pairs(*given)
        table = self._table(given.X).measured()
        if self.metric == "precomputed":
            remedy = " For sampled dissimilarities, pass partners too."
            require_square(table.values.n_rows, table.n_columns, remedy)
        return table

    def _read_new(self, X: Any) -> Table | KnownPairs:
        given = X if isinstance(X, _Given) else _Given(X, None)
        listed = self._lists_pairs(*given)
        if self._partner_weights is None:
            return read_pairs(*given, self.n_features_in_)
        if listed:
            raise ValueError(
                "This model was fitted on a full matrix, so X must be dense, without partners, "
                "with a column for each fitted object."
            )
        return read_like_fit(self, self._table(given.X))

    def _lists_pairs(self, X: Any, partners: Any) -> bool:
        if partners is not None and self.metric != "precomputed":
            raise ValueError("partners needs metric='precomputed', and dissimilarities as X.")
        return self.metric == "precomputed" and (partners is not None or scipy.sparse.issparse(X))

    def _table(self, X: Any) -> Table:
        if self.metric == "precomputed":
            return read_matrix(X)
        return read_objects(X) if callable(self.metric) else read_table(X)

    def _bind(self, data: TrainingData, context: FitContext) -> None:
        """Each way to fit knows the dissimilarities by those that it reads."""

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        objects, n_rows = data.objects, data.objects.values.n_rows
        # What predicts: the weights of partners, or after a fit on given pairs all the masses.
        self._partner_weights: PartnerWeights | None = None
        self._mass: Blocks | Array | None = None
        self.pool_: Array | None = None
        self._signatures = self._pinned = None
        settings = self._settings(data, context)
        if isinstance(objects, KnownPairs):
            if self.n_partners != objects.count / n_rows:
                self._warn_if_set("n_partners", unused_since="X lists the pairs")
            self._warn_if_few(objects.count / n_rows, n_rows, per_cluster=4)
            fit, self._mass, self._signatures = fit_general(objects, settings)
        else:
            n_partners = n_rows if self.n_partners == "all" else int(self.n_partners)
            n_partners = n_rows if n_partners >= n_rows - 1 else n_partners
            size = pool_size(n_rows, n_partners, int(self.n_clusters), callable(self.metric))
            self._warn_if_few(n_partners, n_rows, PARTNERS_A_CLUSTER)
            found = fit_pool(data, self.metric, size, n_partners, settings)
            fit, self._partner_weights, self.pool_, self._pinned = found
        self.d0_, self.gain_, sharing = fit.scale
        self.stress_, self.shepard_ = fit.stress, fit.shepard
        self._focal = settings.focal if sharing else fit.rows.focal
        self._pairs = sharing.pairs if sharing else None
        self.focal_sets_ = fit.rows.focal.matrix()
        self.violated_ = violated(data.hints, fit.rows, self._pinned and self._pinned.labels)
        self.stress_history_ = np.array(fit.outcome.state.stresses)
        remedy = f"raise {term('n_clusters')}" if self.d0 == "auto" else "use d0='auto'"
        outliers = ConvergenceWarning(
            f"EVCLUS calls {fit.outlier_share:.0%} of the objects outliers. If they are ordinary "
            f"ones, {remedy}, or set {term('d0')} above {self.d0_:.3g}."
        )
        warn_if_one_cloud(Sample.of(fit.coordinates), int(self.n_clusters))
        many = fit.outlier_share > (MANY_OUTLIERS if self.d0 == "auto" else 0.5)
        return FitResult(fit.outcome, fit.sample, fit.rows, [outliers] if many else [])

    def _mass_rows(self, objects: Any) -> MassRows:
        sharing = None if self._pairs is None else Sharing(self._pairs, self._focal.n_elements)
        fitted = self._focal, Scale(self.d0_, self.gain_, sharing)
        if self._partner_weights is None:
            return solved_against(objects, self._mass, self._signatures, *fitted)
        measured = dissimilarities_of(objects, self.metric)
        return placed(measured, self._partner_weights, *fitted, self._pinned)

    def _warn_if_few(self, n_partners: float, n_rows: int, per_cluster: float) -> None:
        if n_partners < (needed := min(int(per_cluster * self.n_clusters), n_rows - 1)):
            message = (
                f"{n_partners:.3g} partners an object are too few to tell {self.n_clusters} "
                f"clusters apart reliably: use at least {needed}."
            )
            warn(ConvergenceWarning(message))

    def _settings(self, data: TrainingData, context: FitContext) -> EvclusSettings:
        n_rows, listed = data.objects.values.n_rows, isinstance(data.objects, KnownPairs)
        auto_n_init = 1 if listed and data.objects.count > 10**7 else 5
        auto_tol = 1e-4 if listed else 1e-6
        if n_rows < max(self.n_clusters, 2):
            raise ValueError(
                f"X has {n_rows} sample(s), and n_clusters={self.n_clusters} needs at least "
                f"{max(self.n_clusters, 2)}."
            )
        if self.init is not None and self.n_init not in ("auto", 1):
            raise ValueError(f"n_init={self.n_init} needs random starts, but init gives one.")
        focal = fitted_sets(self.focal_sets, self.n_clusters)
        if len(focal) > MOST_SETS:
            raise ValueError(
                f"EVCLUS takes at most {MOST_SETS:,} focal sets, and these are {len(focal):,}. "
                "Use fewer clusters, or focal_sets='informative' or 'simple'."
            )
        named = self.focal_sets if isinstance(self.focal_sets, str) else None
        return EvclusSettings(
            focal,
            named == "informative",
            named == self.d0 == "auto",
            None if self.d0 == "auto" else float(self.d0),
            None if self.init is None else _read_init(self.init, focal, data, named == "auto"),
            auto_n_init if self.n_init == "auto" else int(self.n_init),
            self.max_iter,
            auto_tol if self.tol == "auto" else float(self.tol),
            context,
            data.hints if self.constraint_weight else None,
            self.constraint_weight,
            self._hidden_sizes(),
            1e-3 if self.tol == "auto" else float(self.tol),
        )

    def _hidden_sizes(self) -> tuple[int, ...]:
        if (sizes := self.hidden_layers) is None:
            return ()
        if not sizes or not all(isinstance(own, int | np.integer) and own > 0 for own in sizes):
            raise ValueError(
                f"hidden_layers must hold one or more positive whole numbers, such as (128,); got "
                f"{sizes!r}."
            )
        if self.metric not in METRICS:
            raise ValueError(
                "A network reads rows of numbers, so hidden_layers needs the name of a metric, "
                "and not 'precomputed' or a function."
            )
        return tuple(map(int, sizes))

    def _to_store(self) -> dict[str, Any]:
        state = super()._to_store()
        if isinstance(state.get("_mass"), Blocks):
            state["_mass"] = state["_mass"].compute()
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.metric == "precomputed"
        return tags


def _given(X: Any, partners: Any) -> Any:
    return X if partners is None else _Given(X, partners)


def _read_init(init: Any, focal: FocalSets, data: TrainingData, shared: bool) -> MassRows:
    if isinstance(init, Masses):
        rows_of(init).require_order_of(data.objects.index, "init")
    else:
        shape, c = np.shape(init), focal.n_elements
        if shared and len(shape) == 2 and 0 < shape[1] - len(focal) <= c * (c - 1) // 2:
            # The default's own result, whose pairs are not known here. Their mass goes to Ω.
            init = init @ np.eye(c + 2)[np.minimum(np.arange(shape[1]), c + 1)]
        elif shape[1:] != (len(focal),):
            raise ValueError(
                f"init must have a column for each of the {len(focal)} focal sets, but has shape "
                f"{shape}. For labels, pass CredalPartition.from_labels(labels)."
            )
        init = Masses(init, focal.matrix())
    rows, n_rows = rows_of(init).measured(), data.objects.values.n_rows
    if (rows.n_rows, len(rows.frame)) != (n_rows, focal.n_elements):
        raise ValueError(
            f"init must hold masses for {n_rows} objects and {focal.n_elements} clusters, but "
            f"has {rows.n_rows} and {len(rows.frame)}."
        )
    return rows
