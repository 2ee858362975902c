"""ECM and FCM: parameters, validation and fitted attributes."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions

from evdist.belief.family import Family, fitted_family
from evdist.belief.frames import read_frame
from evdist.belief.partition import CredalPartition
from evdist.belief.rows import MassRows
from evdist.blocks.intake import Table, read_table, read_weights
from evdist.blocks.progress import Verbosity
from evdist.blocks.sampling import draw_sample
from evdist.blocks.scheduling import refuse_if_huge
from evdist.cmeans import diagnosis
from evdist.cmeans.driver import Data, refine
from evdist.cmeans.model import Model, Space, block_masses
from evdist.cmeans.sample import Objects, standardize
from evdist.cmeans.search import Settings, search
from evdist.compiled.jit import Array
from evdist.estimator import AUTO, COUNT, NOT_NEGATIVE, POSITIVE, RANDOM_STATE, VERBOSE, Clusterer

SAMPLE_ROWS, SAMPLE_ROWS_A_CLUSTER, SAMPLE_VALUES = 50_000, 100, 2**23
RESTARTS = 10
OUTLIER_SHARE = 0.01


class _CMeans(Clusterer):
    """FCM is ECM on singletons, so they differ only in their parameters."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [COUNT],
        "beta": [AUTO, Interval(Real, 1, None, closed="neither")],
        "init": [StrOptions({"k-means++"}), "array-like"],
        "n_init": [AUTO, COUNT],
        "max_iter": [COUNT],
        "tol": [NOT_NEGATIVE],
        "random_state": RANDOM_STATE,
        "verbose": VERBOSE,
    }
    n_clusters: int
    beta: Any
    delta: Any
    init: Any
    n_init: Any
    max_iter: int
    tol: float
    random_state: Any

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, checkpoint: Any = None
    ) -> Self:
        """Find the prototypes.

        Parameters
        ----------
        X : array or dataframe of shape (n, d)
            numpy, pandas, Dask or zarr. Each pass reads lazy input again: persist it if it fits.
        y : None
            Present for scikit-learn's pipelines.
        sample_weight : array or series of shape (n,), optional
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        with self._fitting(checkpoint) as journal:
            settings = self._settings(journal.seed)
            journal.progress.show("sampling")
            table = self._read_training(X)
            weights = read_weights(sample_weight, table.values)
            n_rows, c = table.values.n_rows, self.n_clusters
            self._check_sizes(table, settings)
            journal.bind(X=table.values, sample_weight=weights)
            size = max(
                min(SAMPLE_ROWS, SAMPLE_VALUES // table.n_columns), SAMPLE_ROWS_A_CLUSTER * c
            )
            space, sample = standardize(
                draw_sample(table.finite(), weights, size, settings.seed), table.dtype
            )
            settings = replace(
                settings,
                init=None
                if settings.init is None
                else (settings.init - space.origin) / space.scale,
                delta=settings.delta and settings.delta / space.scale,
            )
            start = partial(search, sample, settings, journal.progress)
            model = Model(**(journal / "start").once(lambda: vars(start())))

            total = n_rows if weights is None else weights.reduce(np.sum)
            data = Data(
                table.values.upload(), weights and weights.upload(), total, space, table.dtype
            )
            # Given prototypes are followed by the textbook's iterations, and nothing else.
            guide = sample if settings.init is None and n_rows > 2 * size else None
            model, criterion, outcome = refine(
                data, model, guide, self.max_iter, self.tol, journal / "passes"
            )

            journal.progress.show("labelling", 1.0)
            self._remember_model(model, space)
            self.criterion_ = float(criterion) * float(total) * space.scale * space.scale
            self._remember_changes(outcome.changes)
            self._remember_columns(table)
            self._remember_partition(self._partition(table))
        self._warn(model, sample, table)
        outcome.warn_unless_converged(type(self).__name__)
        return self

    def predict_mass(self, X: Any) -> CredalPartition:
        """The credal partition of new objects; lazy if X is."""
        return self._partition(self._read_new(X))

    def predict(self, X: Any) -> Any:
        """The most plausible cluster of each object, of shape (n,); lazy if X is."""
        return CredalPartition._of(self._rows(self._read_new(X)), settle=False).labels()

    def _options(self) -> dict[str, Any]:
        """The settings in which the two methods differ."""
        raise NotImplementedError

    def _settings(self, seed: int) -> Settings:
        refuse_if_huge(32 * self.n_clusters**2, "The equations of the prototypes", "Use fewer.")
        init = None if isinstance(self.init, str) else _read_init(self.init)
        if init is not None and self.n_init not in ("auto", 1):
            raise ValueError(f"n_init={self.n_init} needs random starts, but init gives one.")
        return Settings(
            beta=None if self.beta == "auto" else float(self.beta),
            init=init,
            n_init=RESTARTS if self.n_init == "auto" else self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            seed=seed,
            **self._options(),
        )

    def _check_sizes(self, table: Table, settings: Settings) -> None:
        shape = (self.n_clusters, table.n_columns)
        if table.values.n_rows < self.n_clusters:
            raise ValueError(
                f"X has fewer objects than clusters: n_samples={table.values.n_rows}, and "
                f"n_clusters={self.n_clusters}."
            )
        if settings.init is not None and settings.init.shape != shape:
            raise ValueError(
                f"init must have shape {shape}, a prototype for each cluster; got "
                f"{settings.init.shape}."
            )
        names, given = table.names or (), tuple(getattr(self.init, "columns", ()))
        if given != names and set(given) == set(names):
            raise ValueError("init has the columns of X in another order: pass init[X.columns].")

    def _remember_model(self, model: Model, space: Space) -> None:
        self.cluster_centers_ = space.origin + space.scale * model.centers
        self.focal_sets_ = model.family.matrix()
        self.beta_ = model.beta
        given = self.delta != "auto"
        self.delta_ = self.delta if given else float(space.scale * model.delta)
        self._alpha, (self._origin, self._scale) = model.alpha, space

    def _fitted_model(self) -> Model:
        family = Family.from_matrix(self.focal_sets_)
        centers = (self.cluster_centers_ - self._origin) / self._scale
        return Model(
            centers, family, self._alpha, self.beta_, (self.delta_ or np.inf) / self._scale
        )

    def _rows(self, table: Table) -> MassRows:
        model = self._fitted_model()
        decode = partial(block_masses, model.operands(Space(self._origin, self._scale)))
        frame = read_frame(len(model.centers))
        return MassRows((table.finite(),), model.family, frame, table.index, decode)

    def _partition(self, table: Table) -> CredalPartition:
        rows = self._rows(table)
        if rows.lazy or table.n_columns >= rows.width:
            return CredalPartition._of(rows)
        # A copy of the objects is smaller than their masses, and as quick to read them from.
        copy = table.finite().map(np.array).in_memory()
        return CredalPartition._of(replace(rows, sources=(copy,)), settle=False)

    def _warn(self, model: Model, sample: Objects, table: Table) -> None:
        if self.delta not in (None, "auto"):
            share = diagnosis.outlying_share(model, sample)
            if share > 0.5:
                enough = sample.delta_for(model, 0.01) * self._scale
                warnings.warn(
                    f"{share:.0%} of the objects are outliers under delta={self.delta:g}, a "
                    f"distance in the units of X. Raise it: about {enough:.3g} would leave 1%.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
        for problem in diagnosis.problems(model, sample):
            warnings.warn(problem, ConvergenceWarning, stacklevel=3)
        if dominant := diagnosis.dominant_column(sample):
            warnings.warn(
                f"The distances are dominated by {table.describe_column(dominant[0])}, which has "
                f"{dominant[1]:.1%} of the variance. Unless that is meant, scale the columns "
                "first, for example with dask-ml's StandardScaler.",
                stacklevel=3,
            )


class ECM(_CMeans):
    """Evidential c-means (Masson and Denœux 2008).

    Each set of clusters is represented by the mean of their prototypes, and an object's mass goes
    to the sets that it is near. What is near none goes to the empty set.

    Parameters
    ----------
    n_clusters : int
    focal_sets : {"neighbors", "simple", "informative", "pairs", "full"} or array
        The sets that can have mass. All hold the empty set, the single clusters and the whole
        frame. "neighbors" adds pairs of adjacent clusters, "informative" the pairs that a simple
        fit confuses most, "pairs" all pairs and "full" every subset. An array is a boolean matrix
        with a row for each set, or a list of pairs of clusters. At most 65,536 sets.
    alpha : float
        α ≥ 0. The higher it is, the less mass goes to sets of several clusters.
    beta : float or "auto"
        β > 1. The nearer it is to 1, the harder the partition. "auto" steps down from 2 until the
        prototypes stay apart.
    delta : float or "auto"
        δ, the distance beyond which an object is an outlier, in the units of X.
    outlier_share : float
        The share of outliers that an automatic ``delta`` aims at.
    init : "k-means++" or array of shape (n_clusters, d)
    n_init : int or "auto"
        The number of starts, which are compared on a sample; 10 unless ``init`` is given.
    max_iter : int
        The most passes over X.
    tol : float
        Stop when no prototype moves further than this, in units of the objects' median distance
        from their median.
    random_state : int, RandomState or Generator, optional
    verbose : bool or "auto"
        Show a progress bar. "auto" shows one for long fits in a terminal or a notebook.

    Attributes
    ----------
    partition_ : CredalPartition
    labels_ : array of shape (n,)
        Both are lazy if X is.
    cluster_centers_ : array of shape (n_clusters, d)
    focal_sets_ : boolean array of shape (f, n_clusters)
    criterion_ : float
        J, at the returned prototypes.
    beta_, delta_ : float
    n_iter_ : int
    convergence_ : array of shape (n_iter_,)
        The longest move of a prototype at each pass, in the units of ``tol``.

    Examples
    --------
    >>> X = [[0.0]] * 20 + [[10.0]] * 20 + [[5.0], [90.0]]
    >>> model = ECM(n_clusters=2, delta=20, random_state=0).fit(X)
    >>> model.partition_.to_frame()["status"].tolist()[-3:]
    ['sure', 'ambiguous', 'outlier']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_CMeans._parameter_constraints,
        "focal_sets": [
            StrOptions({"neighbors", "simple", "informative", "pairs", "full"}),
            "array-like",
        ],
        "alpha": [NOT_NEGATIVE],
        "delta": [AUTO, POSITIVE],
        "outlier_share": [Interval(Real, 0, 1, closed="left")],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        focal_sets: Any = "neighbors",
        alpha: float = 1.0,
        beta: float | str = "auto",
        delta: float | str = "auto",
        outlier_share: float = OUTLIER_SHARE,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        verbose: Verbosity = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.focal_sets = focal_sets
        self.alpha = alpha
        self.beta = beta
        self.delta = delta
        self.outlier_share = outlier_share
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def _options(self) -> dict[str, Any]:
        name = self.focal_sets if isinstance(self.focal_sets, str) else None
        options = {
            "family": fitted_family(self.focal_sets, self.n_clusters),
            "pairs": name if name in ("neighbors", "informative") and self.n_clusters > 2 else None,
            "alpha": float(self.alpha),
        }
        if self.delta == "auto":
            return {**options, "delta": None, "outlier_share": self.outlier_share}
        self._warn_if_set("outlier_share", unused_since="delta is given")
        return {**options, "delta": float(self.delta), "outlier_share": OUTLIER_SHARE}


