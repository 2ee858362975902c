import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import dask_ml.decomposition
import dask_ml.preprocessing
import numpy as np
import pandas as pd
import pytest
import sklearn.pipeline
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

import evdist
from evdist import ECM, EKNNClassifier, TableEncoder, make_pipeline
from tests.helpers import nothing_computed
from tests.tables import MIXED, TABLE

XY = TABLE[["a", "b"]].set_axis(TABLE.index * 2)


def ecm():
    return ECM(3, random_state=0)


@pytest.mark.parametrize(
    "step",
    [
        *(StandardScaler(), RobustScaler(), MinMaxScaler(), MaxAbsScaler(), Normalizer()),
        *(PCA(2, whiten=True), TruncatedSVD(2, random_state=0), TableEncoder()),
        *(dask_ml.preprocessing.StandardScaler(), dask_ml.preprocessing.MinMaxScaler()),
    ],
    ids=lambda step: f"{type(step).__module__.split('.')[0]}.{type(step).__name__}",
)
def test_it_is_scikit_learns_pipeline_with_masses_lazily_and_saved(step, tmp_path):
    plain = sklearn.pipeline.make_pipeline(clone(step), ecm()).fit(XY.copy())
    before = XY.copy()
    pipeline = make_pipeline(clone(step), ecm()).fit(XY)
    assert_array_equal(pipeline.labels_, plain.predict(XY.copy()))
    assert XY.equals(before)
    assert pipeline.partition_.to_frame().index.equals(XY.index)
    lazy = make_pipeline(clone(step), ecm()).fit(table := dd.from_pandas(XY, 4))
    with nothing_computed():
        verdicts, labels = lazy.predict_mass(table).to_frame(), lazy.labels_
    pd.testing.assert_frame_equal(verdicts.compute(), pipeline.partition_.to_frame())
    assert_array_equal(labels.compute(), pipeline.labels_)
    for fitted in (pipeline, lazy):
        evdist.save(fitted, tmp_path)
        for other in (evdist.load(tmp_path), pickle.loads(pickle.dumps(fitted))):
            assert type(other[0]) is type(step)
            assert_allclose(other.predict_mass(XY).mass, pipeline.partition_.mass, atol=1e-9)


def test_a_dask_array_stays_lazy_through_either_pca(tmp_path):
    X = da.from_array(XY.to_numpy(), (400, -1))
    for pca in (PCA(2), dask_ml.decomposition.PCA(2)):
        evdist.save(make_pipeline(StandardScaler(), pca, ecm()).fit(X), tmp_path)
        labels = evdist.load(tmp_path).predict(X)
        assert labels.chunks == (X.chunks[0],)
        assert adjusted_rand_score(TABLE["label"], labels.compute()) > 0.95


def test_a_mixed_table_and_a_search(tmp_path):
    X, y = MIXED.drop(columns="pet"), MIXED["pet"].fillna("cat")
    pipeline = make_pipeline(TableEncoder(), EKNNClassifier(max_iter=3, tol=1))
    search = GridSearchCV(pipeline, {"eknnclassifier__n_neighbors": [5, 9]}, cv=2).fit(X, y)
    evdist.save(search.best_estimator_, tmp_path)
    loaded = evdist.load(tmp_path)
    assert loaded.score(X, y) > 0.8
    assert_array_equal(loaded.predict(X[X.columns[::-1]]), search.predict(X))
    assert not hasattr(loaded, "partition_")


def test_options_reach_their_steps(tmp_path):
    weights = 1.0 + TABLE["label"]
    pipeline = make_pipeline(StandardScaler(), ecm())
    pipeline.fit(XY, standardscaler__sample_weight=weights, checkpoint=tmp_path)
    assert_allclose(pipeline[0].mean_, np.average(XY, axis=0, weights=weights))
    assert (tmp_path / "fit-0").exists()
    assert_allclose(pipeline[:-1].transform(XY), pipeline[0].transform(XY))


def test_a_failed_fit_changes_nothing():
    pipeline = make_pipeline(TableEncoder(), ecm()).fit(XY)
    with pytest.raises(ValueError, match="sample_weight"):
        pipeline.fit(XY * 5 + 20, sample_weight=[1])
    assert_array_equal(pipeline.predict(XY), pipeline.labels_)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("between", [[], [StandardScaler()], [PCA(2)]], ids=str)
@pytest.mark.parametrize("missing", ["raise", "ignore"])
def test_a_row_with_holes_is_less_sure_and_an_empty_one_has_no_label(missing, between, lazy):
    table = XY.assign(c=XY["a"] + XY["b"] ** 2)
    holed = table.copy()
    holed.iloc[:150], holed.iloc[150:300, 2] = np.nan, np.nan
    pipeline = make_pipeline(TableEncoder(), *between, ecm()).set_params(ecm__missing=missing)
    given = dd.from_pandas(holed, 4) if lazy else holed
    whole = pipeline.fit(given).predict_mass(table).mass_of(...)
    for partition in pipeline.partition_, pipeline.predict_mass(given):
        labels, vague = np.asarray(partition.labels()), np.asarray(partition.mass_of(...))
        assert_array_equal(labels < 0, np.arange(len(table)) < 150)
        assert (vague[:150] == 1).all()
        assert np.mean(vague[150:300] > whole[150:300]) > 0.9
        assert_allclose(vague[300:], whole[300:], atol=1e-9)
    assert pipeline[0].missing == "auto"


