import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from evdist.compiled.packs import exp2, lanes, load, log2, store


@numba.njit
def logarithms_and_back(values):
    logarithms, back = np.empty_like(values), np.empty_like(values)
    for at in range(0, len(values), lanes(values)):
        store(logarithms, at, log2(load(values, at)))
        store(back, at, exp2(load(logarithms, at)))
    return logarithms, back


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 120), (np.float64, 1000)])
def test_log2_and_exp2_are_right_to_a_few_roundings(dtype, reach):
    exponents = np.random.default_rng(0).uniform(-1, 1, 4096) ** 3 * reach
    values, eps = (2**exponents).astype(dtype), np.finfo(dtype).eps
    logarithms, back = logarithms_and_back(values)
    assert_allclose(logarithms, np.log2(values), rtol=8 * eps, atol=8 * eps)
    assert_allclose(back, np.exp2(logarithms), rtol=8 * eps)
