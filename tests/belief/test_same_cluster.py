import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evdist import CredalPartition, EvidentialMixture
from tests.belief.naive import partitions


@given(partitions(), st.data())
def test_it_is_the_double_sum_over_focal_sets(drawn, data):
    partition, dicts = drawn
    row = st.integers(0, len(dicts) - 1)
    pairs = data.draw(st.lists(st.tuples(row, row), max_size=6))
    expected = np.zeros((len(pairs), 2))
    for at, (i, j) in enumerate(pairs):
        for a, x in dicts[i].items():
            for b, y in dicts[j].items():
                expected[at] += x * y * np.array([len(a) == 1 and a == b, bool(a & b)])
    np.testing.assert_allclose(partition.same_cluster(pairs), expected, atol=1e-12)


def test_pairs_are_row_numbers_in_any_order_among_thousands_of_clusters():
    labels = pd.Series(np.arange(10_000) % 5000, index=np.arange(10_000)[::-1] + 7)
    found = CredalPartition.from_labels(labels).same_cluster([[1, 5001], [5001, 1], [2, 3], [3, 2]])
    assert found.tolist() == [[1, 1], [1, 1], [0, 0], [0, 0]]


def test_without_replicates_it_agrees_with_the_mixture():
    X = np.random.default_rng(0).normal(size=(200, 2)) + [[0, 0], [3, 0]] * 100
    model = EvidentialMixture(2, n_bootstrap=0, random_state=0).fit(X)
    found = model.partition_.same_cluster(np.arange(200).reshape(2, -1).T)
    np.testing.assert_allclose(found, model.same_cluster(X[:100], X[100:]), atol=1e-6)


@pytest.mark.parametrize(
    ("pairs", "message"), [([[0, 2]], "out of range"), ([0, 1], "shape"), ([[0, 0.5]], "whole")]
)
def test_bad_pairs_are_named(pairs, message):
    with pytest.raises(ValueError, match=message):
        CredalPartition.from_labels([0, 1]).same_cluster(pairs)
