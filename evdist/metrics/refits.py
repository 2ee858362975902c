"""Whether a clusterer finds the same clusters again on samples of the rows."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from evdist.base import Clusterer, make_seed
from evdist.belief import reports, rows_of
from evdist.blocks import Blocks, Progress, Verbosity
from evdist.communities import GraphClustering
from evdist.compiled.jit import Array
from evdist.intake import read_labels
from evdist.intake.source import is_lazy
from evdist.metrics.checks import is_count
from evdist.metrics.contingency import Contingency
from evdist.metrics.subsets import Objects
from evdist.neighbors.graph import NeighborGraph
from evdist.neighbors.sparse_graph import is_graph


class Stability(NamedTuple):
    """What ``stability`` found.

    Attributes
    ----------
    agreement : float
        The mean adjusted Rand index between the fit and a refit, on the sampled rows.
    moved : float
        The share of the sampled sure objects that changed cluster, or NaN if there were none.
    clusters : DataFrame
        For each cluster of the fit: its ``size``, how many objects are ``sure``, its ``agreement``,
        and the share of its sure objects that ``moved``.
    """

    agreement: float
    moved: float
    clusters: pd.DataFrame


def stability(
    model: Any,
    X: Any,
    *,
    n_refits: int = 5,
    share: float = 0.8,
    random_state: Any = 0,
    verbose: Verbosity = "auto",
) -> Stability:
    """Fit copies of a clusterer on random samples of the rows, and compare them with its fit.

    Agreement is 1 for the same clusters, and about 0 for unrelated ones. A cluster's own is Cohen's
    kappa between being in it and being in the new cluster that matches it best. An object *moves*
    if another old cluster gives its new cluster more objects than its own does, or if it gets the
    label −1. Of a model with no statuses, every object in a cluster counts as sure.

    Parameters
    ----------
    model : a clusterer of evdist or scikit-learn, or a pipeline that ends in one
        Fitted on X, or unfitted, and then a copy is fitted first. It is left as it is. Each refit
        has its parameters, a seed of its own, and no weights or hints.
    X : array, dataframe or sparse matrix of shape (n, d)
        Lazy input stays lazy. Precomputed distances must be dense and in memory.
    n_refits : int
    share : float in (0, 1]
        Each row's chance to be in a sample. With 1, only the seeds differ.
    random_state : int, RandomState, Generator or None
        Draws the samples, and the refits' seeds.
    verbose : bool or "auto"

    Returns
    -------
    Stability
        With the fields ``agreement``, ``moved`` and ``clusters``.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from evdist import ECM
    >>> X, _ = make_blobs(300, centers=[[0, 0], [12, 0], [0, 12]], random_state=0)
    >>> found = stability(ECM(3), X)
    >>> found.agreement, found.moved
    (1.0, 0.0)
    """
    if not is_count(n_refits, 1):
        raise ValueError(f"n_refits must be a positive integer; got {n_refits!r}.")
    if not (isinstance(share, Real) and 0 < float(share) <= 1):
        raise ValueError(f"share must be above 0 and at most 1; got {share!r}.")
    objects, generator = _read_objects(model, X), np.random.default_rng(make_seed(random_state))
    first_seed, *seeds = generator.integers(2**31, size=1 + n_refits).tolist()
    samples = [objects.draw(float(share), seed) for seed in seeds]
    if (fewest := min(sum(lengths) for _, lengths in samples)) < 2:
        raise ValueError(
            f"A sample holds {fewest} of the {objects.blocks.n_rows:,} rows of X, too few to "
            "compare. Raise share, or pass more rows."
        )

    with Progress("stability", verbose) as progress:
        progress.show("labelling")
        if not _is_fitted(model):
            model = _fit_copy(model, X, first_seed, keep_seeds=True)
        old = _labels_on(objects, model)
        whole = old.reduce(Contingency.of, old, merge=Contingency.merged)
        tables = []
        for number, (seed, (mask, lengths)) in enumerate(zip(seeds, samples, strict=True)):
            progress.show(f"refit {number + 1} of {n_refits}", number / n_refits)
            subset = objects.subset(mask, lengths)
            new = _labels(_fit_copy(model, subset, seed), subset).align(lengths)
            kept = replace(old.where(mask), known_lengths=lengths)
            tables.append(kept.reduce(Contingency.of, new, merge=Contingency.merged))
    return _summarize(whole, tables, getattr(_last_step(model), "n_clusters_", 0))


def _read_objects(model: Any, X: Any) -> Objects:
    """Refuse a model that is no clusterer, and input that cannot be sampled for it."""
    last = _last_step(model)
    if not (isinstance(last, BaseEstimator) and hasattr(last, "fit_predict")) or (
        get_tags(last).estimator_type in ("classifier", "outlier_detector")
    ):
        raise TypeError(f"model must be a clusterer, or a pipeline that ends in one; got {last!r}.")
    on_graph = isinstance(model, GraphClustering) and is_graph(X, model.metric)
    if on_graph or isinstance(X, NeighborGraph):
        raise ValueError(
            "X is a graph of neighbours, and a sample of its objects has other neighbours. Pass "
            "the objects themselves."
        )
    if is_lazy(X) and type(last).__module__.startswith("sklearn."):
        raise ValueError(
            f"X is lazy, but scikit-learn's {type(last).__name__} would load all of it. If it fits "
            "in memory, load it first."
        )
    # A pipeline's tags are those of its first step. HDBSCAN's do not say that it takes distances.
    first = model[0] if isinstance(model, Pipeline) else model
    given = getattr(first, "metric", None) == "precomputed" and first is last
    return Objects.of(X, pairwise=given or get_tags(model).input_tags.pairwise)


def _last_step(model: Any) -> Any:
    return _last_step(model.steps[-1][1]) if isinstance(model, Pipeline) else model


def _is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(_last_step(model))
    except NotFittedError:
        return False
    return True


def _fit_copy(model: Any, X: Any, seed: int, *, keep_seeds: bool = False) -> Any:
    """Fit a silent copy with this seed. With ``keep_seeds``, only steps that have none get it."""
    copy, changes = clone(model), {}
    for name, value in copy.get_params().items():
        own = name.rpartition("__")[2]
        if own == "random_state" and (value is None or not keep_seeds):
            changes[name] = seed
        elif own == "verbose" and value == "auto":
            changes[name] = False
    return copy.set_params(**changes).fit(X)


def _labels_on(objects: Objects, model: Any) -> Blocks:
    """``_labels`` of a model that must have been fitted on these objects, cut like them."""
    labels = _labels(model, objects.X)
    if labels.n_rows != objects.blocks.n_rows:
        raise ValueError(
            f"The model was fitted on {labels.n_rows:,} rows, but X has "
            f"{objects.blocks.n_rows:,}. Pass the X of its fit, or an unfitted model."
        )
    if hasattr(last := _last_step(model), "partition_"):
        rows_of(last.partition_).require_order_of(objects.row_index, "The model's fit")
    return labels.align(objects.blocks.lengths)


def _labels(model: Any, X: Any) -> Blocks:
    """For each object of a fit on X, a row that holds its label and whether it is sure."""
    last = _last_step(model)
    if not isinstance(last, Clusterer):
        labels = last.labels_ if hasattr(last, "labels_") else model.predict(X)
        return read_labels(labels, "The labels")[0].measured().map(_with_sure, width=2)
    # A loaded model no longer has its partition.
    rows = rows_of(last.partition_ if hasattr(last, "partition_") else model.predict_mass(X))
    sure_sets = reports.statuses(rows.focal) == reports.SURE
    return reports.verdict_blocks(rows.measured()).map(partial(_of_verdicts, sure_sets), width=2)


def _of_verdicts(sure_sets: Array, verdicts: tuple[Array, ...]) -> Array:
    labels, best_sets, *_ = verdicts
    return _with_sure(labels, sure_sets[best_sets])


def _with_sure(labels: Array, sure: Any = True) -> Array:
    """Every negative label becomes −1: HDBSCAN has several for objects of no cluster."""
    return np.column_stack([np.maximum(labels, -1), sure & (labels >= 0)]).astype(np.int64)


def _summarize(whole: Contingency, tables: list[Contingency], n_clusters: int) -> Stability:
    """``whole`` is the table of the fit with itself, and ``tables`` are those with the refits."""
    count = max(n_clusters, int(whole.old.max()))
    sure = np.sum([table.by_cluster(table.sure, count) for table in tables], axis=0)
    moved = np.sum([table.by_cluster(table.moved(), count) for table in tables], axis=0)
    with np.errstate(invalid="ignore"):  # where no object was sure
        moved_by_cluster, moved_in_all = moved / sure, moved.sum() / sure.sum()
    columns = {
        "size": whole.by_cluster(whole.size, count).astype(np.int64),
        "sure": whole.by_cluster(whole.sure, count).astype(np.int64),
        "agreement": pd.DataFrame(np.array([table.kappas(count) for table in tables])).mean(),
        "moved": moved_by_cluster,
    }
    agreement = float(np.mean([table.adjusted_rand() for table in tables]))
    return Stability(agreement, float(moved_in_all), pd.DataFrame(columns).rename_axis("cluster"))
