"""The kernels against the numpy equations."""

import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evdist.belief.focal_sets import fitted_sets
from evdist.belief.measures import BestElement
from evdist.centers import Scaling
from evdist.cmeans.evaluation import ByProducts, Compiled, Plain
from evdist.cmeans.model import Model
from evdist.cmeans.reading import Reading


@st.composite
def cases(draw):
    """A model, its units, and objects at an offset, of any width."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    n, c = draw(st.integers(1, 2500)), draw(st.integers(2, 21))
    d = draw(st.sampled_from([1, 2, 7, 23, 24, 33, 130]))
    focal = fitted_sets(draw(st.sampled_from(["simple", "pairs"] + ["full"] * (c < 6))), c)
    alpha = draw(st.sampled_from([0.03, 1.0]))
    beta = draw(st.sampled_from([2, 1.5, 1 + 1 / 15, 1 + 1 / 37, 1 + 1 / 300, 1.7]))
    scaling = Scaling(np.full(d, 1000.0), 4.0)
    X = scaling.origin + scaling.scale * rng.normal(size=(n, d)) / d**0.5
    model = Model(rng.normal(size=(c, d)) / d**0.5, focal, alpha, beta, 1.3)
    return model, scaling, X, rng.random(n)


@given(cases(), st.booleans(), st.sampled_from([np.float32, np.float64]))
def test_sums(case, kmeans, dtype):
    model, scaling, X, weights = case
    model, X = model.hard() if kmeans else model, X.astype(dtype)
    found, expected = (
        Reading(small, scaling, dtype).sums(model)(X, weights) for small in (False, True)
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, 0, len(X) * (1e-10 if dtype is np.float64 else 1e-3))


@given(cases(), st.sampled_from([Compiled, ByProducts]))
def test_answers_for_each_object(case, kind):
    model, scaling, X, _ = case
    compiled, plain = kind(model, scaling), Plain(model, scaling)
    assert_allclose(compiled(X).mass, plain(X).mass, atol=1e-6)
    assert_array_equal(compiled.labels(X), BestElement(model.focal)(compiled(X))[0])
    # Rounding decides between two clusters whose plausibilities agree to its last digits.
    runner_up, top = np.sort(plain(X).mass @ model.focal.matrix())[:, -2:].T
    clear = top - runner_up > 1e-14 * top
    assert_array_equal(compiled.labels(X)[clear], plain.labels(X)[clear])
    for name in ("squares", "least_costs", "criterion_terms"):
        assert_allclose(getattr(compiled, name)(X), getattr(plain, name)(X), 1e-8, 1e-11)
    found, expected = (
        Reading(small, scaling).search(model).nearest(X, 2) for small in (False, True)
    )
    assert_allclose(found, expected, atol=1e-11)


def test_small_input_compiles_nothing():
    program = """
import numba, evdist
from sklearn.datasets import load_iris
numba.core.dispatcher.Dispatcher.compile = None
X = load_iris().data
for model in evdist.ECM(3), evdist.FCM(3):
    model.fit(X).partition_.summary(), model.partition_.to_frame(), model.predict_proba(X)
    print(len(set(model.predict(X))))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["3"] * 2