class FCM(_CMeans):
    """Fuzzy c-means, with noise clustering if ``delta`` is given.

    The memberships are ``partition_.fuzzy()``. The other parameters and the attributes are those
    of ``ECM``.

    Parameters
    ----------
    n_clusters : int
    beta : float or "auto"
        The fuzzifier, β > 1.
    delta : float, optional
        The distance of every object from the noise cluster, in the units of X.

    Examples
    --------
    >>> model = FCM(n_clusters=2, beta=2, init=[[0], [3]]).fit([[0.0], [3.0]])
    >>> model.predict_mass([[1.0]]).fuzzy()
    array([[0.8, 0.2]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_CMeans._parameter_constraints,
        "delta": [None, POSITIVE],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        beta: float | str = "auto",
        delta: float | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        verbose: Verbosity = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.beta = beta
        self.delta = delta
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def _options(self) -> dict[str, Any]:
        return {
            "family": Family.singletons(self.n_clusters, empty=self.delta is not None),
            "pairs": None,
            "alpha": 0.0,
            "delta": float(self.delta or np.inf),
            "outlier_share": OUTLIER_SHARE,  # which here only keeps the seeds off the outliers
        }


def _read_init(init: Any) -> Array:
    centers = read_table(init, "init").values.compute().astype(float)
    if not np.isfinite(centers).all():
        raise ValueError("init must be finite, but holds NaN or infinity.")
    return centers
