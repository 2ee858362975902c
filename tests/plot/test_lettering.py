import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import make_circles, make_moons

from evdist import CredalPartition, plot


@pytest.mark.parametrize("make", [make_moons, make_circles])
def test_a_name_stands_on_its_own_curved_cluster(make):
    X, y = make(600, noise=0.02, random_state=0)
    ax = plot.partition(CredalPartition.from_labels(y), X, ax=Figure().subplots())
    assert len(ax.texts) == 2
    for text in ax.texts:
        assert np.linalg.norm(X[y == int(text.get_text())] - text.xy, axis=1).min() < 0.05
