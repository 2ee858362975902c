"""Choosing the number of clusters."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from evdist.base import make_seed
from evdist.belief.pairwise import adjusted_rand
from evdist.blocks import Progress, Verbosity, draw_sample, warn
from evdist.cmeans import ECM
from evdist.cmeans.descent import Solution, solutions, without_strays
from evdist.evclus import EVCLUS
from evdist.intake import read_table
from evdist.metrics.checks import is_count

# Nonspecificity flattens past the true number of clusters; this much above its minimum is flat.
FLAT = 0.03


class Sweep(NamedTuple):
    """What ``sweep_n_clusters`` found.

    Attributes
    ----------
    suggested : int
        The number of clusters with the least nonspecificity over the square of its stability. With
        an ``estimator``, it is the least whose nonspecificity is within 3% of the minimum.
    table : DataFrame
        By ``n_clusters``: the ``nonspecificity`` of the best fit, and the ``stability``, which is
        the mean adjusted Rand index between the labels of the fits from different seeds.
    """

    suggested: int
    table: pd.DataFrame


def sweep_n_clusters(
    X: Any,
    n_clusters: Iterable[int] = range(2, 11),
    *,
    estimator: Any = None,
    n_seeds: int = 3,
    sample_size: int = 10_000,
    random_state: Any = None,
    verbose: Verbosity = "auto",
) -> Sweep:
    """Fit each number of clusters from several seeds, and suggest one.

    Parameters
    ----------
    X : array or dataframe of shape (n, d)
        Read once, for a sample on which all the fits run.
    n_clusters : iterable of int
        The numbers to try, each at least 2.
    estimator : ECM or EVCLUS, optional
        By default the prototypes are those of k-means, and each object has mass on the pair of its
        two nearest as far as it lies near their border. That is quick for hundreds of clusters.
        The published way is ``ECM(focal_sets="pairs", alpha=2)``, under which nonspecificity
        flattens past the true number. So that such fits can be compared, an automatic δ is that of
        a single cluster, and an automatic β the largest, up to 2, that keeps the fewest apart.
    n_seeds : int
        At least 2.
    sample_size : int
    random_state : int, RandomState or Generator, optional
    verbose : bool or "auto"

    Returns
    -------
    Sweep
        With the fields ``suggested`` and ``table``.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> sweep_n_clusters(X, range(2, 6), random_state=0).suggested
    3
    """
    counts = sorted(set(n_clusters)) if isinstance(n_clusters, Iterable) else []
    if not counts or not all(is_count(count, 2) for count in counts):
        raise ValueError(f"n_clusters must list integers from 2 up; got {n_clusters!r}.")
    for name, value, least in (("n_seeds", n_seeds, 2), ("sample_size", sample_size, counts[-1])):
        if not is_count(value, least):
            raise ValueError(f"{name} must be an integer, at least {least}; got {value!r}.")
    if not isinstance(estimator, ECM | EVCLUS | None):
        raise ValueError(
            "The sweep compares nonspecificity, so estimator must be an ECM or an EVCLUS; got "
            f"{estimator!r}."
        )
    if getattr(estimator, "metric", None) == "precomputed":
        raise ValueError("The sweep samples the rows of X, so its metric cannot be 'precomputed'.")
    seed, table = make_seed(random_state), read_table(X).measured()
    if table.values.n_rows < counts[-1]:
        raise ValueError(f"X has {table.values.n_rows} objects, fewer than {counts[-1]} clusters.")
    sample = draw_sample(table.finite(), None, sample_size, seed).values
    seeds = np.random.default_rng(seed).integers(2**31, size=n_seeds).tolist()

    found = []
    with Progress("sweep", verbose) as progress:
        if estimator is None:
            each = _descended(sample, counts[::-1], seeds)
        else:
            each = _fitted(estimator, sample, counts[::-1], seeds)
        for done, fits in enumerate(each):
            progress.show(f"{counts[-1 - done]} clusters", (done + 1) / len(counts))
            agreement = [adjusted_rand(a.labels, b.labels) for a, b in combinations(fits, 2)]
            found.append((min(fits, key=lambda fit: fit.misfit).nonspecificity, np.mean(agreement)))
    index = pd.Index(counts, name="n_clusters")
    result = pd.DataFrame(found[::-1], index, ["nonspecificity", "stability"])
    scores = result["nonspecificity"]
    if estimator is None:  # where clusters overlap, it drifts down, and only true ones are stable
        suggested = int((result["stability"].clip(lower=1e-3) ** 2 / scores).idxmax())
    else:
        suggested = int((scores <= (1 + FLAT) * scores.min()).idxmax())
    if suggested == counts[-1] > counts[0]:
        warn(f"The most clusters that were tried, {suggested}, are the best. Try more n_clusters.")
    return Sweep(suggested, result)


def _descended(sample: Any, counts: list[int], seeds: list[int]) -> Iterator[Sequence[Solution]]:
    values = sample - np.median(sample, axis=0).astype(float)
    values /= np.abs(values).max() or 1
    tame = without_strays(values, seeds[0])
    values = tame if len(tame) >= counts[0] else values
    return zip(*(solutions(values, counts, seed) for seed in seeds), strict=True)


def _fitted(
    template: Any, sample: Any, counts: list[int], seeds: list[int]
) -> Iterator[Sequence[Solution]]:
    def fit(count: int, seed: int) -> Solution:
        model = clone(template).set_params(n_clusters=count, random_state=seed, verbose=False)
        # Past the true number, prototypes are expected to merge or to wander.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(sample)
        misfit = model.criterion_ if isinstance(model, ECM) else model.stress_
        return Solution(model.labels_, misfit, model.partition_.nonspecificity())

    if isinstance(template, ECM):
        template = _with_shared_parameters(template, sample, min(counts))
    return ([fit(count, seed) for seed in seeds] for count in counts)


def _with_shared_parameters(template: ECM, sample: Any, fewest: int) -> ECM:
    """A copy with one δ and one β for all the numbers of clusters."""
    template = clone(template).set_params(n_clusters=fewest, random_state=0, verbose=False)
    if template.delta == "auto":
        # A δ that fits the clusters closely would make m(∅) most of the nonspecificity.
        share = 0.01 if template.outlier_share == "auto" else template.outlier_share
        whole = ECM(1, outlier_share=share, metric=template.metric, random_state=0, verbose=False)
        template.set_params(delta=whole.fit(sample).delta_, outlier_share="auto")
    if template.beta == "auto":
        # Nonspecificity needs soft masses: take the softest under which prototypes stay apart.
        for halvings in range(8):
            with warnings.catch_warnings(record=True, action="always") as caught:
                template.set_params(beta=1 + 0.5**halvings).fit(sample)
            if not any(warning.category is ConvergenceWarning for warning in caught):
                break
    return template
