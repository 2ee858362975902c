import numpy as np
import pytest

from evdist.blocks import spaced_rows


@pytest.mark.parametrize("n_rows", [0, 1000, 1001, 2000, 6000, 12_345, 10**6])
@pytest.mark.parametrize("period", [2, 3, 4, 6, 10])
def test_spaced_rows_take_their_share_of_groups_that_alternate(n_rows, period):
    rows = np.arange(n_rows)[spaced_rows(n_rows, 1000)]
    assert min(n_rows, 500) <= len(rows) <= 1000
    assert (np.diff(rows) > 0).all()
    assert np.bincount(rows % period) == pytest.approx(len(rows) / period, rel=0.15)
