from functools import partial

import numpy as np
import scipy.optimize
from numpy.testing import assert_allclose

from evdist.base.context import iterate
from evdist.optimize import lbfgs


def test_search_finds_the_bottom_of_rosenbrocks_valley():
    def valley(point):
        return scipy.optimize.rosen(point), scipy.optimize.rosen_der(point)

    start = lbfgs.begin(valley, np.full(6, -0.5))
    outcome = iterate(partial(lbfgs.step, valley), start, max_iter=200, tol=0)
    assert outcome.converged
    assert_allclose(outcome.state.point, 1, atol=1e-8)
