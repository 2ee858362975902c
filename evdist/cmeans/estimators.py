"""ECM and FCM: their documentation, and the parameters in which they differ."""

from dataclasses import KW_ONLY
from numbers import Real
from typing import Any, Self

import numpy as np

from evdist.base.parameters import NOT_NEGATIVE, POSITIVE, parameter, unless_auto
from evdist.belief import FocalSets, fitted_sets
from evdist.belief.focal_sets import MOST_FITTED_SETS
from evdist.cmeans.stream import StreamingCMeans
from evdist.cmeans.updating import UpdatableCMeans
from evdist.upstream import Interval

# Where an object has mass on a few sets only, this many may be given: a million clusters.
MOST_TRUNCATED_SETS = 2**20


class ECM(UpdatableCMeans):
    """Evidential c-means (Masson and Denœux 2008).

    Each set of clusters is represented by the mean of their prototypes, and an object's mass goes
    to the sets that it is near. What is near none goes to the empty set.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" starts a prototype on each belief peak (BPEC), and with a given ``beta`` keeps it
        there.
    focal_sets : {"neighbors", "simple", "informative", "pairs", "full"} or array
        The sets that can have mass. All hold the empty set, the single clusters and the whole
        frame. "neighbors" adds pairs of adjacent clusters, "informative" the pairs that a simple
        fit confuses most, "pairs" all pairs and "full" every subset. An array is a boolean matrix
        with a row for each set, or a list of pairs of clusters. With over 128 clusters and an
        automatic α and β, an object has mass only on the sets among its eight nearest clusters, and
        on the empty set and the frame. Otherwise there are at most 65,536 sets.
    alpha : float or "auto"
        α ≥ 0. The higher it is, the less mass goes to sets of several clusters. "auto" is 1 if
        ``beta`` is given. Otherwise the prototypes are those of k-means without the outliers, and
        α makes the objects midway between two of them ambiguous, in any dimension. With a number
        for either, the prototypes minimise the paper's criterion J.
    beta : float or "auto"
        β > 1. The nearer it is to 1, the harder the partition. "auto" follows the dimension of
        the clusters.
    delta : float or "auto"
        δ, the distance beyond which an object is an outlier, in the units of X.
    outlier_share : float or "auto"
        The share of outliers that an automatic ``delta`` aims at. With "auto", they are the objects
        that lie far out even for a wide cluster, however many those are, or that fit no better
        than a point in a random direction.
    metric : {"euclidean", "cosine", "mahalanobis", "precomputed"}
        The cosine scales each row to length 1. Prototypes, δ and distances are then in those units.
        "mahalanobis" gives each cluster a shape of its own. With "precomputed" (RECM), X holds the
        distances, not squared, to the fitted objects.
    constraint_weight : float
        What breaking a hint costs, as a multiple of what a cluster picked at random costs an
        object. Lower it to about 0.5 if some hints may be wrong.
    n_neighbors : int or "auto"
        K of the belief peaks, for ``n_clusters="auto"``. "auto" is 1.5 √n, and at most 150.
    init : "k-means++" or array of shape (n_clusters, d)
    n_init : int or "auto"
        The number of starts, which are compared on a sample. "auto" is one, as each start is
        improved by moving prototypes from where they are spare to where they are needed. It is 10
        where ``beta`` is given and X is small.
    max_iter : int
        The most passes over X, and the most steps of k-means on the sample.
    tol : float or "auto"
        Stop when no prototype moves further than this, in units of the objects' median distance
        from their median. "auto" is 1e-4, but k-means stops when a pass gains less than 0.1%.
        With over 128 clusters that is 0.5%, and an ample sample needs no pass.
    random_state : int, RandomState or Generator, optional
    verbose : bool or "auto"
        Show a progress bar. "auto" shows one for long fits in a terminal or a notebook.

    Attributes
    ----------
    partition_ : CredalPartition
    labels_ : array of shape (n,)
        Both are lazy if X is.
    cluster_centers_ : array of shape (n_clusters, d)
        Under "precomputed", in coordinates that reproduce the distances.
    n_clusters_ : int
    shapes_ : array of shape (n_clusters, d, d)
        Under "mahalanobis", the matrix S of each cluster's squared distance (x − v)ᵀ S (x − v).
    decision_graph_ : dataframe
        For ``n_clusters="auto"``: the ``belief`` and ``separation`` of up to about 10,000 objects,
        and whether each is a ``peak``, by row number.
    violated_ : array of shape (v, 2)
        The hints that ``labels_`` breaks.
    focal_sets_ : boolean array of shape (f, n_clusters)
        A scipy sparse array if it has over 2²⁷ entries, as with more than about 5,000 clusters.
    criterion_ : float
        J without any hints, at the returned prototypes.
    alpha_, beta_, delta_ : float
    n_iter_ : int
    convergence_ : array of shape (n_iter_,)
        What ``tol`` is compared with at each pass: the longest move, or the gain.
    new_clusters_ : array
    changes_ : dataframe
        After ``update``: the clusters that it has added; and for each cluster its ``size`` in the
        batch, the ``expected`` one, and its ``change``: "new", "grew", "shrank" or "same".

    Examples
    --------
    >>> X = [[0.0]] * 20 + [[10.0]] * 20 + [[5.0], [90.0]]
    >>> model = ECM(n_clusters=2, delta=20, random_state=0).fit(X)
    >>> model.partition_.to_frame()["status"].tolist()[-3:]
    ['sure', 'ambiguous', 'outlier']
    """

    _: KW_ONLY
    focal_sets: Any = parameter(
        "neighbors", {"simple", "informative", "pairs", "full"}, "array-like"
    )
    alpha: float | str = parameter("auto", NOT_NEGATIVE)
    delta: float | str = parameter("auto", POSITIVE)
    outlier_share: float | str = parameter("auto", Interval(Real, 0, 1, closed="left"))
    constraint_weight: float = parameter(10.0, NOT_NEGATIVE)
    tol: float | str = parameter("auto", NOT_NEGATIVE)

    _keeps_peaks = True

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
        checkpoint: Any = None,
    ) -> Self:
        """Find the prototypes and the credal partition.

        Parameters
        ----------
        X : array or dataframe of shape (n, d)
            numpy, pandas, polars, pyarrow, xarray, sparse, Dask or zarr; or a column of vectors.
            Each pass reads lazy input again: persist it if it fits.
        y : None
            Not used; pipelines pass it.
        sample_weight : array or series of shape (n,), optional
        must_link, cannot_link : integer arrays of shape (p, 2), optional
            Hints: pairs of row numbers, by position, that belong together or apart. ``predict``
            applies them only to these objects in these same rows, and the model to all others.
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        return self._fit_with(X, y, sample_weight, checkpoint, must_link, cannot_link)

    def _may_truncate(self) -> bool:
        """Whether an object's masses may come from its few nearest prototypes alone.

        That needs an automatic α and β, and pairs that are chosen from the data, listed, or absent.
        """
        sets = self.focal_sets
        named = isinstance(sets, str)
        of_pairs = sets not in ("pairs", "full") if named else np.shape(sets)[1:] == (2,)
        return self.alpha == "auto" and self.beta == "auto" and of_pairs

    def _options(self, n_clusters: int, *, truncated: bool) -> dict[str, Any]:
        """ECM's own fields of ``CMeansSettings``: the focal sets, α, δ and the share of outliers.

        More focal sets are allowed if masses are ``truncated`` to each object's nearest prototypes.
        """
        name = self.focal_sets if isinstance(self.focal_sets, str) else None
        if (delta := unless_auto(self.delta, float)) is not None:
            self._warn_if_set("outlier_share", unused_since="delta is given")
        alpha = unless_auto(self.alpha, float)
        if alpha is None and self.beta != "auto":
            alpha = 1.0
        most = MOST_TRUNCATED_SETS if truncated else MOST_FITTED_SETS
        return {
            "focal": fitted_sets(self.focal_sets, n_clusters, most),
            "pairs": name if name in ("neighbors", "informative") and n_clusters > 2 else None,
            "alpha": alpha,
            "delta": delta,
            "outlier_share": unless_auto(self.outlier_share, float) if delta is None else None,
        }


class FCM(StreamingCMeans):
    """Fuzzy c-means, with noise clustering if ``delta`` is given.

    The memberships are ``partition_.fuzzy()``. The other parameters and the attributes are those
    of ``ECM``, but for its hints. With ``metric="mahalanobis"`` it is the method of Gustafson and
    Kessel.

    Parameters
    ----------
    n_clusters : int or "auto"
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

    _: KW_ONLY
    delta: float | None = parameter(None, None, POSITIVE)
    tol: float = parameter(1e-4, NOT_NEGATIVE)

    def _options(self, n_clusters: int, *, truncated: bool) -> dict[str, Any]:
        """FCM's own fields of ``CMeansSettings``: single clusters, with ∅ only if δ is given."""
        focal = FocalSets.singletons(n_clusters, empty=self.delta is not None)
        return {"focal": focal, "alpha": 0.0, "delta": float(self.delta or np.inf)}
