import pickle
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.datasets import make_circles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import adjusted_rand_score

import evdist
from evdist import ECM, FCM, HintMetric, TableEncoder, make_pipeline
from evdist.preprocessing.directions import weighted_directions
from evdist.records import declared
from tests.helpers import holds_on_most_seeds, nothing_computed


def hidden_clusters(seed=0, n_rows=900):
    """Three clusters, under noise that is ten times as wide in other directions."""
    generator, classes = np.random.default_rng(seed), np.arange(n_rows) % 3
    rows = generator.normal(size=(n_rows, 5)) * [1, 1, 10, 10, 10] + 8 * np.eye(3, 5, -1)[classes]
    return rows @ np.linalg.qr(generator.normal(size=(5, 5)))[0], classes


X, CLASSES = hidden_clusters()
FIRST = np.arange(300).reshape(-1, 6)[:, :3].ravel()
HINTS = {"must_link": np.column_stack([FIRST, FIRST + 3]), "cannot_link": [[0, 1], [4, 8]]}


def pipeline(*before, **options):
    return make_pipeline(*before, HintMetric(**options), ECM(3, random_state=0))


@pytest.mark.filterwarnings("ignore:Found no structure")
def test_it_finds_clusters_that_the_distances_hide_even_among_new_objects():
    def holds(seed):
        rows, classes = hidden_clusters(seed)
        plain, model = ECM(3, random_state=0).fit(rows[:600]), pipeline().fit(rows[:600], **HINTS)
        before, after = (
            adjusted_rand_score(classes[600:], own.predict(rows[600:])) for own in (plain, model)
        )
        return before < 0.1 and after > 0.98

    assert holds_on_most_seeds(holds)


def test_with_many_hints_it_spans_fishers_discriminants():
    rows, classes = hidden_clusters(n_rows=6000)
    must = np.column_stack([np.arange(5997), np.arange(3, 6000)])
    found = HintMetric(2).fit_transform(rows, must_link=must)
    expected = LinearDiscriminantAnalysis().fit_transform(rows, classes)
    assert np.corrcoef(pdist(found[:300]), pdist(expected[:300]))[0, 1] > 0.99


def test_the_directions_solve_their_equation():
    together, total = X[3:] - X[:-3], np.cov(X.T)
    found, within = weighted_directions(together, total, 0), together.T @ together / 2 / 897
    ratios = np.sort(np.linalg.eigvals(np.linalg.solve(within, total)).real)[::-1]
    ratios = ratios[ratios > 1]
    assert_allclose(found @ within @ found.T, np.diag(1 - 1 / ratios), atol=1e-9)
    assert_allclose(found @ total @ found.T, np.diag(ratios - 1), atol=1e-9)


@pytest.mark.parametrize("kind", ["none", "cannot", "one", "random", "copies"])
def test_hints_that_show_nothing_leave_the_distances_as_they_are(kind):
    def holds(seed):
        pairs = np.random.default_rng(seed).integers(900, size=(100, 2))
        hints = {
            "cannot": {"cannot_link": [[0, 1]]},
            "one": {"must_link": [[0, 3]]},
            "random": {"must_link": pairs},
            "copies": {"must_link": [[0, 900], [1, 901]]},
        }
        with warnings.catch_warnings(record=True, action="always") as said:
            found = HintMetric().fit_transform(np.vstack([X, X[:2]]), **hints.get(kind, {}))
        warned = any("has learnt nothing" in str(own.message) for own in said)
        return warned and np.allclose(pdist(found[:50]), pdist(X[:50]))

    assert holds_on_most_seeds(holds)


@pytest.mark.filterwarnings("ignore:HintMetric has learnt nothing")
def test_hints_that_imply_each_other_do_not_pass_for_held_out_ones():
    generator, classes = np.random.default_rng(0), np.arange(600) % 2
    rows = generator.normal(size=(600, 60)) + classes[:, None]
    must = [(i, j) for i in range(24) for j in range(i) if classes[i] == classes[j]]
    assert HintMetric().fit(rows, must_link=must).shrinkage_ >= 0.5


@pytest.mark.parametrize("count", [1, 5])
def test_it_gives_the_columns_that_are_asked_for(count):
    model = HintMetric(count).fit(X.astype(np.float32), **HINTS)
    found = model.transform(X.astype(np.float32))
    assert (found.shape, found.dtype) == ((900, count), np.float32)
    assert_allclose(found, (X - model.mean_) @ model.components_.T, atol=1e-4)
    assert len(model.get_feature_names_out()) == count
    assert set(vars(model)) <= {*model.get_params(), *declared(HintMetric).values()}


def test_chunks_and_workers_change_nothing(scheduler_address, monkeypatch):
    monkeypatch.setattr("evdist.preprocessing.hint_metric.SAMPLE_ROWS", 400)
    expected, lazy = HintMetric().fit_transform(X, **HINTS), da.from_array(X, ((1, 500, 399), 2))
    with Client(scheduler_address):
        model = HintMetric().fit(lazy, **HINTS)
        with nothing_computed():
            found = model.transform(lazy)
        assert_allclose(found.compute(), expected, atol=1e-9)


def test_a_pipeline_stays_lazy_keeps_the_index_and_is_saved(tmp_path):
    table = pd.DataFrame(X, 2 * np.arange(900), list("abcde"))
    lazy, expected = dd.from_pandas(table, 4), pipeline().fit(table, **HINTS).partition_.to_frame()
    model = pipeline().fit(lazy, **HINTS)
    evdist.save(model, tmp_path)
    assert expected.index.equals(table.index)
    for own in (model, evdist.load(tmp_path), pickle.loads(pickle.dumps(model))):
        found = own.predict_mass(lazy).to_frame()
        assert dask.is_dask_collection(found)
        pd.testing.assert_frame_equal(found.compute(), expected)
    assert_allclose(model[:-1].transform(lazy).compute(), model[0].transform(table))
    with pytest.raises(ValueError, match="column"):
        model.predict(table[list("bacde")])


