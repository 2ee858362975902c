import numpy as np
from numpy.testing import assert_allclose
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer

from evdist.optimize.adam import Adam


def test_it_takes_the_steps_of_scikit_learn():
    start, *gradients = np.random.default_rng(0).normal(size=(30, 5))
    search, theirs = Adam.at(start), [start.copy()]
    optimizer = AdamOptimizer(theirs, 0.05)
    for gradient in gradients:
        search = search.step(gradient, 0.05)
        optimizer.update_params(theirs, [gradient])
    assert_allclose(search.point, theirs[0])
