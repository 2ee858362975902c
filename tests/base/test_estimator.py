import numpy as np
import pytest
from sklearn.base import clone

from evdist import ECM, EKNNClassifier, EKNNClus
from evdist.metrics import credal_rand_index
from tests.fits import X, Y, answer


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (ECM(3, delta=3), "outlier_share", 0.3),
        (EKNNClassifier(gamma=1), "output", "plausibility"),
        (EKNNClassifier(gamma=1), "max_iter", 1),
        (EKNNClassifier(gamma=1), "tol", 9),
        (EKNNClus(20, n_init=1), "sample_size", 50),
    ],
)
def test_a_parameter_that_has_no_effect_draws_a_warning(model, name, value, recwarn):
    plain = clone(model).set_params(random_state=0).fit(X[:300], Y[:300])
    assert not recwarn
    with pytest.warns(UserWarning, match=f"{name}={value!r} has no effect"):
        other = clone(plain).set_params(**{name: value}).fit(X[:300], Y[:300])
    np.testing.assert_array_equal(answer(other), answer(plain))


def test_an_exact_index_takes_no_seed():
    with pytest.raises(ValueError, match="random_state is for kind='jousselme'"):
        credal_rand_index(Y, Y, random_state=1)
