import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from evdist import near_duplicates
from evdist.curation import duplicates, mark_duplicates, overlap, pairs, sweep
from tests.helpers import chunkings


def naive(X, within, metric="euclidean"):
    distances = cdist(X, X, metric.replace("manhattan", "cityblock"))
    kept, found = [], np.arange(len(X))
    for row, own in enumerate(distances):
        if (first := int((X[: row + 1] == X[row]).all(axis=1).argmax())) < row:
            found[row] = found[first]
        elif kept and own[kept].min() <= within:
            found[row] = kept[own[kept].argmin()]
        else:
            kept.append(row)
    return found


def corpus(n_columns, n_rows=2400, seed=0):
    """Rows around 40 topics, with near copies, copies of copies, repeats and one large group."""
    draws = np.random.default_rng(seed)
    X = draws.normal(size=(40, n_columns))[draws.integers(40, size=n_rows)] * 5
    X += draws.normal(size=X.shape)
    for row in range(n_rows // 2, n_rows):
        source = 0 if row % 4 == 0 else draws.integers(row)
        X[row] = X[source] + draws.normal(size=n_columns) * draws.choice([0, 0.02, 0.08, 0.11])
    return draws.permutation(X)


@pytest.fixture
def in_cells(monkeypatch):
    """Make a few thousand rows take the path of millions. Gives the pairs that were listed."""
    listed = []

    def list_pairs(*given):
        listed.append(pairs.list_pairs(*given))
        return listed[-1]

    monkeypatch.setattr(duplicates, "list_pairs", list_pairs)
    monkeypatch.setattr(duplicates, "FEW_ROWS", 100)
    monkeypatch.setattr(duplicates, "shard_rows", lambda _: 400)
    monkeypatch.setattr(overlap, "COPY_PAIRS", 0)
    monkeypatch.setattr(pairs, "FIRST_PIECE", 16)
    monkeypatch.setattr(sweep, "RUN_ROWS", 16)
    return listed


@settings(max_examples=15)
@given(st.integers(0, 99), st.sampled_from([0, 1, 2**0.5, 3**0.5, 4]), chunkings(60))
def test_ties_and_the_boundary_on_whole_numbers(seed, within, chunks):
    X = np.random.default_rng(seed).integers(5, size=(60, 3))
    expected = naive(X, within)
    np.testing.assert_array_equal(near_duplicates(X, within=within), expected)
    lazy = near_duplicates(da.from_array(X, (chunks, 2)), within=within)
    assert lazy.chunks == (chunks,)
    np.testing.assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize(
    ("n_columns", "metric", "within", "dtype"),
    [
        (48, "euclidean", 0.7, "float32"),
        (48, "cosine", 2e-4, "float32"),
        (48, "manhattan", 4, "float64"),
        (3, "euclidean", 0.2, "float64"),
    ],
)
def test_cells_and_the_exact_search_agree_with_the_rule(in_cells, n_columns, metric, within, dtype):
    X = corpus(n_columns).astype(dtype)
    expected, options = naive(X, within, metric), {"within": within, "metric": metric}
    np.testing.assert_array_equal(near_duplicates(X, recall=1, **options), expected)
    assert not in_cells
    found = near_duplicates(X, **options)
    assert in_cells
    assert np.mean(found == expected) > 0.995
    assert (found[found] == found).all()
    assert (found <= np.arange(len(X))).all()
    lazy = near_duplicates(da.from_array(X, ((7, 0, 1500, 893), -1)), **options)
    np.testing.assert_array_equal(lazy.compute(), found)


@pytest.mark.parametrize("recall", [0.9, 0.99])
def test_the_recall_holds_for_pairs_at_the_full_distance(in_cells, recall):
    draws = np.random.default_rng(0)
    X, steps = draws.normal(size=(2, 4000, 12))
    X = np.vstack([X, X + 0.4999 * steps / np.linalg.norm(steps, axis=1, keepdims=True)])
    found = near_duplicates(X, within=0.5, recall=recall)
    assert in_cells
    assert np.mean(found[4000:] == np.arange(4000)) >= recall
    assert np.linalg.norm(X - X[found], axis=1).max() <= 0.5


@pytest.mark.parametrize("step", [1, 50])
def test_a_chain_through_all_blocks_is_cut_in_row_order(in_cells, step):
    rows = np.arange(12_000 if step > 1 else 2000)
    found = near_duplicates(rows[:, None], within=step + 0.5)
    assert in_cells
    np.testing.assert_array_equal(found, rows - rows % (step + 1))


@pytest.mark.parametrize("large_cell", [8, 10**6])
def test_a_large_group_lists_no_more_than_a_few_entries_a_row(in_cells, monkeypatch, large_cell):
    monkeypatch.setattr(pairs, "LARGE_CELL", large_cell)
    draws = np.random.default_rng(0)
    X = draws.normal(size=(12_000, 48)).astype(np.float32)
    X[2000:] = X[1999] + 1e-3 * X[2000:]
    found = near_duplicates(X, within=0.1)
    np.testing.assert_array_equal(found, np.arange(len(X)).clip(max=1999))
    assert len(in_cells[0].field(0).compute()) < 3 * len(X)


def test_on_a_cluster(in_cells, client):
    X = corpus(48, 1200).astype(np.float32)
    found = near_duplicates(da.from_array(X, (250, -1)), within=0.7)
    assert in_cells
    assert isinstance(found, da.Array)
    np.testing.assert_array_equal(found.compute(), near_duplicates(X, within=0.7))


def test_containers_give_the_same_numbers_and_keep_their_index(tmp_path):
    X = corpus(40, 60).astype(np.float32)
    expected = pd.Series(naive(X, 0.7), pd.Index(np.arange(60)[::-1] * 3, name="id"), name="kept")
    table = pd.DataFrame({"vector": list(X), "part": np.arange(60) // 20}, expected.index)
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=20)
    lazy = dd.read_parquet(tmp_path / "rows.parquet", split_row_groups=True)
    for given_ in (table["vector"], pd.DataFrame(X, expected.index), lazy["vector"]):
        [found] = dask.compute(near_duplicates(given_, within=0.7))
        pd.testing.assert_series_equal(found, expected)
    filtered = lazy[lazy["part"] > 0]
    found = near_duplicates(filtered["vector"], within=0.7).compute()
    pd.testing.assert_index_equal(found.index, expected.index[20:])
    np.testing.assert_array_equal(found, naive(X[20:], 0.7))
    for given_ in (X.tolist(), pl.DataFrame(X), scipy.sparse.csr_array(X)):
        np.testing.assert_array_equal(near_duplicates(given_, within=0.7), expected)
    cube = near_duplicates(xr.DataArray(X.reshape(6, 10, 40), dims=["y", "x", "band"]), within=0.7)
    assert cube.dims == ("y", "x")
    np.testing.assert_array_equal(cube.values.ravel(), expected)


def test_a_table_is_marked_by_position_though_its_index_repeats(tmp_path):
    X = corpus(40, 60).astype(np.float32)
    expected, table = naive(X, 0.7), pd.DataFrame({"vector": list(X), "id": np.arange(60)})
    for part in range(6):
        table[10 * part : 10 * part + 10].to_parquet(tmp_path / f"{part}.parquet", index=False)
    for given_ in (table, dd.read_parquet(tmp_path)):
        marked = mark_duplicates(given_[["id"]], near_duplicates(given_["vector"], within=0.7))
        kept, left = dask.compute(marked["kept"], marked[~marked["duplicate"]]["id"])
        np.testing.assert_array_equal(kept, expected)
        np.testing.assert_array_equal(left, np.unique(expected))
    assert mark_duplicates(pl.DataFrame({"id": X[:, 0]}), expected)["kept"].to_list() == [*expected]
    with pytest.raises(ValueError, match="59"):
        mark_duplicates(table, expected[1:])


def test_a_search_that_must_be_quadratic_says_so(in_cells, monkeypatch):
    monkeypatch.setattr(duplicates, "SLOW_PAIRS", 10**5)
    X = np.random.default_rng(0).normal(size=(1000, 48))
    with pytest.warns(UserWarning, match="may be slow"):
        found = near_duplicates(X, within=6.5)
    np.testing.assert_array_equal(found, naive(X, 6.5))


def test_no_rows_one_row_and_extreme_sizes():
    for none in (np.empty((0, 3)), da.empty((0, 3)), pd.DataFrame({"x": np.empty(0)})):
        assert len(np.asarray(near_duplicates(none, within=1))) == 0
    assert near_duplicates([[1, 2]], within=1).tolist() == [0]
    assert near_duplicates([[1, 2], [2, 4], [2, 1]], within=0, metric="cosine").tolist() == [
        0,
        0,
        2,
    ]
    X = np.float32([[0], [1], [3]])
    assert near_duplicates(X, within=1e300).tolist() == [0, 0, 0]
    for unit in (1e-30, 1e30):
        assert near_duplicates(X * np.float32(unit), within=1.5 * unit).tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1.0]], {"within": -0.1}, "not negative; got -0.1"),
        ([[1.0]], {"within": np.nan}, "within must be"),
        ([[1.0]], {"within": "0.1"}, "within must be"),
        ([[1.0]], {"metric": "jaccard"}, "metric must be"),
        ([[1.0]], {"recall": 0}, "recall must be"),
        ([[1.0], [np.nan]], {}, "NaN"),
        ([[1.0], [np.inf]], {"within": 0}, "infinity"),
        ([1.0, 2.0], {}, "two dimensions"),
        (pd.DataFrame({"word": ["a", "b"]}), {}, "word"),
        (scipy.sparse.csr_array((10**6, 10**5)), {}, "TruncatedSVD"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        near_duplicates(X, **{"within": 0.1} | options)


@pytest.mark.parametrize("within", [0, 1e-3, 2, 100])
@pytest.mark.parametrize("lazy", [False, True])
def test_under_the_cosine_a_row_of_zeros_is_near_only_its_like(within, lazy, in_cells):
    X = corpus(8)
    zeros = np.arange(len(X)) % 50 == 0
    X[zeros], X[50] = 0, -0.0
    others, expected = np.flatnonzero(~zeros), np.zeros(len(X), int)
    expected[others] = others[naive(X[others], within, "cosine")]
    found = near_duplicates(da.from_array(X, 700) if lazy else X, within=within, metric="cosine")
    found = np.asarray(found)
    assert np.array_equal(found == 0, zeros)
    assert np.mean(found == expected) > 0.99
    assert in_cells or within != 1e-3
