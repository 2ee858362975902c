import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evdist import CredalPartition
from evdist.belief.samples import KINDS
from tests.helpers import chunkings

SETS = [set(), {0}, {1}, {2}, {0, 1}, {1, 2}]
MASS = np.random.default_rng(0).dirichlet([0.4, 3, 0.8, 0.3, 1, 0.6], 300)
PARTITION = CredalPartition(MASS, SETS, frame=3)


@given(st.integers(1, 320), st.sampled_from(KINDS), chunkings(300))
def test_clusters_give_equal_shares_of_their_candidates_for_any_chunks(n, by, chunks):
    table, rows = PARTITION.to_frame(), PARTITION.sample(n, by=by, random_state=n)
    wanted = table[table.status == "ambiguous" if by == "ambiguous" else table.status != "outlier"]
    assert len(rows) == min(n, len(wanted))
    assert rows.is_unique
    assert rows.is_monotonic_increasing
    assert rows.isin(wanted.index).all()
    sizes, taken = (np.bincount(own.label, minlength=3) for own in (wanted, table.loc[rows]))
    assert (taken[taken < sizes] >= taken.max() - 1).all()
    lazy = CredalPartition(da.from_array(MASS, (chunks, -1)), SETS, frame=3)
    assert lazy.sample(n, by=by, random_state=n).tolist() == rows.tolist()


def test_typical_objects_are_the_sure_ones_of_most_belief():
    sure = PARTITION.to_frame().query("status == 'sure'")
    best = sure.sort_values("belief").groupby("label").tail(4)
    assert PARTITION.sample(12, by="typical").tolist() == sorted(best.index)


def test_every_object_of_a_cluster_has_the_same_chance():
    partition = CredalPartition.from_labels([0] * 8 + [1] * 2 + [-1])
    drawn = np.concatenate([partition.sample(3, random_state=seed) for seed in range(150)])
    expected = [1.5 / 8] * 8 + [1.5 / 2] * 2 + [0]
    assert np.bincount(drawn, minlength=11) / 150 == pytest.approx(expected, abs=0.1)


def test_thousands_of_clusters_in_a_filtered_frame_are_read_twice():
    labels = pd.Series(np.arange(20_000) % 5000, [f"row {k:05}" for k in range(20_000)], name="y")
    reads = []

    def read(part):
        reads.append(len(part))
        return part

    lazy = dd.from_pandas(labels, npartitions=4).map_partitions(read, meta=labels[:0])
    partition = CredalPartition.from_labels(lazy[lazy >= 1000], frame=range(5000))
    reads.clear()
    rows = partition.sample(3000, random_state=0)
    assert len(reads) <= 2 * 4
    assert labels[rows].nunique() == 3000
    assert labels[rows].max() > 4900
    here = CredalPartition.from_labels(labels[labels >= 1000], frame=range(5000))
    assert here.sample(3000, random_state=0).tolist() == rows.tolist()


def test_a_partition_without_candidates_gives_an_empty_sample():
    assert len(CredalPartition.from_labels([0, 1]).sample(5, by="ambiguous")) == 0
    assert len(PARTITION[:0].sample(5, random_state=np.random.RandomState(0))) == 0


@pytest.mark.parametrize(
    ("n", "by", "message"),
    [(0, "balanced", "positive integer"), (0.5, "typical", "0.5"), (1, "rare", "by must be")],
)
def test_bad_arguments_are_named(n, by, message):
    with pytest.raises(ValueError, match=message):
        PARTITION.sample(n, by=by)
