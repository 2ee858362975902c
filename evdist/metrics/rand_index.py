"""How far two credal partitions agree on which objects belong together."""

from typing import Any

import numpy as np

from evdist.base import make_seed
from evdist.belief import CredalPartition, Masses, MassRows, pairwise, rows_of
from evdist.blocks import refuse_if_huge
from evdist.metrics.checks import is_count


def credal_rand_index(
    first: Any,
    second: Any,
    *,
    kind: str = "consistency",
    n_pairs: int | None = None,
    random_state: Any = 0,
) -> float:
    """How far two partitions of the same objects agree on which belong together, from 0 to 1.

    For two hard partitions it is the Rand index, which is not corrected for chance: among many
    clusters it is near 1 for any two partitions. To compare fits, use ``stability``.

    Parameters
    ----------
    first, second : CredalPartition, or labels of shape (n,)
        In one order of rows. Their clusters need not be the same. The label −1 marks an outlier.
    kind : {"consistency", "jousselme"}
        "consistency" is 1 minus the mean conflict between the two about a pair of objects. It is
        exact, and takes one pass; a vague partition is consistent with any other. "jousselme" is
        1 minus the mean Jousselme distance, and is 1 only for equal partitions.
    n_pairs : int, default 100,000
        The random pairs on which "jousselme" is estimated, with a standard error below
        0.5 / √n_pairs. If there are no more pairs than this, all are used.
    random_state : int, RandomState or Generator
        Draws those pairs.

    Examples
    --------
    >>> credal_rand_index([0, 0, 1, 1], ["a", "a", "a", "b"])
    0.5
    """
    if kind not in ("consistency", "jousselme"):
        raise ValueError(f"kind must be 'consistency' or 'jousselme'; got {kind!r}.")
    if n_pairs is not None and (kind != "jousselme" or not is_count(n_pairs, 1)):
        raise ValueError(
            f"n_pairs is a positive integer, for kind='jousselme'; got {n_pairs!r} with {kind!r}."
        )
    if kind == "consistency" and random_state != 0:
        raise ValueError("random_state is for kind='jousselme', since consistency is exact.")
    one, two = _rows(first), _rows(second)
    n = one.n_rows
    if n != two.n_rows or n < 2:
        raise ValueError(
            f"The partitions must be of the same objects, at least two; got {n} and {two.n_rows}."
        )
    two.require_objects_of(one, "The second partition", "the first")
    if kind == "consistency":
        one, two = (two, one) if two.lazy else (one, two)
        return min(1.0, 1 - pairwise.mean_conflict(one, two.aligned(one.sources[0], "second")))

    n_pairs = min(n_pairs or 100_000, n * (n - 1) // 2)
    refuse_if_huge(100 * n_pairs, "The pairs", "Lower n_pairs.")
    if n_pairs == n * (n - 1) // 2:
        left, right = np.triu_indices(n, 1)
    else:
        generator = np.random.default_rng(make_seed(random_state))
        left = np.sort(generator.integers(n, size=n_pairs))
        right = (left + generator.integers(1, n, size=n_pairs)) % n
    masses = (pairwise.pair_masses(rows, left, right) for rows in (one, two))
    return float(1 - pairwise.jousselme(*masses).mean())


def _rows(partition: Any) -> MassRows:
    masses = partition if isinstance(partition, Masses) else CredalPartition.from_labels(partition)
    return rows_of(masses).measured()