def test_a_transformer_that_cross_fits_does_so():
    draws = np.random.default_rng(0)
    table = XY.assign(noise=draws.integers(700, size=len(XY))).reset_index(drop=True)
    y = (TABLE["label"] > 0) ^ (draws.random(len(XY)) < 0.1)
    # The folds must not be random, which scikit-learn spells differently from 1.9 on.
    folds = (
        {"cv": KFold()} if Version(sklearn.__version__) >= Version("1.9") else {"shuffle": False}
    )
    encoder = make_column_transformer((TargetEncoder(**folds), ["noise"]), remainder="passthrough")
    steps = encoder, StandardScaler(), EKNNClassifier(gamma=1)
    ours, theirs = (
        make(*map(clone, steps)).fit(table[:1000], y[:1000]).predict_proba(table[1000:])
        for make in (make_pipeline, sklearn.pipeline.make_pipeline)
    )
    assert_array_equal(ours, theirs)


@pytest.mark.parametrize("lazy", [False, True])
def test_metadata_goes_to_the_steps_that_request_it(lazy):
    weights = np.where(TABLE["label"], 1.0, 50) * (1 + XY["a"].abs().to_numpy())
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=not lazy)
        pipeline = make_pipeline(scaler, ecm().set_fit_request(sample_weight=lazy))
        plain = sklearn.pipeline.make_pipeline(*map(clone, pipeline)).fit(XY, sample_weight=weights)
        pipeline.fit(dd.from_pandas(XY, 3) if lazy else XY, sample_weight=weights)
    assert_allclose(pipeline[0].mean_, plain[0].mean_)
    assert_allclose(pipeline[1].cluster_centers_, plain[1].cluster_centers_)


TEXTS = pd.Series(
    [f"{'cat fur' if k % 2 else 'car oil'} w{k}" for k in range(400)], range(0, 800, 2)
)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("reduced", [[], [TruncatedSVD(2, random_state=0)]], ids=str)
def test_the_index_outlives_sparse_steps(reduced, lazy):
    given = dd.from_pandas(TEXTS, 3) if lazy else TEXTS
    pipeline = make_pipeline(TfidfVectorizer(), *reduced, ECM(2, random_state=0)).fit(given)
    for partition in pipeline.partition_, pipeline.predict_mass(given):
        assert dask.is_dask_collection(partition.to_frame()) == lazy
        [frame] = dask.compute(partition.to_frame())
        assert frame.index.equals(TEXTS.index)
        assert adjusted_rand_score(np.arange(400) % 2, frame["label"]) == 1


def test_lazy_sparse_rows_are_reduced():
    rows = TfidfVectorizer().fit_transform(TEXTS)
    lazy = da.from_array(rows, (150, -1), asarray=False)
    pipeline = make_pipeline(TruncatedSVD(2, random_state=0), ECM(2, random_state=0))
    assert_array_equal(clone(pipeline).fit(lazy).labels_.compute(), pipeline.fit(rows).labels_)


@pytest.mark.parametrize(
    "step", [StandardScaler(), TableEncoder(), dask_ml.preprocessing.StandardScaler()], ids=str
)
@pytest.mark.parametrize("globally", [False, True])
def test_lazy_rows_stay_lazy_under_set_output(step, globally):
    pipeline, lazy = make_pipeline(clone(step), ecm()), dd.from_pandas(XY, 3)
    expected = clone(pipeline).fit(XY).partition_.to_frame()
    with sklearn.config_context(transform_output="pandas" if globally else "default"):
        (pipeline if globally else pipeline.set_output(transform="pandas")).fit(lazy)
        with nothing_computed():
            found, distances = pipeline.predict_mass(lazy).to_frame(), pipeline.transform(lazy)
        assert pipeline.transform(XY).index.equals(XY.index)
    assert dask.is_dask_collection(distances)
    pd.testing.assert_frame_equal(found.compute(), expected)


@pytest.mark.parametrize("lazy", [dd.from_pandas(XY, 3), da.from_array(XY.to_numpy(), (400, 2))])
def test_a_function_is_applied_to_each_block(lazy):
    pipeline = make_pipeline(FunctionTransformer(np.arcsinh), ecm())
    assert_array_equal(clone(pipeline).fit(lazy).labels_.compute(), pipeline.fit(XY).labels_)
    with pytest.raises(ValueError, match="another result among other rows"):
        make_pipeline(FunctionTransformer(lambda own: own - own.mean(axis=0)), ecm()).fit(lazy)


def test_texts_go_through_their_own_transformers():
    texts = ["red apple pie", "apple pie crust", "fast race car", "race car engine"] * 5
    steps = TfidfVectorizer(), TruncatedSVD(2, random_state=0), ECM(2, random_state=0)
    assert adjusted_rand_score([0, 0, 1, 1] * 5, make_pipeline(*steps).fit_predict(texts)) == 1


def test_errors_name_the_cause(tmp_path):
    with pytest.raises(TypeError, match="must be an evdist estimator; got PCA"):
        make_pipeline(PCA())
    with pytest.raises(NotFittedError):
        make_pipeline(PCA(), ecm()).predict_mass(XY)
    pipeline = make_pipeline(QuantileTransformer(), ecm()).fit(XY)
    with pytest.raises(TypeError, match="cannot save a QuantileTransformer"):
        evdist.save(pipeline, tmp_path)
    assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(XY), pipeline.labels_)
    with pytest.raises(ValueError, match="order"):
        make_pipeline(StandardScaler(), ecm()).fit(XY).predict(XY[["b", "a"]])


def test_a_transformers_warning_names_the_users_line():
    table = pd.DataFrame({"id": range(60), "kg": np.arange(60) % 2 * 20.5 + np.arange(60) / 100})
    with pytest.warns(UserWarning, match="left out") as caught:
        make_pipeline(TableEncoder(), ECM(2, random_state=0)).fit(table)
    assert {warning.filename for warning in caught} == {__file__}
