"""What a default fit promises: the clusters of k-means, and statuses that follow the data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from evdist import ECM, FCM
from tests.cmeans.naive import X, fitted, naive_masses, quietly


@quietly
@pytest.mark.parametrize("d", [3, 10, 100, 300])
def test_coin_flips_are_ambiguous_in_any_dimension(d):
    data, truth = np.random.default_rng(0).normal(size=(3000, d)), np.arange(3000) // 1000
    data[:1000, 0] += 3
    data[1000:2000, 1] += 30
    model, peer = ECM(3, random_state=0).fit(data), KMeans(3, n_init=3, random_state=0).fit(data)
    status = model.partition_.to_frame()["status"]
    assert (status[(truth != 1) & (abs(data[:, 0] - 1.5) < 0.2)] == "ambiguous").mean() > 0.8
    assert (status[truth == 1] == "sure").mean() > 0.99
    ours, theirs = (adjusted_rand_score(truth, fit.labels_) for fit in (model, peer))
    assert ours > theirs - 0.02


@pytest.mark.parametrize("seed", range(3))
def test_clusters_of_unequal_sizes_are_found_and_numbered_by_size(seed):
    sizes = [1500, 1000, 800, 400, 150, 60, 30, 20]
    data, truth = make_blobs(sizes, n_features=30, center_box=(-3, 3), random_state=0)
    assert_array_equal(ECM(8, random_state=seed).fit_predict(data), truth)


def test_the_prototypes_are_the_means_of_their_objects_without_the_outliers(each_path):
    data = np.vstack([X, [[500, 0, 0]]])
    model = ECM(4, random_state=0).fit(data)
    nearest = cdist(X, model.cluster_centers_).argmin(axis=1)
    assert_allclose(model.cluster_centers_, pd.DataFrame(X).groupby(nearest).mean(), atol=1e-9)
    mass, costs = naive_masses(data, *fitted(model))
    assert_allclose(model.partition_.mass, mass, atol=1e-9)
    assert model.criterion_ == pytest.approx((mass**model.beta_ * costs).sum())


def test_a_given_beta_makes_alpha_1():
    assert ECM(4, beta=2).fit(X).alpha_ == 1
    assert ECM(4, alpha=2).fit(X).alpha_ == 2


def test_the_outliers_follow_the_data():
    clean = make_blobs(4700, 6, centers=5, random_state=0)[0]
    noise = np.random.default_rng(0).uniform(clean.min(axis=0), clean.max(axis=0), (300, 6))
    assert ECM(5, random_state=0).fit(clean).partition_.outliers().mean() < 0.005
    outliers = ECM(5, random_state=0).fit(np.vstack([clean, noise])).partition_.outliers()
    assert outliers[4700:].mean() > 0.8
    assert outliers[:4700].mean() < 0.005


@pytest.mark.parametrize("options", [{}, {"beta": 2}])
@pytest.mark.parametrize("share", [0, 0.01, 0.2])
def test_a_given_share_of_outliers_is_kept(share, options):
    data = make_blobs(5000, 4, centers=3, random_state=0)[0]
    model = ECM(3, outlier_share=share, random_state=0, **options).fit(data)
    assert model.partition_.outliers().mean() == pytest.approx(share, abs=0.003)


def test_most_ambiguous_lists_objects_between_clusters_and_no_outlier():
    data = make_blobs(900, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)[0]
    data = np.vstack([data, [[10, 0], [0, 10], [60, 60], [-50, 0]]])
    partition = ECM(3, delta=15, random_state=0).fit(data).partition_
    listed = partition.most_ambiguous(5)
    assert set(listed.index[:2]) == {900, 901}
    assert list(listed["status"]) == ["ambiguous"] * 2 + ["sure"] * (len(listed) - 2)


@quietly
def test_sure_objects_of_the_real_sets_are_right_more_often(shared):
    stored, rows = shared("data/labelled.npz"), []
    for name in ("wine", "digits", "segment", "satimage", "penbased"):
        data, truth = stored[f"{name}.X"], stored[f"{name}.labels"]
        c = len(set(truth))
        table = ECM(c, random_state=0).fit(data).partition_.to_frame()
        wrong = pd.crosstab(table["label"], truth).idxmax(axis=1)[table["label"]].values != truth
        sure, ambiguous = (table["status"] == status for status in ("sure", "ambiguous"))
        peer = KMeans(c, random_state=0).fit_predict(data)
        lead = adjusted_rand_score(truth, table["label"]) - adjusted_rand_score(truth, peer)
        rows.append((lead, sure.mean(), wrong[sure].mean(), wrong[ambiguous].mean()))
    lead, sure, sure_wrong, ambiguous_wrong = np.mean(rows, axis=0)
    assert lead > -0.02
    assert 0.55 < sure < 0.85
    assert ambiguous_wrong > 2 * sure_wrong


@quietly
def test_defaults_on_unscaled_flights(shared):
    flights = shared("data/flights.parquet").drop(columns="carrier")
    model = ECM(random_state=0).fit(flights)
    assert 0 < model.partition_.outliers().mean() < 0.1
    for factor in (1e-4, 1e4):
        assert_array_equal(ECM(random_state=0).fit(flights * factor).labels_, model.labels_)


def test_defaults_in_fifty_dimensions(shared):
    images = shared("data/fashion_pca50.parquet")
    model = ECM(10, random_state=0).fit(images.drop(columns="label"))
    gaps = pdist(model.cluster_centers_)
    assert gaps.min() > 0.3 * gaps.mean()
    assert adjusted_rand_score(images["label"], model.labels_) >= 0.34


@pytest.mark.parametrize("method", [ECM, FCM])
def test_an_automatic_beta_keeps_the_prototypes_apart(method):
    data, truth = make_blobs(1000, 60, centers=5, cluster_std=14, random_state=0)
    with pytest.warns(ConvergenceWarning, match="have merged .* beta below 2"):
        method(5, beta=2, random_state=0).fit(data)
    assert adjusted_rand_score(truth, method(5, random_state=0).fit(data).labels_) > 0.85


def test_a_small_wide_cluster_is_no_noise():
    spreads = {"cluster_std": [1, 1, 3], "center_box": (-20, 20)}
    data, _ = make_blobs([2000, 2000, 400], 10, random_state=0, **spreads)
    assert ECM(3, random_state=0).fit(data).partition_.outliers().mean() < 0.005


def test_the_delta_of_a_stream_follows_its_objects():
    model, centers = ECM(3, outlier_share=0.05, random_state=0), 20 * np.eye(3, 2)
    for turn, spread in enumerate([1] * 2 + [2] * 40):
        model.partial_fit(
            make_blobs(10_000, centers=centers, cluster_std=spread, random_state=turn)[0]
        )
    assert model.partition_.outliers().mean() == pytest.approx(0.05, abs=0.015)


def test_an_outlier_share_beside_a_delta_draws_a_warning():
    with pytest.warns(UserWarning, match=r"outlier_share=0.01 has no effect"):
        ECM(3, delta=3, outlier_share=0.01).fit(make_blobs(random_state=0)[0])