def test_hints_go_to_every_step_that_takes_them_unless_they_name_one():
    hints = HINTS | {"cannot_link": [[600, 603]]}
    assert np.ptp(pipeline().fit(X, **hints).labels_[[600, 603]]) > 0
    addressed = {f"hintmetric__{key}": own for key, own in hints.items()}
    assert np.ptp(pipeline().fit(X, **addressed).labels_[[600, 603]]) == 0
    fuzzy = make_pipeline(HintMetric(), FCM(3, random_state=0)).fit(X, **hints)
    assert adjusted_rand_score(CLASSES, fuzzy.labels_) > 0.98


def test_a_pipeline_does_not_advise_to_scale_the_learnt_columns():
    rows = np.random.default_rng(0).normal(size=(900, 4)) * [1, 50, 50, 50]
    rows[:, 0] += 30 * CLASSES
    with warnings.catch_warnings(action="error"):
        assert adjusted_rand_score(CLASSES, pipeline().fit_predict(rows, **HINTS)) == 1


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("encoded", [False, True])
def test_an_empty_row_gets_no_cluster(lazy, encoded):
    table = pd.DataFrame(X, columns=list("abcde"))
    table = table.copy()
    table.iloc[800], table.iloc[801, 0] = np.nan, np.nan
    model = pipeline(TableEncoder()) if encoded else pipeline(missing="ignore")
    given = dd.from_pandas(table, 3) if lazy else table
    for labels in (model.fit(given, **HINTS).labels_, model.predict(given)):
        assert np.flatnonzero(np.asarray(labels) < 0).tolist() == [800]
        assert adjusted_rand_score(CLASSES[:800], np.asarray(labels)[:800]) > 0.98
    if not encoded:
        assert np.flatnonzero(np.isnan(model[0].transform(table)).any(axis=1)).tolist() == [800]


def test_a_code_for_missing_is_left_out_of_both_steps():
    rows = X.copy()
    rows[800:, 0] = -9999
    with pytest.warns(UserWarning, match="Many rows hold -9999"):
        labels = pipeline().fit_predict(rows, **HINTS)
    assert adjusted_rand_score(np.where(rows[:, 0] < -999, -1, CLASSES), labels) > 0.98


def test_a_far_row_is_an_outlier():
    model = pipeline().fit(X, **HINTS)
    assert model.predict_mass(X[:20] + 1000 * np.eye(5)[np.arange(20) % 5]).outliers().all()


@pytest.mark.parametrize("lazy", [False, True])
def test_hints_number_the_pixels_of_a_cube(lazy):
    cube = xr.DataArray(X.reshape(30, 30, 5).copy(), dims=["y", "x", "band"])
    cube[-1, -1] = np.nan
    steps = HintMetric(feature_dim="band"), ECM(3, feature_dim="band", random_state=0)
    labels = make_pipeline(*steps).fit(cube.chunk(y=7) if lazy else cube, **HINTS).labels_
    assert labels.dims == ("y", "x")
    assert labels.to_numpy()[-1, -1] == -1
    assert adjusted_rand_score(CLASSES[:-1], labels.to_numpy().ravel()[:-1]) > 0.98


def test_bad_input_is_refused_and_changes_nothing():
    model = HintMetric(2).fit(X, **HINTS)
    before = model.transform(X)
    with pytest.raises(ValueError, match="more than X's 1 feature"):
        model.fit(X[:, :1], **HINTS)
    with pytest.raises(ValueError, match="out of range"):
        model.fit(X, must_link=[[0, 900]])
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.where(np.eye(900, 5), np.nan, X), **HINTS)
    with pytest.raises(ValueError, match="Learning the metric would take"):
        model.fit(np.ones((3, 10**5)), must_link=[[0, 1]])
    assert_array_equal(model.transform(X), before)


def test_after_a_kernel_it_parts_two_rings():
    rows, classes = make_circles(600, noise=0.05, factor=0.4, random_state=0)
    must = np.vstack([np.flatnonzero(classes == k)[:200].reshape(-1, 2) for k in (0, 1)])
    steps = Nystroem(gamma=2, n_components=30, random_state=0), HintMetric(), FCM(2, random_state=0)
    assert (
        adjusted_rand_score(classes, make_pipeline(*steps).fit_predict(rows, must_link=must)) == 1
    )


@pytest.mark.parametrize("row", [0, 800], ids=["hinted", "free"])
@pytest.mark.parametrize(("value", "dtype"), [(1e9, "f8"), (-3.4e38, "f4")])
def test_a_wild_value_leaves_the_other_rows_their_clusters(row, value, dtype):
    rows = X.astype(dtype) / 100
    rows[row, 2] = value
    assert adjusted_rand_score(CLASSES, pipeline().fit(rows, **HINTS).labels_) > 0.95


@pytest.mark.filterwarnings("ignore:Found no structure", "ignore:HintMetric has learnt nothing")
def test_a_column_too_wide_to_learn_beside_is_named():
    wide = np.column_stack([X, np.random.default_rng(0).normal(0, 1e6, len(X))])
    filters = list(warnings.filters)
    with pytest.warns(UserWarning, match="dominated by column 5"):
        pipeline().fit(wide, **HINTS)
    pipeline().fit(X, **HINTS)
    assert warnings.filters == filters
