"""EvidentialMixture: its parameters, its fitted attributes, and its answers for new objects."""

from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from evdist.advice import term
from evdist.base import Clusterer, FitContext, FitResult, TrainingData
from evdist.base.parameters import COUNT, NOT_NEGATIVE, POSITIVE, RANDOM_STATE, parameter
from evdist.base.starts import given_centers, require_enough_objects
from evdist.belief import MassRows
from evdist.blocks import Blocks, RowIndex, Sample, as_lazy_as, near, refuse_if_huge
from evdist.blocks.location import refuse_if_huge_here
from evdist.centers.valleys import warn_if_one_cloud
from evdist.compiled.jit import Array
from evdist.intake import Fences, Table, read_weights
from evdist.intake.rounding import unrounded
from evdist.mixture import evidence
from evdist.mixture.driver import EM, Objects, are_wild
from evdist.mixture.kernels import LANES
from evdist.mixture.model import Family, Mixtures, Terms, bic, posteriors
from evdist.mixture.search import Search
from evdist.records import stored
from evdist.upstream import Interval

SAMPLE_ROWS, SAMPLE_ROWS_A_CLUSTER = 20_000, 100
# Every pair of clusters is a focal set, and a fit has at most 2¹⁶ of those.
MOST_CLUSTERS = 360
# A pass holds about so many copies of the replicates' covariances, as sums, factors and updates.
COPIES = 8
# Beyond these, squares of the values are not floats.
LARGEST, SMALLEST = 1e140, 1e-140


