import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_blobs

import evdist
from evdist import GraphClustering

DIGITS = load_digits().data


def statuses(partition):
    return partition.to_frame()["status"].to_numpy()


@pytest.mark.parametrize("count", [None, 6, 25])
def test_a_fit_on_another_sample_keeps_the_sure_objects(count):
    model = GraphClustering(random_state=0).fit(DIGITS)
    model = model.cut(count) if count else model
    sure, moved = statuses(model.partition_) == "sure", []
    for seed in range(1, 9):
        kept = np.random.default_rng(seed).random(len(DIGITS)) < 0.8
        new = GraphClustering(count or "auto", random_state=seed).fit(DIGITS[kept]).labels_
        source = pd.crosstab(new, model.labels_[kept]).idxmax(axis=1).loc[new].to_numpy()
        moved.append([np.mean((source != model.labels_[kept])[own[kept]]) for own in (sure, ~sure)])
    of_sure, of_others = np.mean(moved, axis=0)
    assert sure.mean() > 0.4
    assert of_sure < min(0.08, of_others / 3)


def test_arbitrary_cuts_are_unstable_and_real_clusters_are_not():
    X, y = make_blobs([4000, 300], 10, centers=[[0] * 10, [9] * 10], random_state=0)
    assert GraphClustering(random_state=0).fit(X).stability_.tolist() == [1, 1]
    model = GraphClustering(12, random_state=0).fit(X)
    pieces = np.unique(model.labels_[y == 0])
    assert model.stability_[pieces].mean() < 0.4
    assert np.mean(statuses(model.partition_)[y == 0] == "sure") < 0.2
    assert_allclose(model.partition_.summary()["stability"], model.stability_)


def test_borders_are_ambiguous_and_strays_are_outliers():
    X = make_blobs(900, centers=[[0, 0], [5, 0], [0, 9]], random_state=0)[0]
    model = GraphClustering(random_state=0).fit(X)
    line = statuses(model.predict_mass(np.linspace([0, 0], [5, 0], 101)))
    assert set(line[:30]) == set(line[-30:]) == {"sure"}
    assert "ambiguous" in line
    assert statuses(model.predict_mass([[50, 50]])).tolist() == ["outlier"]


def test_a_loaded_model_keeps_its_stability_and_suggestions(tmp_path):
    model = GraphClustering(n_refits=5, random_state=0).fit(DIGITS)
    assert set(np.round(5 * model.stability_, 9)) <= set(range(6))
    evdist.save(model, tmp_path)
    assert_array_equal(evdist.load(tmp_path).stability_, model.stability_)
    for count in model.levels_["n_clusters"][model.levels_["suggested"]]:
        assert str(count) in repr(model.partition_)
    assert np.isnan(GraphClustering(n_refits=0).fit(DIGITS).stability_).all()
