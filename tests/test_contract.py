"""What the template gives every estimator. A new one needs only its line in tests/fits.py."""

import copy
import pickle
from contextlib import ExitStack

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

import evdist
from evdist.base.context import FitContext, iterate
from evdist.base.parameters import POSITIVE, parameter
from evdist.intake import read_table
from evdist.records import declared
from evdist.storage.checkpoints import Checkpoint
from tests import fits
from tests.fits import CASES, X, Y, answer, fit
from tests.helpers import chunkings, nothing_computed
from tests.tables import SHUFFLES, TABLE, fit_columns

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)
ON_ROWS, ITERATIVE = (["Toy", *names] for names in (fits.ON_ROWS, fits.ITERATIVE))
RANDOM_START = {
    "check_sample_weight_equivalence_on_dense_data": "A start is drawn among rows, as in KMeans."
}
UNLABELLED = {"check_classifiers_classes": "It takes −1 for a class."}
NO_CLASSIFIER = dict.fromkeys(
    ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
    "They take whatever has predict_proba for a classifier.",
)


def new_objects(name):
    return {key: value for key, value in CASES[name][2].items() if key in ("X", "partners")}


def test_the_toy_is_short():
    assert fits.TOY_LINES < 40


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "failures"),
    [
        (evdist.ECM(3, n_init=2), RANDOM_START | NO_CLASSIFIER),
        (evdist.FCM(3, n_init=2), RANDOM_START | NO_CLASSIFIER),
        (evdist.EVCLUS(3, n_init=2), {}),
        (evdist.EVCLUS(3, n_init=1, hidden_layers=(8,)), {}),
        (evdist.HintMetric(), {}),
        (evdist.EKNNClus(n_init=2), {}),
        (evdist.EvidentialMixture(3, n_bootstrap=5), RANDOM_START),
        (evdist.GraphClustering(), {}),
        (evdist.NeighborMap(), {}),
        (evdist.GraphClassifier(), UNLABELLED),
        (evdist.EKNNClassifier(3), {}),  # some checks have only ten objects
        (
            evdist.EKNNClassifier(3, metric="precomputed"),
            {"check_estimators_nan_inf": "Its matrix is not square, which is refused first."},
        ),
        pytest.param(evdist.ENNClassifier(n_init=1), RANDOM_START, marks=pytest.mark.slow),
        pytest.param(
            evdist.ENNClassifier(network="rbf", n_init=1), RANDOM_START, marks=pytest.mark.slow
        ),
        (evdist.LinearEvidence(LogisticRegression()), {}),
    ],
    ids=lambda value: "" if isinstance(value, dict) else repr(value),
)
def test_scikit_learns_checks(model, failures):
    results = check_estimator(model, expected_failed_checks=failures, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def masses_of(model, values):
    return model.partition_ if hasattr(model, "partition_") else model.predict_mass(values)


def pieces(lengths):
    return dd.from_map(lambda rows: TABLE.iloc[rows], np.split(TABLE.key, np.cumsum(lengths)[:-1]))


@pytest.mark.parametrize("name", ON_ROWS)
def test_any_container_chunking_and_scheduler(name, scheduler_address):
    containers = [
        "pandas",
        "polars",
        "pyarrow",
        "xarray",
        "zarr",
        "dask array",
        "dask frame",
        *SHUFFLES,
    ]
    schedulers = st.sampled_from(["sync", "threads", "cluster"])

    @settings(max_examples=7)
    @given(st.sampled_from(containers), chunkings(len(X)), st.sampled_from([1, 2]), schedulers)
    def check(container, lengths, width, scheduler):
        with ExitStack() as stack:
            on_cluster = scheduler == "cluster"
            stack.enter_context(
                Client(scheduler_address) if on_cluster else dask.config.set(scheduler=scheduler)
            )
            table = pieces(lengths) if container == "dask frame" else TABLE
            table = SHUFFLES[container]().persist() if container in SHUFFLES else table
            values = {
                "zarr": zarr.array(X, chunks=(max(lengths), width)),
                "polars": pl.from_pandas(TABLE[["a", "b"]]),
                "pyarrow": pa.Table.from_pandas(TABLE[["a", "b"]]),
                "xarray": xr.DataArray(da.from_array(X.T, (width, lengths)), dims=["band", "site"]),
                "dask array": da.from_array(X, (lengths, width)),
            }.get(container, table[["a", "b"]])
            found = np.asarray(masses_of(fit_columns(name, table, values), values).plausibility())
            keys = read_table(table[["key"]]).values.compute()[:, 0]
        plain = TABLE.iloc[keys.astype(int)]
        rows = plain[["a", "b"]].to_numpy()
        expected = masses_of(fit_columns(name, plain, rows), rows).plausibility()
        assert_allclose(found, expected, atol=1e-6)

    check()


@pytest.mark.parametrize("name", ON_ROWS)
def test_lazy_input_gives_lazy_results_with_its_index(name):
    table = TABLE.assign(a=TABLE.a.round().astype("Int64")).set_axis(2 * TABLE.key.rename("id"))
    lazy = dd.from_pandas(table, npartitions=6).query("id < 500 or id >= 1500")
    values, plain = lazy[["a", "b"]], lazy.compute()
    model, expected = fit_columns(name, lazy, values), fit_columns(name, plain, plain[["a", "b"]])
    chunked = da.from_array(X, (700, 2))
    with nothing_computed():
        masses, predicted = masses_of(model, values), model.predict(values)
        others = [model.predict(chunked), model.predict_mass(chunked).mass]
        others += [model.predict_proba(chunked)] if hasattr(model, "predict_proba") else []
    assert_array_equal(predicted.compute(), expected.predict(plain[["a", "b"]]))
    for other, method in zip(others, ("predict", "predict_mass", "predict_proba"), strict=False):
        assert other.chunks[0] == (700, 700, 100)
        found = getattr(model, method)(X)
        assert_allclose(other.compute(), getattr(found, "mass", found))
    if hasattr(model, "labels_"):
        with nothing_computed():
            verdicts = masses.to_frame()
        assert verdicts.npartitions == 6
        pd.testing.assert_frame_equal(verdicts.compute(), expected.partition_.to_frame())
        assert verdicts.compute().index.equals(plain.index)
        for labels in (model.labels_, masses.labels()):
            assert_array_equal(labels.compute(), expected.labels_)


@pytest.mark.parametrize("name", CASES)
def test_on_a_cluster_and_afterwards(name, scheduler_address, tmp_path):
    expected = fit(name)
    with Client(scheduler_address):
        assert_allclose(answer(fit(name)), answer(expected), atol=1e-6)
        model = fit(name, lazy=True)
        assert_allclose(answer(model), answer(expected), atol=1e-6)
        mass, pickled = model.predict_mass(**new_objects(name)).mass, pickle.dumps(model)
        evdist.save(model, tmp_path)
    assert b"distributed" not in pickled
    for restored in (pickle.loads(pickled), evdist.load(tmp_path)):
        assert_array_equal(restored.predict_mass(**new_objects(name)).mass, mass)


@pytest.mark.parametrize("name", CASES)
def test_the_progress_bar(name, capsys):
    fit(name)
    assert capsys.readouterr().err == ""
    model = fit(name, model=fits.estimator(name, verbose=True))
    assert f"{type(model).__name__}: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("name", ITERATIVE)
def test_an_interrupted_fit_goes_on_where_it_stopped(name, steps, tmp_path):
    whole, total = steps.of(lambda: fit(name, checkpoint=tmp_path / "whole"))
    assert_array_equal(answer(whole), answer(fit(name)))
    assert total >= 4
    # The second and third attempts find the same objects in other containers and chunks.
    steps.of(lambda: fit(name, checkpoint=tmp_path / "cut"), stop=1)
    steps.of(lambda: fit(name, lazy=True, checkpoint=tmp_path / "cut"), stop=total - 3)
    resumed, rest = steps.of(lambda: fit(name, checkpoint=tmp_path / "cut"))
    assert rest == 2
    assert_allclose(answer(resumed), answer(whole), atol=1e-6)
    assert_allclose(resumed.convergence_, whole.convergence_, rtol=1e-3)
    assert resumed.n_iter_ == len(resumed.convergence_)


@pytest.mark.parametrize("name", fits.ITERATIVE)
def test_a_fit_that_ran_out_of_steps_goes_on_with_more(name, steps, tmp_path):
    def run(folder, **limits):
        model = fits.estimator(name, **limits)
        return steps.of(lambda: fit(name, model=model, checkpoint=tmp_path / folder))

    short, n_first = run("twice", max_iter=2)
    (longer, n_second), (whole, n_whole) = run("twice", max_iter=12), run("once", max_iter=12)
    assert short.n_iter_ == 2 < longer.n_iter_
    assert n_second < n_whole <= n_first + n_second
    # ECM's and FCM's starts on the sample stay as they were.
    assert_allclose(answer(longer), answer(whole), atol=0.01 if name[1:] == "CM" else 1e-6)
    with pytest.raises(ValueError, match="was made with max_iter=12"):
        run("once", max_iter=2)
    if hasattr(whole, "tol"):
        loose, _ = run("tol", max_iter=12, tol=0.3)
        assert run("tol", max_iter=12, tol=1e-9)[0].n_iter_ > loose.n_iter_
        with pytest.raises(ValueError, match=r"was made with tol=0\.3"):
            run("tol", max_iter=12, tol=0.5)


def test_a_density_goes_on_from_each_stage(tmp_path, monkeypatch):
    expected = fit("DensityClustering")
    for stage in ("smoothing.measure", "lookup.locate"):
        with monkeypatch.context() as patch:
            patch.setattr(f"evdist.density.{stage}", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                fit("DensityClustering", lazy=True, checkpoint=tmp_path)
        monkeypatch.delattr("evdist.density.search.search_bandwidth", raising=False)
    monkeypatch.delattr("evdist.density.smoothing.measure")
    for lazy in (False, True):
        model = fit("DensityClustering", lazy, checkpoint=tmp_path)
        assert isinstance(model.density_, da.Array) == lazy
        assert_allclose(answer(model), answer(expected), atol=1e-6)
        assert_allclose(model.density_, expected.density_, rtol=1e-6)
        pd.testing.assert_frame_equal(model.search_, expected.search_)
    with pytest.raises(ValueError, match="from other data"):
        fit("DensityClustering", X=X + 1, checkpoint=tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_a_saved_or_pickled_model_is_the_same(name, tmp_path):
    model = fit(name, lazy=True)
    model.note_ = model.labels = model.table = model.scale = model.format = "a user's own"
    evdist.save(model, tmp_path)
    expected = model.predict_mass(**new_objects(name)).mass
    for other in (evdist.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert other.get_params() == model.get_params()
        assert {other.note_, other.labels, other.table, other.scale, other.format} == {model.note_}
        assert_array_equal(other.predict_mass(**new_objects(name)).mass, expected)
        assert not hasattr(other, "labels_")
        for key, value in vars(model).items():
            if key.endswith("_") and isinstance(value, np.ndarray | float | int):
                np.testing.assert_equal(getattr(other, key), value)


@pytest.mark.parametrize("name", CASES)
def test_all_state_is_declared(name):
    model = fit(name, **{"X": TABLE[["a", "b"]]} if name in ON_ROWS else {})
    model.predict(**new_objects(name))
    known = {*model.get_params(), *declared(type(model)).values(), *model._not_stored}
    assert set(vars(model)) - {"_lookup", "_last_evaluator"} <= known  # but for two caches


def test_a_private_attribute_can_be_renamed(monkeypatch, tmp_path):
    evdist.save(model := fit("ECM"), tmp_path)
    monkeypatch.setitem(evdist.cmeans.base.FittedCMeans._stored, "scale", "_unit")
    assert evdist.load(tmp_path)._unit == model._scale


@pytest.mark.parametrize("name", ON_ROWS)
def test_a_failed_fit_changes_nothing(name):
    model, holes = fits.estimator(name), np.where(Y[:, None] == 1, np.nan, np.tile(X, 2))
    with pytest.raises(ValueError, match="NaN"):
        fit(name, model=model, X=holes)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = answer(fit(name, model=model))
    with pytest.raises(ValueError, match="NaN"):
        fit(name, model=model, X=holes)
    assert_array_equal(answer(model), before)
    assert model.n_features_in_ == 2


@pytest.mark.parametrize("name", CASES)
def test_parameters_may_be_numpy_numbers(name):
    given = fits.estimator(name).get_params().items()
    numbers = {key: np.array(own)[()] for key, own in given if isinstance(own, int | float)}
    assert_array_equal(answer(fit(name, model=fits.estimator(name, **numbers))), answer(fit(name)))


def test_dask_tells_two_fits_apart():
    one, other = (fit("FCM", X=X + shift) for shift in (0, 1))
    assert dask.base.tokenize(one) != dask.base.tokenize(other)


def test_a_subclass_adds_to_the_parameters():
    class Scaled(evdist.ECM):
        scale: float = parameter(2.0, POSITIVE)

    model = copy.deepcopy(Scaled(3, 5.0, beta=2).fit(X))
    assert model.get_params() == {**evdist.ECM(3, beta=2).get_params(), "scale": 5.0}
    assert model.cluster_centers_.shape == (3, 2)


@pytest.mark.parametrize("name", ["ECM", "EVCLUS", "EKNNClus", "GraphClustering"])
def test_predict_follows_a_subclass_that_changes_the_masses(name):
    class Reversed(type(fits.estimator(name))):
        def predict_mass(self, X, **options):
            return super().predict_mass(X[::-1], **options)

    model = fit(name, model=Reversed(**fits.estimator(name).get_params()))
    assert_array_equal(model.predict(X), fit(name).predict(X)[::-1])


def test_a_loop_may_have_any_name(tmp_path):
    for turn in range(2):
        context = FitContext(checkpoint=Checkpoint(tmp_path, evdist.ECM(), 0)) / "E_step-1"
        outcome = iterate(lambda x: (x + 1, 0), 5 * turn, max_iter=9, tol=0, context=context)
        assert outcome.state == 1
