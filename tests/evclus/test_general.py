import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import example, given, settings
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score as ari

from evdist import EVCLUS
from evdist.evclus import known_pairs
from tests.helpers import chunkings, nothing_computed


def fit(D, partners=None, n_clusters=3, **options):
    model = EVCLUS(n_clusters, metric="precomputed", random_state=0, n_init=2, **options)
    return model.fit(D, partners=partners)


def test_sampled_pairs(blobs, sampled, naive_stress):
    X, labels = blobs(500)
    D, J = sampled(X, 30)
    model = fit(D, J)
    assert ari(labels, model.labels_) == 1
    assert model.d0_ == pytest.approx(np.quantile(D, 2 / 3))
    assert model.stress_ == pytest.approx(naive_stress(model, D, J), rel=1e-6)
    plain = fit(D, J, d0=model.d0_)
    assert plain.stress_ == pytest.approx(naive_stress(plain, D, J), rel=1e-6)
    assert plain.stress_history_[-1] == pytest.approx(plain.stress_, rel=0.01)
    delta, kappa = model.shepard_.T
    assert ((kappa - delta) ** 2).sum() / (delta**2).sum() == pytest.approx(model.stress_, rel=0.1)
    np.testing.assert_array_equal(model.predict_mass(D, partners=J).mass, model.partition_.mass)


def test_the_gain_applies_to_given_pairs(sampled, naive_stress):
    D, J = sampled(load_digits().data[:600], 60)
    model = fit(D, J, 10)
    assert model.gain_ > 2
    assert model.partition_.outliers().mean() < 0.07
    assert model.stress_ == pytest.approx(naive_stress(model, D, J), rel=1e-6)
    np.testing.assert_array_equal(model.predict_mass(D, partners=J).mass, model.partition_.mass)


def test_both_paths_reach_one_stress_on_fresh_pairs(blobs, sampled, naive_stress):
    X, _ = blobs(2500)
    general, pool = fit(*sampled(X, 300), d0=9), EVCLUS(3, d0=9, n_init=1, random_state=0).fit(X)
    fresh = sampled(X, 200, seed=1)
    assert naive_stress(pool, *fresh) == pytest.approx(naive_stress(general, *fresh), rel=0.03)


def test_each_pair_informs_both_its_objects(blobs, sampled, naive_stress, monkeypatch):
    X, _ = blobs(1000)
    (D, J), every = sampled(X, 30), cdist(X, X)
    pairs = scipy.sparse.coo_array((D.ravel(), (np.arange(1000).repeat(30), J.ravel())))
    least = EVCLUS(3, n_partners="all", d0=9, n_init=1, random_state=0).fit(X).stress_
    listed, sparse = (naive_stress(m, every) - least for m in (fit(D, J, d0=9), fit(pairs, d0=9)))
    assert listed == pytest.approx(sparse, rel=0.01)
    monkeypatch.setattr("evdist.evclus.known_pairs.MOST_REVERSED", 0)
    assert 0 < listed < 0.6 * (naive_stress(fit(D, J, d0=9), every) - least)


@settings(max_examples=6)
@given(chunks=chunkings(150), other_chunks=chunkings(150))
@example(chunks=(0, 70, 0, 80, 0), other_chunks=(150,))
def test_chunks_change_nothing(chunks, other_chunks, blobs, sampled):
    D, J = sampled(blobs(150)[0], 20)
    lazy_D, lazy_J = da.from_array(D, (chunks, 20)), da.from_array(J, (other_chunks, 7))
    model, expected = fit(lazy_D, lazy_J), fit(D, J)
    with nothing_computed():
        labels = model.predict(lazy_D, partners=lazy_J)
    assert labels.chunks == model.labels_.chunks == (chunks,)
    np.testing.assert_allclose(model.partition_.mass, expected.partition_.mass, atol=1e-6)
    np.testing.assert_array_equal(labels, expected.labels_)
    assert isinstance(model.predict(D, partners=J), np.ndarray)


def test_new_objects_in_every_form(blobs, sampled):
    X, labels = blobs(330)
    model, D = fit(*sampled(X[:300], 30)), cdist(X[300:], X[:300])
    expected = model.predict_mass(D)
    assert ari(labels, np.concatenate([model.labels_, expected.labels()])) == 1
    every = np.tile(np.arange(300, dtype=np.uint16), (30, 1))
    np.testing.assert_array_equal(model.predict_mass(D, partners=every).mass, expected.mass)
    np.testing.assert_array_equal(model.predict_mass(scipy.sparse.csc_array(D)).mass, expected.mass)
    framed = model.predict_mass(pd.DataFrame(D, index=range(5, 35)), partners=pd.DataFrame(every))
    assert framed.to_frame().index.tolist() == list(range(5, 35))


def test_short_rows_are_padded_with_their_own_number(blobs, sampled, naive_stress):
    X, labels = blobs(300)
    D, J = sampled(X, 40)
    J[:100, 15:], J[0] = np.arange(100)[:, None], 0
    J = np.where(J == 0, np.arange(300)[:, None], J)
    model = fit(D, J)
    assert model.partition_[0].is_vacuous().all()
    assert ari(labels[1:], model.labels_[1:]) > 0.97
    assert model.stress_ == pytest.approx(naive_stress(model, D, J), rel=1e-6)


@pytest.mark.parametrize("shape", ["symmetric", "triangle", "asymmetric"])
def test_sparse_matrix_of_known_pairs(shape, blobs, naive_stress, monkeypatch):
    monkeypatch.setattr(known_pairs, "BLOCK_VALUES", 4000)
    X, labels = blobs(300)
    X[:30], labels[:30] = X[30], labels[30]  # their stored zeros are known pairs
    generator = np.random.default_rng(0)
    D, known = cdist(X, X), generator.random((300, 300)) < 0.15
    if shape == "asymmetric":
        D *= generator.uniform(0.8, 1.2, D.shape)
    else:
        known = np.triu(known) if shape == "triangle" else known | known.T
    model = fit(scipy.sparse.csr_matrix((D[known], np.nonzero(known)), D.shape))
    assert ari(labels, model.labels_) == 1
    partners = np.where(known, np.arange(300), np.arange(300)[:, None])
    assert model.stress_ == pytest.approx(naive_stress(model, D, partners), rel=1e-6)


def test_parameters_without_effect_are_not_taken_in_silence():
    square = 1.0 - np.kron(np.eye(2), np.ones((3, 3)))
    with pytest.warns(UserWarning, match="n_partners=4 has no effect"):
        EVCLUS(2, n_partners=4, metric="precomputed").fit(square, partners=np.indices((6, 6))[1])
    with pytest.raises(ValueError, match="n_init=3 needs random starts"):
        EVCLUS(2, init=np.full((6, 4), 0.25), n_init=3).fit(square)
