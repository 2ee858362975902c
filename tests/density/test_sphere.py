import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

import evdist
from benchmarks.harness import SHARED_DATA
from evdist import DensityClustering
from evdist.density.sphere import EARTH_RADIUS, Globe

# On the date line, on the pole, and two that are 20° of longitude but only 390 km apart.
CENTERS = np.array([[0, 180], [90, 0], [-80, 10], [-80, 30.0]])
FIXED = Globe(np.eye(3))
PLACE = np.arange(2000) % 4
PLACES = FIXED.degrees(
    FIXED.points(CENTERS)[PLACE] + np.random.default_rng(0).normal(0, 50, (2000, 3))
)


def on_sphere(X, **options):
    return DensityClustering(metric="haversine", **options).fit(X)


def test_chords_are_those_of_the_haversine_formula():
    points = Globe.suiting(PLACES, np.ones(2000)).points(PLACES[:50])
    chords = np.linalg.norm(points[:, None] - points, axis=2)
    angles = haversine_distances(np.radians(PLACES[:50]))
    assert_allclose(chords, 2 * EARTH_RADIUS * np.sin(angles / 2), atol=1e-6)


@pytest.mark.parametrize("bandwidth", [40, "auto"])
def test_the_date_line_and_the_poles_are_nothing_special(bandwidth, tmp_path):
    model = on_sphere(PLACES, bandwidth=bandwidth)
    assert model.n_clusters_ == 4
    assert adjusted_rand_score(PLACE, model.labels_) > 0.98
    assert model.bandwidth_[0] == model.bandwidth_[1]
    tops = pd.concat([model.subclusters(label)[:1] for label in model.predict(CENTERS)])
    apart = haversine_distances(np.radians(tops[["x0", "x1"]]), np.radians(CENTERS)).diagonal()
    assert apart.max() * EARTH_RADIUS < 50
    evdist.save(model, tmp_path)
    assert_array_equal(
        evdist.load(tmp_path).predict(np.column_stack([PLACES[:, 0], PLACES[:, 1] % 360])),
        model.labels_,
    )


@pytest.mark.slow
@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the real sets are absent")
def test_turning_the_cities_changes_nothing():
    cities = pd.read_parquet(SHARED_DATA / "cities.parquet").iloc[:, :2].to_numpy(float)
    turned = np.column_stack([cities[:, 0], cities[:, 1] % 360 - 180])
    one, other = on_sphere(cities), on_sphere(turned)
    assert one.n_clusters_ > 10
    assert adjusted_rand_score(one.labels_, other.labels_) > 0.99


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (PLACES[:, ::-1], {}, "has the latitude"),
        (pd.DataFrame(PLACES / 9, columns=["lon", "lat"]), {}, "latitude first"),
        (np.ones((9, 3)), {}, "two columns"),
        (PLACES, {"bandwidth": [9, 9]}, "one number"),
    ],
)
def test_errors_name_the_cause(X, options, message):
    with pytest.raises(ValueError, match=message):
        on_sphere(X, **options)


@pytest.mark.parametrize("threshold", ["auto", 0.002])
def test_a_cluster_below_the_least_size_is_background(threshold, tmp_path):
    X, y = make_blobs(
        [1000, 1000, 60],
        centers=[[0, 0], [20, 0], [0, 20]],
        cluster_std=[1, 1, 0.2],
        random_state=0,
    )
    options = {"bandwidth": 0.5, "threshold": threshold}
    assert DensityClustering(**options, min_cluster_size=60).fit(X).n_clusters_ == 3
    model = DensityClustering(**options, min_cluster_size=61).fit(X)
    assert model.n_clusters_ == model.cut(0.003).n_clusters_ == 2
    assert (model.labels_[y == 2] == -1).all()
    assert model.partition_.outliers()[y == 2].all()
    with pytest.raises(ValueError, match="leaves no cluster"):
        DensityClustering(**options, min_cluster_size=3000).fit(X)
    evdist.save(model, tmp_path)
    with pytest.raises(ValueError, match="cannot count its objects"):
        evdist.load(tmp_path).cut(0.003)
