import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from evdist.blocks.core import Blocks, join
from evdist.blocks.sampling import draw_sample, uniforms, weighted_quantile
from tests.helpers import chunkings

ROWS = np.arange(60.0).reshape(30, 2)


def lazy(lengths):
    return Blocks.from_dask(da.from_array(ROWS, chunks=(lengths, 1)))


@given(chunkings(30), chunkings(30))
def test_align_keeps_the_rows(before, after):
    blocks = lazy(before).align(after).gather()
    assert tuple(map(len, blocks)) == after
    assert_array_equal(np.concatenate(blocks), ROWS)


@given(chunkings(30), st.lists(st.integers(0, 29)), st.slices(30))
def test_take_is_numpy_indexing(lengths, positions, window):
    positions = np.array(positions, int)
    assert_array_equal(lazy(lengths).take(positions).compute(), ROWS[positions])
    assert_array_equal(lazy(lengths).take(range(30)[window]).compute(), ROWS[window])


@given(chunkings(30))
def test_reduce_merges_in_order(lengths):
    assert lazy(lengths).reduce(np.sum) == ROWS.sum()
    assert_array_equal(lazy(lengths).reduce(np.copy, merge=join), ROWS)


def test_reduce_along_a_deep_tree():
    unfused = Blocks.from_ranges(np.arange, [1] * 300, width=2**30, lazy=True)
    assert_array_equal(unfused.reduce(np.copy, merge=join), np.arange(300))


def test_rows_in_memory_are_sent_to_the_cluster_once(client):
    uploaded = Blocks.from_memory(ROWS, [10, 20]).upload()
    assert uploaded.reduce(np.sum) == ROWS.sum()
    assert set(uploaded.graph) <= set(client.who_has())
    assert_array_equal(uploaded.result(float, (2,)), ROWS)


def test_persisted_blocks_are_held_by_workers(client):
    kept = lazy((10, 20)).map(np.negative).persist()
    assert_array_equal(kept.result(float, (2,)).compute(), -ROWS)
    assert set(kept.graph) <= set(client.who_has())


@given(chunkings(30))
def test_a_sample_ignores_chunking(lengths):
    whole = draw_sample(Blocks.from_memory(ROWS), None, 10, seed=1)
    cut = draw_sample(lazy(lengths), None, 10, seed=1)
    assert_array_equal(cut.positions, whole.positions)
    assert_array_equal(cut.values, ROWS[whole.positions])


def test_sample_weights_estimate_the_total():
    weights = np.random.default_rng(0).pareto(1.5, 100_000) * (np.arange(100_000) % 2)
    rows = Blocks.from_memory(weights)
    sample = draw_sample(rows, rows, 5000, seed=0)
    assert sample.weights.sum() == pytest.approx(weights.sum(), rel=0.03)
    assert (sample.values > 0).all()


def test_draws_are_uniform_and_follow_the_row_number():
    draws = uniforms(7, 0, 100_000)
    assert np.abs(np.sort(draws) - np.linspace(0, 1, len(draws))).max() < 0.006
    assert_array_equal(uniforms(7, 500, 10), draws[500:510])
    assert abs(np.corrcoef(draws, uniforms(8, 0, 100_000))[0, 1]) < 0.02


@given(st.lists(st.integers(1, 4), min_size=1), st.sampled_from([0.1, 0.5, 0.99]))
def test_weighted_quantile_is_that_of_repeated_values(counts, share):
    values = np.random.default_rng(0).random(len(counts))
    expected = np.quantile(np.repeat(values, counts), share, method="inverted_cdf")
    assert weighted_quantile(values, np.array(counts, float), share) == expected


def test_rows_in_another_order_are_joined_without_their_blocks():
    source = Blocks.from_dask(da.arange(100, chunks=10))
    graph, [key] = source.take(np.array([95, 5, 50])).as_graph("taken")
    assert sorted(map(list, dask.get(graph, list(graph[key].dependencies)))) == [[5], [50], [95]]


def test_blocks_are_pinned_once():
    once = Blocks.from_dask(da.from_array(ROWS, (7, 2))).map(np.negative).pinned("first")
    twice = once.pinned("second")
    assert twice.graph.keys() == once.graph.keys()
    assert_array_equal(twice.compute(), -ROWS)
