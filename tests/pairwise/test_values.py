import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from evdist.blocks.sparse import SparseRows
from evdist.pairwise.values import checked, require_distances, unit_rows

X = np.random.default_rng(0).normal(size=(50, 6))


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_unit_rows_are_those_of_scikit_learn_at_any_scale(scale):
    assert_allclose(unit_rows(X * scale), normalize(X))


@pytest.mark.parametrize("sparse", [False, True])
def test_a_row_of_zeros_has_no_direction(sparse):
    rows = np.vstack([X, np.zeros(6)])
    block = SparseRows(scipy.sparse.csr_array(rows)) if sparse else rows
    with pytest.raises(ValueError, match="row of zeros"):
        unit_rows(block)
    kept = unit_rows(block, keep_zeros=True)
    assert_allclose(kept.matrix.toarray() if sparse else kept, normalize(rows))


def test_only_rounding_may_make_a_dissimilarity_negative():
    distances = cdist(X, X)
    assert_array_equal(checked(distances - 1e-7 * np.eye(50), "in X"), distances)
    with pytest.raises(ValueError, match="cannot be negative"):
        checked(distances - 0.1 * np.eye(50), "in X")


def test_similarities_are_told_from_distances():
    distances = cdist(X, X, "cosine")
    require_distances(distances.diagonal(), distances)
    with pytest.raises(ValueError, match="must hold distances"):
        require_distances(1 - distances.diagonal(), 1 - distances)