class EvidentialMixture(Clusterer):
    """A Gaussian mixture, whose bootstrap says how sure it is of each object (Denœux 2020).

    The mixture is fitted by EM, and refitted on ``n_bootstrap`` resamples of the objects. The range
    of an object's probabilities over those replicates becomes its mass function.

    Parameters
    ----------
    n_clusters : int or "auto"
        At most 360. "auto" takes the mixture of lowest BIC on a sample, among those in which each
        cluster is a peak of the density.
    covariance : {"full", "tied", "diag", "spherical"}
        A matrix for each cluster, one matrix for all, a variance for each cluster and column, or
        one variance for each cluster.
    confidence : float in (0, 1)
        The level of the intervals. An object is sure if the belief in its cluster reaches this.
    n_bootstrap : int
        The number of replicates. With 0 the masses are the mixture's probabilities.
    reg_covar : float or "auto"
        A number is added to every variance, as in scikit-learn. "auto" only keeps variances above
        a millionth of their column's, and above the error of rounding to the column's steps.
    max_clusters : int
        The most that ``n_clusters="auto"`` tries.
    init : "k-means" or array of shape (n_clusters, d)
        EM starts from the groups of objects nearest to these means.
    n_init : int or "auto"
        The number of k-means runs on a sample, of which the best gives the start. "auto" is 5.
    max_iter : int
        The most passes for the mixture, and again for its replicates.
    tol : float
        EM stops when the mean log-likelihood changes by no more than this.
    random_state : int, RandomState, Generator or None
    verbose : bool or "auto"
    missing : {"raise", "ignore"}
    feature_dim : str, optional
        The dimension of an xarray that holds the columns.

    Attributes
    ----------
    weights_ : array of shape (c,)
    means_ : array of shape (c, d)
    covariances_ : array
        Of shape (c, d, d) if full, (d, d) if tied, (c, d) if diagonal and (c,) if spherical.
    n_clusters_ : int
    partition_ : CredalPartition
    labels_ : array of shape (n,)
        Each object's most probable cluster, which is also its most plausible.
    n_iter_ : int
    convergence_ : array of shape (n_iter_,)
        The change of the mean log-likelihood in each pass. The first is infinite.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(600, centers=[[0, 0], [5, 0]], random_state=0)
    >>> model = EvidentialMixture("auto", random_state=0).fit(X)
    >>> model.n_clusters_
    2
    >>> model.predict_mass([[0, 0], [2.4, 0]]).to_frame()["status"].tolist()
    ['sure', 'ambiguous']
    """

    n_clusters: Any = parameter(8, Interval(Integral, 1, MOST_CLUSTERS, closed="both"), {"auto"})
    _: KW_ONLY
    covariance: str = parameter("full", {"tied", "diag", "spherical"})
    confidence: float = parameter(0.9, Interval(Real, 0, 1, closed="neither"))
    n_bootstrap: int = parameter(50, Interval(Integral, 0, None, closed="left"))
    reg_covar: Any = parameter("auto", POSITIVE)
    max_clusters: int = parameter(100, Interval(Integral, 1, MOST_CLUSTERS, closed="both"))
    init: Any = parameter("k-means", "array-like")
    n_init: Any = parameter("auto", COUNT)
    max_iter: int = parameter(300, COUNT)
    tol: float = parameter(1e-4, NOT_NEGATIVE)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Any = parameter("auto", "verbose")

    _stored = stored(
        *("weights_", "means_", "covariances_", "n_clusters_"),
        fitted_covariance="_covariance",
        fitted_confidence="_confidence",
        replicates="_replicates",
        fences="_fences",
        reaches="_reaches",
    )
    _reaches = cast("Array | None", None)
    _samples_first = True

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        table, auto = data.objects, self.n_clusters == "auto"
        init = self._checked_init(table)
        self._check_sizes(1 if auto else self.n_clusters, table)

        context.progress.show("sampling")
        size = SAMPLE_ROWS_A_CLUSTER * (self.max_clusters if auto else self.n_clusters)
        sample = data.sample(max(SAMPLE_ROWS, size), context.seed)
        # From given means, these are the textbook's iterations on every row.
        fences = Fences.around(sample.values) if init is None else None
        search = self._search(sample, fences)
        start = Mixtures(*(context / "start").once(partial(self._start, search, init, context)))
        self._check_sizes(start.n_clusters, table)

        objects = Objects.of(table.values, data.weights, fences)
        em = EM(objects, search.family, self.max_iter, self.tol)
        outcome = em.fit(start, context / "passes")
        self._remember_mixture(fit := outcome.state.mixtures)
        self._fences, self._replicates = fences and tuple(fences), None
        self._reaches = evidence.reaches_of(fit.terms(), search.values, search.weights)
        if not (auto or search.prefers(fit)):
            warn_if_one_cloud(sample, fit.n_clusters, self.means_)
        warnings = []
        if n_empty := np.count_nonzero(self.weights_ < 1e-15):
            warnings.append(
                f"{n_empty} of the {fit.n_clusters} clusters hold no object. X may have too few "
                "distinct rows, or init a mean far from them all. Use fewer clusters."
            )
        if self.n_bootstrap and fit.n_clusters > 1:
            refits = em.bootstrap(fit, self.n_bootstrap, context.after("bootstrap", [outcome]))
            self._replicates = tuple(refits.state.mixtures)
            if outcome.converged and not refits.converged:
                warnings.append(
                    f"{np.sum(refits.state.changes > self.tol)} of the {self.n_bootstrap} "
                    f"replicates have not converged after max_iter={self.max_iter} iterations, so "
                    f"intervals may be too narrow. Raise {term('max_iter')} or {term('tol')}."
                )
        context.progress.show("labelling", 1.0)
        return FitResult(outcome, sample, warnings=list(map(ConvergenceWarning, warnings)))

    def predict_proba(self, X: Any) -> Any:
        """Each cluster's probability under the mixture, of shape (n, c); lazy if X is."""
        X, gaps = self._completed(X)
        values, c = self._read_new(X).finite(), self.n_clusters_
        refuse_if_huge_here(values, 8 * c, "These probabilities", "Pass a Dask array.")
        found = values.map(partial(_probabilities, self._mixture().terms()), width=c)
        return (gaps.blanked(found, 1 / c) if gaps else found).result(float, (c,))

    def score_samples(self, X: Any) -> Any:
        """The log of the mixture's density at each object, of shape (n,); lazy if X is."""
        return self._log_densities(X)[0].result(float)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """The mean log-likelihood, so that higher is better; a Dask scalar if X is lazy."""
        return self._likelihood(X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> Any:
        """The Bayesian information criterion, of which lower is better; lazy if X is.

        Weights are relative: each row of positive weight counts as one observation.
        """
        mean, count = self._likelihood(X, sample_weight)
        return bic(self._mixture(), mean, count)

    def same_cluster(self, X: Any, others: Any) -> Any:
        """For each row of X, how probably it shares a cluster with that row of ``others``.

        Returns
        -------
        array of shape (n, 2)
            The ends of the bootstrap's interval, at the level ``confidence``; lazy if the input is.
            They are NaN where a row has no value.
        """
        completed = [self._completed(own) for own in (X, others)]
        first, second = (self._read_new(own).measured() for own, _ in completed)
        if (n_rows := first.values.n_rows) != second.values.n_rows:
            raise ValueError(f"others has {second.values.n_rows} rows, and X has {n_rows}.")
        terms = (Mixtures(*self._replicates) if self._replicates else self._mixture()).terms()
        matched = near(second.finite(), first.values).align(first.values.lengths)
        intervals = partial(evidence.pair_intervals, terms, self._confidence)
        found = first.finite().map(intervals, matched, width=2)
        for _, gaps in completed:
            if gaps and gaps.unknown:
                unknown = near(gaps.unknown, found).align(found.lengths)
                found = replace(gaps, unknown=unknown).blanked(found, np.nan)
        return found.result(float, (2,))

    def _mass_rows(self, table: Table) -> MassRows:
        c, replicates = self.n_clusters_, self._replicates
        decode = evidence.Evidence(
            self._mixture().terms(),
            Mixtures(*replicates).terms() if replicates else None,
            self._confidence,
            Fences(*self._fences) if self._fences else None,
            self._reaches,
        )
        layout = {"entries": evidence.n_entries(c), "labelled": True, "decided": True}
        focal = evidence.focal_sets(c)
        return MassRows.of_clusters(table.finite(), table.index, focal, decode, **layout)

    def _checked_init(self, table: Table) -> Array | None:
        """The given means, if the parameters go together."""
        if self.n_bootstrap == 1:
            raise ValueError("n_bootstrap=1 gives no interval. Use 0 for none, or at least 2.")
        if self.n_clusters != "auto":
            self._warn_if_set("max_clusters", unused_since="n_clusters is given")
        return given_centers(self, table)

    def _check_sizes(self, c: int, table: Table) -> None:
        require_enough_objects(table, c)
        width = table.n_columns + -table.n_columns % LANES
        size = c * width * (width if self.covariance in ("full", "tied") else 1)
        remedy = "Use covariance='diag', fewer columns, or a smaller n_bootstrap."
        n_bytes = 8 * COPIES * size * max(self.n_bootstrap, 1)
        refuse_if_huge(n_bytes, "The covariances of the replicates", remedy)

    def _search(self, sample: Sample, fences: Fences | None) -> Search:
        tame = ~are_wild(fences, sample.values)
        values, weights = sample.values[tame].astype(float), sample.weights[tame]
        if (spread := np.ptp(values / 2, axis=0).max() * 2.0) > LARGEST or 0 < spread < SMALLEST:
            raise ValueError(
                f"The values of X span {spread:.3g}, and float64 cannot hold their variances. "
                "Scale the columns."
            )
        weights = weights / weights.mean()
        added = None if self.reg_covar == "auto" else float(self.reg_covar)
        lost = self._completion.lost_variances() if self._completion else 0
        return Search(values, weights, Family.of(self.covariance, added, values, weights, lost))

    def _start(self, search: Search, init: Array | None, context: FitContext) -> tuple[Array, ...]:
        if init is not None:
            return tuple(search.from_means(init))
        n_init = 5 if self.n_init == "auto" else self.n_init
        if self.n_clusters == "auto":
            most = min(self.max_clusters, len(search.values))
            search = search._replace(values=unrounded(search.values, context.seed))
            return tuple(search.by_bic(most, n_init, context.seed, context.progress))
        context.progress.show("starting")
        return tuple(search.with_clusters(self.n_clusters, n_init, context.seed))

    def _remember_mixture(self, fit: Mixtures) -> None:
        self.weights_, self.means_, spread = fit.take(0)
        shaped = {"tied": spread[0], "spherical": spread[:, 0]}
        self.covariances_ = shaped.get(self.covariance, spread)
        self.n_clusters_ = fit.n_clusters
        self._covariance, self._confidence = self.covariance, float(self.confidence)

    def _mixture(self) -> Mixtures:
        spread = self.covariances_
        spread = {"tied": spread[None], "spherical": spread[:, None]}.get(self._covariance, spread)
        return Mixtures(self.weights_[None], self.means_[None], spread[None])

    def _log_densities(self, X: Any) -> tuple[Blocks, RowIndex]:
        """NaN for a row that has no value."""
        X, gaps = self._completed(X)
        table = self._read_new(X)
        found = table.finite().map(partial(_log_densities, self._mixture().terms()), width=1)
        return gaps.blanked(found, np.nan) if gaps else found, table.index

    def _likelihood(self, X: Any, sample_weight: Any) -> tuple[Any, Any]:
        """The mean log-likelihood, and the number of rows that count."""
        densities, index = self._log_densities(X)
        if sample_weight is not None:
            densities = densities.measured()
        weights = read_weights(sample_weight, densities, index)
        rows = densities.map(_totals, *([weights] if weights else []))
        rows = replace(as_lazy_as(rows, densities), known_lengths=(1,) * len(rows.tasks))
        totals = rows.result(float, (3,)).sum(axis=0)
        return totals[0] / totals[1], totals[2]


def _probabilities(terms: Terms, block: Array) -> Array:
    return np.ascontiguousarray(posteriors(terms, block)[0][0])


def _log_densities(terms: Terms, block: Array) -> Array:
    return posteriors(terms, block)[1][0].copy()


def _totals(densities: Array, weights: Any = 1.0) -> Array:
    """One row: Σ w log f(x), Σ w, and the number of rows that count."""
    weights = weights * ~np.isnan(densities)
    return np.array([[np.nansum(weights * densities), weights.sum(), np.count_nonzero(weights)]])
