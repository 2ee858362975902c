import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from evdist import CredalPartition
from tests.belief import naive
from tests.belief.naive import EMPTY, partitions
from tests.helpers import nothing_computed

SETS = [set(), {"a"}, {"b"}, {"c"}, {"a", "b"}, {"a", "c"}]
MASS = pd.DataFrame(
    [
        [0.0, 0.9, 0.0, 0.0, 0.1, 0.0],
        [0.0, 0.2, 0.1, 0.0, 0.0, 0.7],
        [0.6, 0.0, 0.4, 0.0, 0.0, 0.0],
        [0.1, 0.0, 0.1, 0.0, 0.8, 0.0],
    ],
    index=pd.Index([10, 20, 30, 40], name="trip"),
)


def small(mass=MASS):
    return CredalPartition(mass, SETS, frame=["a", "b", "c"])


@given(partitions())
def test_summaries_follow_their_definitions(case):
    partition, dicts = case
    c = len(partition.frame)
    contours = np.array([naive.contour(m, c) for m in dicts], float)
    best = [max(m, key=m.get) for m in dicts]
    empty = np.array([m.get(EMPTY, 0) for m in dicts])
    labels = np.asarray(partition.labels())
    assert_array_equal(labels, contours.round(12).argmax(axis=1))
    assert_array_equal(partition.outliers(), [not s for s in best])

    table = partition.compute().to_frame()
    assert_array_equal(table.label, labels)
    assert_allclose(table.plausibility, contours.max(axis=1))
    assert_allclose(
        table.belief, [m.get(frozenset([k]), 0) for m, k in zip(dicts, labels, strict=True)]
    )
    assert_allclose(table.empty_mass, empty)
    assert list(table.status) == [("outlier", "sure", "ambiguous")[min(len(s), 2)] for s in best]

    rough = partition.rough()
    assert_array_equal(rough.upper, [[k in s for k in range(c)] for s in best])
    assert_array_equal(rough.lower, [[s == {k} for k in range(c)] for s in best])
    surest = [[max(naive.belief(m, {k}) for k in range(c))] for m in dicts]
    assert_array_equal(partition.rough(rule="dominance").upper, contours >= surest)

    totals = contours.sum(axis=1, keepdims=True)
    shares = np.divide(contours, totals, out=np.zeros_like(contours), where=totals > 0)
    assert_allclose(partition.ambiguity(), shares.T @ shares, atol=1e-12)
    assert_allclose(partition.fuzzy(), np.where(totals > 0, shares, 1 / c))
    with_noise = np.column_stack([shares * (1 - empty[:, None]), empty])
    assert_allclose(partition.fuzzy(noise=True), with_noise, atol=1e-12)
    if c > 1:
        vague = [sum(v * np.log(len(s) or c) for s, v in m.items()) for m in dicts]
        assert partition.nonspecificity() == pytest.approx(np.mean(vague) / np.log(c))


def test_the_way_back_from_each_summary():
    partition = small()
    hard = CredalPartition.from_labels([2, -1, 0], 3)
    assert_array_equal(hard.labels()[[0, 2]], [2, 0])
    assert_array_equal(hard.outliers(), [False, True, False])
    for noise in (False, True):
        fuzzy = partition.fuzzy(noise=noise)
        assert_allclose(CredalPartition.from_fuzzy(fuzzy, noise=noise).fuzzy(noise=noise), fuzzy)
    degrees = partition.possibilistic()
    assert_allclose(CredalPartition.from_possibilistic(degrees).possibilistic(), degrees)
    assert_array_equal(CredalPartition.from_rough(partition.rough()).rough(), partition.rough())


def test_summary_counts_and_names_the_confusions():
    summary = small().summary()
    assert list(summary.index) == ["a", "b", "c"]
    assert summary.iloc[:, :4].to_numpy().tolist() == [[2, 1, 1, 0], [2, 0, 1, 1], [0, 0, 0, 0]]
    assert summary.confused_with.fillna("").tolist() == ["c", "a", ""]


@pytest.mark.parametrize("lazy", [False, True])
def test_the_most_doubtful_objects_keep_their_index(lazy):
    partition = small(dd.from_pandas(MASS, npartitions=3) if lazy else MASS)
    assert partition.most_ambiguous(2).score.to_dict() == {40: 0.8, 20: 0.7}
    assert list(partition.most_outlying().index) == [30, 40, 10, 20]
    assert list(partition[partition.outliers()].compute().to_frame().index) == [30]


def test_a_lazy_frame_keeps_partitions_and_index(tmp_path):
    rows = dd.from_pandas(MASS, npartitions=3)
    with nothing_computed():
        table = small(rows).to_frame()
    assert table.divisions == rows.divisions
    pd.testing.assert_frame_equal(table.compute(), small().to_frame())
    assert list(table.compute().clusters) == ["{a}", "{a, c}", "{}", "{a, b}"]
    table.to_parquet(tmp_path)
    assert_array_equal(pd.read_parquet(tmp_path).status, small().to_frame().status)


def test_informative_pairs_are_mutual():
    sets = [{0, 1}, {1, 2}, {3}]
    partition = CredalPartition(np.eye(3)[[0, 0, 1, 2]], sets, frame=4)
    assert partition.informative_pairs(1).tolist() == [[0, 1]]
    assert partition.informative_pairs(3).tolist() == [[0, 1], [1, 2]]


def test_the_reference_summaries(shared):
    for fit in shared("reference/ecm.json"):
        partition = CredalPartition(fit["mass"], fit["focal_sets"])
        assert partition.nonspecificity() == pytest.approx(fit["nonspecificity"], abs=1e-6)
        assert_allclose(partition.plausibility(), fit["plausibility"], atol=1e-6)
        assert_allclose(partition.pignistic(), fit["pignistic_normalised"], atol=1e-6)
        assert_array_equal(partition.rough(rule="dominance").upper, fit["nondominated"])
        assert_array_equal(np.flatnonzero(partition.outliers()), fit["outliers"])


def test_confused_with_keeps_its_type_when_nothing_is_confused():
    assert CredalPartition.from_labels([0, 1]).summary()["confused_with"].dtype == "Int64"


@pytest.mark.parametrize("lazy", [False, True])
def test_parquet_holds_the_frame_in_its_order_and_replaces_nothing(lazy, tmp_path):
    mass = pd.concat([MASS] * 6, ignore_index=True).rename_axis("trip").set_axis(range(6), axis=1)
    partition, path = small(dd.from_pandas(mass, 12) if lazy else mass), tmp_path / "verdicts"
    partition.to_parquet(path)
    with pytest.raises(FileExistsError, match="verdicts exists already"):
        small().to_parquet(path)
    pd.testing.assert_frame_equal(pd.read_parquet(path), small(mass).to_frame())
