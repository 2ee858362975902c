"""``describe``: the passes over a table and its partition, and the tables made of their sums."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.belief import CredalPartition, MassBlock, reports, rows_of
from evdist.belief.naming import given_names
from evdist.blocks import add, for_many_passes, join
from evdist.compiled.jit import Array
from evdist.description.keywords import find_keywords, no_keywords
from evdist.description.names import name_clusters
from evdist.description.result import Description
from evdist.description.survey import survey_table
from evdist.description.traits import Column, strongest_traits

# Enough to show what a cluster's rows share, and few enough to print for each.
TYPICAL_ROWS = 3


def describe(
    partition: Any, X: Any, *, feature_names: Sequence[Any] | None = None, text: Any = None
) -> Description:
    """Say what each cluster is: a name, its size and doubt, what sets it apart, and typical rows.

    Numbers, dates and categories give traits, and free text gives keywords. Identifiers, vectors,
    holes and wild values do not count. Lazy input is read twice, and twice more if it has text.

    Parameters
    ----------
    partition : CredalPartition
    X : dataframe or array of shape (n, d), series, or list of texts
        A row for each object, in their order, or a cube on their dimensions. Any columns will do:
        pass the table as it was before scaling or encoding, with columns that were not clustered.
    feature_names : sequence of d names, optional
        Without them, 50 or more numeric columns whose names differ only in a number are taken for
        a vector, and not described.
    text : column name or list of them, optional
        The columns to take keywords from; ``[]`` for none. By default those whose values mostly
        have spaces and seldom repeat.

    Examples
    --------
    >>> import pandas as pd
    >>> pets = pd.DataFrame({"kg": [3, 5, 28, 32], "pet": ["cat", "cat", "dog", "dog"]})
    >>> describe(CredalPartition.from_labels([0, 0, 1, 1]), pets)
    Cluster 0 "pet cat, low kg": 2 objects (50%); 100% sure, 0% ambiguous, 0% outliers
      pet is cat in 100% (overall 50%)
      kg averages 4 (overall 17)
      typical rows:
           kg  pet
        0  3   cat
        1  5   cat
    ...
    """
    if not isinstance(partition, CredalPartition):
        raise TypeError(
            f"describe takes a CredalPartition, such as model.partition_; got "
            f"{type(partition).__name__}."
        )
    rows = rows_of(partition)
    frames, columns, texts, vectors = survey_table(X, rows, feature_names, text)
    rows = rows.aligned(frames, "The partition")
    standings = rows.map(partial(_standings, reports.Ranking.of(rows.focal)), width=4)
    standings = for_many_passes(standings) if texts else standings

    sum_block = partial(_sum_block, len(rows.frame), columns)
    counts, sums, (labels, _, typical) = frames.reduce(sum_block, standings, merge=_merge_sums)
    summary = reports.tabulated(rows, *counts)
    shares = summary[["sure", "ambiguous", "outliers"]].div(summary["size"], axis=0)
    traits, sizes = strongest_traits(columns, sums), counts[0][:, : reports.OUTLIER].sum(axis=1)
    sizes[-1] += counts[0][:, reports.OUTLIER].sum()
    if texts:
        keywords = find_keywords(frames, texts, standings.map(_outliers_apart), sizes)
    else:
        keywords = no_keywords(typical.index[:0], len(sizes))

    clusters = np.fromiter([*rows.frame, -1], object)
    terms, examples, shown = keywords.terms, keywords.texts, keywords.preferred(traits)
    names = given_names(rows) or name_clusters(rows.frame, columns, traits, shown)
    return Description(
        summary.assign(**shares).rename(columns={"outliers": "outlier"}),
        traits.set_axis(_cluster_index(clusters[traits.index])),
        _by_cluster_and_row(typical, clusters[labels]),
        pd.Series(names, _cluster_index(clusters[:-1]), name="name"),
        terms.drop(columns="cluster").set_axis(_cluster_index(clusters[terms["cluster"]])),
        _by_cluster_and_row(examples["text"], clusters[examples["cluster"]]),
        tuple(texts),
        tuple(vectors),
    )


def _cluster_index(clusters: Array) -> pd.Index:
    return pd.Index(clusters.tolist(), name="cluster", tupleize_cols=False)


def _by_cluster_and_row(rows: Any, clusters: Array) -> Any:
    levels = [rows.index.get_level_values(level) for level in range(rows.index.nlevels)]
    names = ["cluster", *rows.index.names]
    return rows.set_axis(pd.MultiIndex.from_arrays([clusters, *levels], names=names))


def _standings(ranking: reports.Ranking, block: MassBlock) -> tuple[Array, ...]:
    """Each object's label, status and runner-up, and its belief in the label."""
    return *ranking.standings(block), reports.verdicts(ranking.best, block).belief


def _outliers_apart(standings: tuple[Array, ...]) -> tuple[Array, Array]:
    """Labels and beliefs. Outliers get the label −1, so that they give no cluster its keywords."""
    labels, status, _, belief = standings
    return np.where(status == reports.OUTLIER, -1, labels), belief


def _sum_block(
    count: int, columns: Sequence[Column], frame: pd.DataFrame, standings: tuple[Array, ...]
) -> Any:
    labels, rows = standings[0] % (count + 1), np.arange(len(frame))
    members = scipy.sparse.csr_array((np.ones(len(rows)), (labels, rows)), (count + 1, len(rows)))
    sums = tuple(own.sums(members, frame[own.name]) for own in columns)
    typical = _most_typical(standings[0], standings[3], frame)
    return reports.counted(count, *standings[:3]), sums, typical


def _merge_sums(parts: Sequence[Any]) -> Any:
    counts, sums, typical = zip(*parts, strict=True)
    return add(counts), add(sums), _most_typical(*join(typical))


def _most_typical(labels: Array, belief: Array, frame: pd.DataFrame) -> tuple[Any, ...]:
    rows = reports.highest_by_label(belief, labels, TYPICAL_ROWS)
    rows = rows[labels[rows] >= 0]
    return labels[rows], belief[rows], frame.iloc[rows]
