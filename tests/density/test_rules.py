import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

import evdist
from evdist import DensityClustering
from evdist.density import ClusterRules
from evdist.density.estimator import density_of
from evdist.intake import read_table
from tests.helpers import nothing_computed


@pytest.fixture
def cases(blobs):
    """A tenth of the first two blobs have outcomes, and a fifth of those disagree."""
    X, truth = blobs
    rows = np.arange(len(X))
    outcomes = np.where((truth == 0) ^ (rows % 50 == 0), "wait", "act").astype(object)
    outcomes[(rows % 10 > 0) | (truth == 2)] = None
    return pd.DataFrame(X, rows + 5, ["a", "b"]), pd.Series(outcomes, rows + 5)


def test_scikit_learns_checks():
    expected = {
        "check_classifiers_train": "classes that overlap are one cluster, with one decision",
        "check_supervised_y_2d": "a frame of one column is taken without a warning",
    }
    results = check_estimator(
        ClusterRules(), expected_failed_checks=expected, on_fail=None, on_skip=None
    )
    errors = [result["exception"] for result in results if result["status"] == "failed"]
    assert [e for e in errors if "dimensions, but X has" not in f"{e} {e.__cause__}"] == []


def test_rules_equal_a_groupby(cases):
    X, y = cases
    model = ClusterRules().fit(X, y)
    labels, rules = model.clusterer_.labels_, model.rules_
    inside = labels >= 0
    columns, outcomes = X[inside].groupby(labels[inside]), y[inside].groupby(labels[inside])
    assert rules["decision"][:2].tolist() == ["wait", "act"]
    assert pd.isna(rules["decision"][2])
    np.testing.assert_array_equal(rules["size"], outcomes.size())
    np.testing.assert_array_equal(rules["support"], outcomes.count())
    purity = outcomes.apply(lambda own: own.value_counts(normalize=True).max())
    np.testing.assert_allclose(rules["purity"], purity)
    np.testing.assert_array_equal(rules[["a_min", "b_min"]], columns.min())
    np.testing.assert_array_equal(rules[["a_max", "b_max"]], columns.max())
    assert rules["rule"][0].startswith(f"if {rules['a_min'][0]:.3g} ≤ a ≤ ")
    assert rules["rule"][2].endswith("then unknown")


def test_new_situations(cases):
    model = ClusterRules().fit(*cases)
    new = pd.DataFrame([[5, 1], [7.5, 1], [1, 12], [99, 0]], list("wxyz"), ["a", "b"])
    found = model.decide(new)
    assert found["cluster"].to_dict() == {"w": 1, "x": 1, "y": 2, "z": -1}
    assert found["decision"].cat.add_categories("").fillna("").tolist() == ["act", "act", "", ""]
    clusterer = model.clusterer_
    levels = density_of(clusterer).locate(read_table(new)).compute()[:, 0]
    degrees = np.minimum(levels / clusterer.threshold_[found["cluster"]], 1)
    np.testing.assert_allclose(found["degree"], degrees)
    assert 0 < found["degree"]["x"] < 1
    assert model.predict(new).tolist() == ["act", "act", "wait", "wait"]


@pytest.mark.parametrize("lazy", [False, True])
def test_the_score_counts_known_outcomes(cases, lazy):
    X, y = cases
    model, known, weights = ClusterRules().fit(X, y), y.notna(), np.arange(1800.0)
    right = (model.predict(X) == y)[known]
    given = (dd.from_pandas(X, 3), dd.from_pandas(y, 4)) if lazy else cases
    assert model.score(*given) == pytest.approx(right.mean())
    assert model.score(*given, weights) == pytest.approx(np.average(right, weights=weights[known]))
    assert model.feature_names_in_.tolist() == ["a", "b"]


def test_a_fitted_clusterer_is_used_as_it_is(cases):
    X, y = cases
    clusterer = DensityClustering(bandwidth=0.6, threshold=0.002).fit(X)
    known = y.notna()
    rules = ClusterRules(clusterer).fit(X[known], (y[known] == "act").astype(int)).rules_
    assert len(rules) == clusterer.n_clusters_ == 2
    assert rules["size"].tolist() == rules["support"].tolist()


def test_on_a_cluster_and_saved(cases, client, tmp_path):
    X, y = cases
    expected, lazy = ClusterRules().fit(X, y), dd.from_pandas(X, 3)
    model = ClusterRules().fit(lazy, dd.from_pandas(y, 4))
    pd.testing.assert_frame_equal(model.rules_, expected.rules_)
    evdist.save(model, tmp_path / "rules")
    for own in (model, evdist.load(tmp_path / "rules")):
        with nothing_computed():
            decisions = own.decide(lazy)
        pd.testing.assert_frame_equal(decisions.compute(), expected.decide(X))


@pytest.mark.parametrize(
    ("y", "message"),
    [([None] * 1800, "is missing"), (np.linspace(0, 1, 1800), "continuous"), ([1], "1 rows")],
)
def test_bad_outcomes(blobs, y, message):
    with pytest.raises(ValueError, match=message):
        ClusterRules().fit(blobs[0], y)


@pytest.mark.parametrize("lazy", [False, True])
def test_outcomes_that_are_mostly_minus_one_draw_a_warning(blobs, lazy):
    X, truth = blobs
    table = pd.DataFrame(X).assign(y=np.where(np.arange(len(X)) % 10, -1, truth))
    table = dd.from_pandas(table, npartitions=3) if lazy else table
    with pytest.warns(UserWarning, match="Most of y is -1, .* mark them with None or NaN"):
        ClusterRules().fit(table[[0, 1]], table["y"])
