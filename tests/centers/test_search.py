"""Every search for the nearest centres, against scipy's distances."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from evdist.blocks.sparse import SparseRows
from evdist.centers import CodedSearch, Scaling, gaps_of
from evdist.centers.coded import QUICK
from evdist.centers.search import PlainSearch
from evdist.centers.sparse import SparseSearch
from evdist.centers.tiles import TileSearch

# Ways in which data strains a code: each gives rows from normal ones.
SHAPES = {
    "normal": lambda z: z,
    "binary": lambda z: (z > 0.5) * 1.0,
    "one wide column": lambda z: z * np.append(300, np.ones(z.shape[1] - 1)),
    "two far groups": lambda z: z + 500 * np.sign(z[:, :1]),
    "heavy tails": lambda z: z**5,
    "mostly zeros": lambda z: z * (z > 2),
}


@st.composite
def cases(draw, most=300):
    rng, shape = (
        np.random.default_rng(draw(st.integers(0, 99))),
        draw(st.sampled_from(list(SHAPES))),
    )
    n, c = draw(st.integers(1, 200)), draw(st.integers(2, most))
    rows = SHAPES[shape](rng.normal(size=(n + c, draw(st.sampled_from([1, 3, 17, 64, 130])))))
    return rows[:n], rows[n:], draw(st.sampled_from([np.float32, np.float64]))


@given(cases(), st.integers(1, 40))
def test_codes_lose_no_centre(case, count):
    X, centers, dtype = case
    X, centers, count = X.astype(dtype), centers.astype(dtype), min(count, len(centers))
    ids, squares = CodedSearch(centers, dtype=dtype).nearest(X, count)
    true, tolerance = cdist(X, centers, "sqeuclidean"), 100 * np.finfo(dtype).eps
    assert_allclose(squares, np.sort(true)[:, :count], tolerance, 1e-30)
    assert_allclose(squares, np.take_along_axis(true, ids, 1), tolerance, 1e-30)
    assert all(len(set(own)) == count for own in ids.tolist())


@given(cases(20), st.sampled_from([PlainSearch, TileSearch, CodedSearch, SparseSearch]))
def test_every_search_gives_the_sums_of_the_cells(case, kind):
    rows, centers, _ = case
    scaling = Scaling(np.full(rows.shape[1], 0.0 if kind is SparseSearch else 7.0), 4.0)
    X, weights = scaling.origin + scaling.scale * rows, np.linspace(0, 2, len(rows))
    X = SparseRows.of(scipy.sparse.csr_array(X), float) if kind is SparseSearch else X
    true = cdist(rows, centers, "sqeuclidean")
    ceiling = 1.01 * np.median(true.min(axis=1)) + 0.3
    search = kind(centers, scaling, np.float64, ceiling)
    nearest, slack = search.nearest(X, 2), 1e-13 * np.square(centers).sum(axis=1).max() + 1e-12
    assert_allclose(nearest.squares, np.sort(true)[:, :2], 1e-9, slack)
    members = np.eye(len(centers))[nearest.first].T * weights * (true.min(axis=1) <= ceiling)
    criterion, totals, moments = search.sums(X, weights)
    assert criterion == pytest.approx(weights @ np.minimum(true.min(axis=1), ceiling), 1e-6, 1e-6)
    assert_allclose(totals, members.sum(axis=1), atol=1e-9)
    assert_allclose(moments, members @ rows, atol=1e-7)


def test_equal_centres_come_in_the_order_of_their_numbers():
    centers = np.tile(np.eye(3), (100, 1))
    assert_array_equal(CodedSearch(centers).nearest(np.eye(3), 70).ids[1], 1 + 3 * np.arange(70))


def test_probing_finds_nearly_all_and_answers_a_row_alone_alike():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 6)) @ rng.normal(size=(6, 40))
    X, centers = rows[:500], rows[500:]
    search = CodedSearch(centers, probes=QUICK)
    found = search.nearest(X, 3)
    assert search._groups is not None
    assert np.mean(found.first == cdist(X, centers).argmin(axis=1)) > 0.97
    assert_array_equal([search.nearest(X[[k]], 3).ids[0] for k in range(20)], found.ids[:20])
    # The probed groups hold fewer than this, so every centre is visited.
    assert_array_equal(search.nearest(X[:9], 600).ids, cdist(X[:9], centers).argsort()[:, :600])


@pytest.mark.parametrize("count", [5, 400])
def test_gaps(count):
    centers = np.random.default_rng(0).normal(size=(count, 9))
    centers[1] = centers[0]
    gaps, true = gaps_of(centers), cdist(centers, centers, "sqeuclidean")
    assert_allclose(gaps.between(np.arange(4), np.arange(1, 5)), true.diagonal(1)[:4])
    np.fill_diagonal(true, np.inf)
    assert_array_equal(gaps.nearest.ids[:, :4], true.argsort(kind="stable")[:, :4])
