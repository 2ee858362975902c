"""Replicates, intervals and masses, against resampled rows, numpy, scipy and R."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.special import softmax
from scipy.stats import multivariate_normal, poisson
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from evdist import EvidentialMixture
from evdist.belief import MassBlock
from evdist.blocks import uniforms
from evdist.compiled.jit import frozen
from evdist.mixture import evidence, kernels
from evdist.mixture.model import Family, Mixtures, block_sums

X, Y = make_blobs(300, centers=[[0, 0], [4, 0], [0, 4], [4, 4]], random_state=0)


@pytest.fixture(scope="module")
def model():
    return EvidentialMixture(4, n_bootstrap=30, random_state=0).fit(X)


def probabilities(mixtures, rows):
    """Of shape (replicates, n, c)."""
    logs = [
        [np.log(w) + multivariate_normal(m, s).logpdf(rows) for w, m, s in zip(*own, strict=True)]
        for own in zip(*mixtures, strict=True)
    ]
    return softmax(np.array(logs), axis=1).mT


def test_a_replicates_step_is_em_on_its_resampled_rows(model):
    mixtures, seeds = Mixtures(*model._replicates).take([0, 1]), np.array([5, 6])
    sums = block_sums(mixtures.terms(), seeds, X, range(70, 370), np.ones(300))
    found = Family("full", np.full(2, 1e-9)).updated(mixtures.means, sums)
    for b, seed in enumerate(seeds):
        rows = np.repeat(X, poisson(1).ppf(uniforms(seed, 70, 300)).astype(int), axis=0)
        for k, shares in enumerate(probabilities(mixtures, rows)[b].T):
            assert_allclose(found.weights[b, k], shares.mean())
            assert_allclose(found.means[b, k], np.average(rows, 0, shares))
            assert_allclose(found.covariances[b, k], np.cov(rows.T, aweights=shares, bias=True))


def test_the_replicates_spread_by_the_standard_error():
    rows, _ = make_blobs(800, centers=[[0], [50]], random_state=0)
    means = EvidentialMixture(2, n_bootstrap=400, random_state=0).fit(rows)._replicates[1]
    assert_allclose(means.std(axis=0), 400**-0.5, rtol=0.15)


@pytest.mark.parametrize("tail", [1e-9, 0.05, 0.3, 0.499])
def test_percentiles_are_numpys(model, tail):
    replicates = Mixtures(*model._replicates)
    expected = np.quantile(probabilities(replicates, X), [tail, 1 - tail], axis=0)
    assert_allclose(kernels.percentiles(frozen(X), replicates.terms(), tail), expected, atol=1e-12)


def test_pair_intervals_are_numpys(model):
    shares = probabilities(model._replicates, X)
    expected = np.quantile((shares * shares[:, ::-1]).sum(axis=2), [0.05, 0.95], axis=0).T
    assert_allclose(model.same_cluster(X, X[::-1]), expected, atol=1e-12)


def intervals(c, blur):
    draws = np.random.default_rng(c)
    logs = 3 * draws.normal(size=(400, c))
    shares = softmax(logs + blur * draws.normal(size=(20, 400, c)), axis=2)
    return shares.min(axis=0), shares.max(axis=0), shares[0].argmax(axis=1)


@pytest.mark.parametrize("c", [1, 2, 3, 5, 12])
@pytest.mark.parametrize("blur", [0, 0.3, 3])
def test_masses_are_valid_and_the_verdict_is_believed(c, blur):
    lower, upper, labels = intervals(c, blur)
    mass, sets, verdicts = evidence.masses_within(lower, upper, labels, 0.8)
    focal = evidence.focal_sets(c).matrix()
    dense, rows = MassBlock(mass, sets).dense(len(focal)), np.arange(len(labels))
    assert mass.min() >= 0
    assert_allclose(dense.sum(axis=1), 1)
    contours = dense @ focal
    assert (contours[rows, labels] >= contours.max(axis=1) - 1e-12).all()
    beliefs = dense @ (focal[:, None] <= focal).all(axis=2)
    assert_allclose(beliefs[rows, 1 + labels], lower[rows, labels])
    assert focal[verdicts, labels].all()
    assert beliefs[rows, verdicts].min() >= 0.8
    assert_array_equal(focal[verdicts].sum(axis=1) == 1, lower[rows, labels] >= 0.8)


def test_plausibilities_are_nearest_to_the_upper_bounds():
    lower, upper, labels = intervals(3, 0.5)
    clear = lower[np.arange(400), labels] > 0.5
    lower, upper, labels = lower[clear], upper[clear], labels[clear]
    focal = evidence.focal_sets(3).matrix()
    dense = MassBlock(*evidence.masses_within(lower, upper, labels, 0.9)[:2]).dense(8)
    assert_allclose(dense[:, 1:4], lower)
    for low, high, mass in zip(lower, upper, dense, strict=True):
        system = np.vstack([focal[4:].T, np.full(4, 1e5)])  # the last row holds the sum to 1
        best = nnls(system, np.r_[high - low, 1e5 * (1 - low.sum())])[0]
        assert_allclose(mass[4:], best, atol=1e-6)


def test_labels_agree_and_are_most_plausible(model):
    partition = model.partition_
    for labels in (model.predict(X), partition.labels(), model.predict_proba(X).argmax(axis=1)):
        assert_array_equal(labels, model.labels_)
    contours = partition.plausibility()
    assert_allclose(contours[np.arange(300), model.labels_], contours.max(axis=1))


def test_without_replicates_masses_are_probabilities():
    model = EvidentialMixture(4, n_bootstrap=0, random_state=0).fit(X)
    assert_allclose(model.partition_.plausibility(), model.predict_proba(X), atol=1e-12)


def test_with_many_objects_ambiguity_is_the_overlap(model):
    rows, y = make_blobs(60_000, centers=[[0, 0], [4, 0], [0, 4], [4, 4]], random_state=0)
    large = EvidentialMixture(4, n_bootstrap=10, random_state=0)
    table = large.fit(da.from_array(rows, (7000, 2))).partition_.to_frame().compute()
    assert large.partition_.nonspecificity() < model.partition_.nonspecificity() / 10
    wrong = table["label"] != table["label"].groupby(y).transform("median")
    ambiguous = table["status"] == "ambiguous"
    assert 0.1 < ambiguous.mean() < 0.2
    assert wrong[ambiguous].mean() > 0.2 > 0.02 > wrong[~ambiguous].mean()
    assert len(large.partition_.most_ambiguous(5)) == 5
    assert_array_equal(table["label"], large.fit(rows).labels_)
    assert_allclose(table["belief"], large.partition_.to_frame()["belief"], atol=1e-8)


def test_rs_intervals_and_labels_on_iris(shared):
    reference, iris = shared("reference/bootclus.json"), shared("data/iris.csv").to_numpy()[:, :4]
    model = EvidentialMixture(3, n_bootstrap=2000, random_state=0).fit(iris)
    assert 150 * model.score(iris) == pytest.approx(reference["log_likelihood"], abs=0.01)
    contours = np.array(reference["mass"]) @ reference["focal_sets"]
    assert adjusted_rand_score(contours.argmax(axis=1), model.labels_) >= 0.98

    # R's bounds are percentiles of 500 refits. They should be as near to ours as are those of 500
    # of our own replicates, drawn again.
    first, second = np.transpose(reference["pairs"])
    shares = probabilities(model._replicates, iris)
    same, draws = (shares[:, first] * shares[:, second]).sum(axis=2), np.random.default_rng(0)
    ours = model.same_cluster(iris[first], iris[second]).T
    again = [np.quantile(draws.choice(same, 500), [0.05, 0.95], axis=0) for _ in range(100)]
    errors = np.abs(again - ours).mean(axis=(1, 2))
    found = np.abs([reference["lower"], reference["upper"]] - ours).mean()
    assert found < np.quantile(errors, 0.95)
