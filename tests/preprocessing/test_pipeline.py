import pickle

import dask.array as da
import dask.dataframe as dd
import dask_ml.decomposition
import dask_ml.preprocessing
import numpy as np
import pandas as pd
import pytest
import sklearn.pipeline
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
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


def test_holes_reach_an_estimator_that_ignores_them():
    pipeline = make_pipeline(TableEncoder(), ecm().set_params(missing="ignore"))
    assert pipeline.fit_predict(XY.reindex([1, *XY.index]))[0] == -1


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
