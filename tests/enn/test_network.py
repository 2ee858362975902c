"""The forward pass and the gradient, against Dempster's rule written out."""

from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evdist import Masses
from evdist.belief.rows import MassBlock
from evdist.blocks import core
from evdist.enn import driver
from evdist.enn.examples import Examples
from evdist.enn.network import Chart, Network
from evdist.intake.tables import read_table, read_weights
from tests.helpers import chunkings

SETS = [(), (0,), (1,), (2,), (3,), (0, 2), (1, 2, 3), (0, 1, 2, 3)]


def random_network(rng, p, d, c):
    gamma = rng.uniform(0.2, 2, p) / d
    alpha, memberships = rng.uniform(0.05, 0.98, p), rng.dirichlet(np.full(c, 0.5), p)
    return Network(rng.normal(size=(p, d)), alpha, gamma, memberships)


def dempster(network, X):
    """Combine the prototypes one by one. The last column is Ω."""
    classes, frame = np.zeros((len(X), network.memberships.shape[1])), np.ones((len(X), 1))
    for prototype, alpha, gamma, u in zip(*network, strict=True):
        s = alpha * np.exp(-gamma * ((X - prototype) ** 2).sum(axis=1, keepdims=True))
        classes, frame = classes * (u * s + 1 - s) + frame * u * s, frame * (1 - s)
        total = classes.sum(axis=1, keepdims=True) + frame
        classes, frame = classes / total, frame / total
    return np.hstack([classes, frame])


def pignistic(network, X):
    mass = dempster(network, X)
    return mass[:, :-1] + mass[:, -1:] / (mass.shape[1] - 1)


def forward(network, X):
    return network.masses(X)


def examples(X, labels, weights=None):
    table = read_table(X).measured()
    rows = labels._rows.aligned(table.values, "y")
    return Examples.of(table, rows, read_weights(weights, table.values, None))


def test_forward_pass_of_r(shared):
    reference = shared("reference/enn.json")
    X = shared("data/glass.csv").to_numpy()[reference["n_train"] :, :-1]
    names = ["prototypes", "alpha", "gamma", "membership"]
    network = Network(*(np.array(reference[name], float) for name in names))
    assert_allclose(forward(network, X), reference["test_mass"], rtol=0, atol=1e-8)


@given(*(st.integers(*span) for span in [(0, 300), (1, 200), (1, 9), (2, 7), (0, 99)]))
def test_forward_pass_is_dempsters_rule(n, p, d, c, seed):
    rng = np.random.default_rng(seed)
    network, X = random_network(rng, p, d, c), rng.normal(size=(n, d))
    assert_allclose(forward(network, X), dempster(network, X), rtol=0, atol=1e-11)


def test_a_class_that_falls_far_behind_can_catch_up():
    # 100^400 is beyond float64.
    memberships = np.repeat(np.eye(2), [400, 401], axis=0)
    network = Network(np.zeros((801, 1)), np.full(801, 0.99), np.ones(801), memberships)
    assert_allclose(forward(network, np.zeros((1, 1))), [[1 / 101, 100 / 101, 0]], atol=1e-10)
    error, _ = examples(np.zeros((2, 1), np.float32), Masses.from_labels([0, 1])).error(network)
    assert error == pytest.approx((100**2 + 1) / 101**2, rel=1e-3)


def test_error_of_plain_labels():
    rng = np.random.default_rng(0)
    network, X, y = random_network(rng, 5, 3, 4), rng.normal(size=(700, 3)), rng.integers(0, 4, 700)
    weights = rng.random(700)
    squares = ((pignistic(network, X) - np.eye(4)[y]) ** 2).sum(axis=1)
    error, _ = examples(X, Masses.from_labels(y), weights).error(network)
    assert error == pytest.approx(np.average(squares, weights=weights), rel=1e-7)


def test_error_of_soft_labels_is_the_distance_to_what_they_allow():
    rng = np.random.default_rng(0)
    network, X = random_network(rng, 5, 3, 4), rng.normal(size=(6, 3))
    mass = rng.dirichlet(np.ones(len(SETS)), 6)
    total = 0
    for p, row in zip(pignistic(network, X), mass, strict=True):
        for members, share in zip(SETS[1:-1], row[1:-1], strict=True):
            # The least squares of a mixture of the members, whose weights must sum to 1.
            corners = np.vstack([np.eye(4)[:, members], np.full(len(members), 1e5)])
            total += share * scipy.optimize.nnls(corners, np.append(p, 1e5))[1] ** 2
    error, _ = examples(X, Masses(mass, [set(s) for s in SETS], frame=range(4))).error(network)
    assert error == pytest.approx(total / mass[:, 1:-1].sum(), rel=1e-6)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(("p", "d"), [(1, 1), (6, 5), (150, 2)])
def test_gradient_agrees_with_finite_differences(p, d, soft):
    rng = np.random.default_rng(p)
    X, labels = rng.normal(size=(600, d)), Masses.from_labels(rng.integers(0, 4, 600))
    if soft:
        mass = rng.dirichlet(np.ones(len(SETS)), 600)
        labels = Masses(mass, [set(s) for s in SETS], frame=range(4))
    chart = Chart(random_network(rng, p, d, 4), least_gamma=0.1 / d)
    loss = partial(driver.relative_loss, examples(X, labels, rng.random(600)), chart, 0.01)
    point = rng.normal(0, 0.3, len(chart.zeros()))
    gradient = loss(point)[1]
    for k in rng.permutation(len(point))[:70]:
        move = 1e-5 * (np.arange(len(point)) == k)
        slope = (loss(point + move)[0] - loss(point - move)[0]) / 2e-5
        assert gradient[k] == pytest.approx(slope, rel=1e-5, abs=3e-8)


def test_float32_gradient_is_close_with_an_offset_and_a_wild_object():
    rng = np.random.default_rng(0)
    network, labels = random_network(rng, 40, 6, 3), Masses.from_labels(rng.integers(0, 3, 900))
    network = network._replace(prototypes=network.prototypes + 1e4)
    X = (rng.normal(size=(900, 6)) + 1e4).astype(np.float32)
    X[0] = 1e30
    single, double = (examples(X.astype(kind), labels).error(network) for kind in "fd")
    assert single[0] == pytest.approx(double[0], rel=1e-5)
    assert_allclose(single[1], double[1], atol=1e-6)


def test_weights_count_as_repeated_rows():
    rng = np.random.default_rng(0)
    network, X, y = random_network(rng, 5, 3, 3), rng.normal(size=(300, 3)), rng.integers(0, 3, 300)
    counts = rng.integers(0, 4, 300)
    weighted = examples(X, Masses.from_labels(y), counts).error(network)
    repeated = examples(X.repeat(counts, axis=0), Masses.from_labels(y.repeat(counts)))
    for ours, theirs in zip(weighted, repeated.error(network), strict=True):
        assert_allclose(ours, theirs, atol=1e-11)


def test_entries_count_as_the_same_dense_masses():
    rng = np.random.default_rng(0)
    network, X = random_network(rng, 5, 3, 4), rng.normal(size=(50, 3))
    sets = np.argsort(rng.random((50, len(SETS))), axis=1)[:, :3]
    entries = MassBlock(rng.dirichlet(np.ones(3), 50), sets)
    dense = Masses(entries.dense(len(SETS)), [set(s) for s in SETS], frame=range(4))
    source = core.Blocks.from_ranges(lambda a, b: entries[a:b], [50], width=3, lazy=False)
    sparse = Masses._of(replace(dense._rows, sources=(source,), entries=3))
    assert_allclose(examples(X, sparse).error(network)[1], examples(X, dense).error(network)[1])


@settings(max_examples=15)
@given(chunkings(3000), st.sampled_from("fd"))
def test_gradient_does_not_depend_on_chunks_to_the_last_bit(lengths, dtype):
    rng = np.random.default_rng(0)
    network, X = random_network(rng, 5, 3, 3), rng.normal(size=(3000, 3)).astype(dtype)
    labels, weights = Masses.from_labels(rng.integers(0, 3, 3000)), rng.random(3000)
    whole = examples(X, labels, weights).error(network)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core, "FUSED_VALUES", 1)
        patch.setattr(core, "FAN_IN", 2)
        chunked = examples(da.from_array(X, (lengths, 3)), labels, weights).error(network)
    assert whole[0] == chunked[0]
    assert_array_equal(whole[1], chunked[1])


def test_sample_keeps_a_class_of_one_and_stands_for_all():
    y = np.r_[np.arange(20_000) % 2, 2]
    sample = examples(y[:, None] * 1.0, Masses.from_labels(y)).sample(1000, 0, 5)
    assert sample.values.n_rows < 1200
    assert_allclose(sample.class_weights().sum(axis=0), [10_000, 10_000, 1], rtol=0.15)


def test_float32_masses_are_close_and_keep_the_faint_evidence_of_far_objects():
    rng = np.random.default_rng(0)
    network = random_network(rng, 60, 3, 4)
    X = (rng.normal(size=(500, 3)) * np.linspace(1, 15, 500)[:, None]).astype(np.float32)
    mass, expected = network.masses(X), dempster(network, X.astype(float))
    assert_allclose(mass, expected, atol=1e-5)
    assert_allclose(mass.sum(axis=1), 1, rtol=1e-14)
    felt = expected[:, -1] < 1 - 1e-13
    assert (expected[felt, -1] > 1 - 1e-8).any()
    assert_array_equal(mass[felt, :-1].argmax(axis=1), expected[felt, :-1].argmax(axis=1))


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_float32_objects_meet_a_network_beyond_their_range(scale):
    network = random_network(np.random.default_rng(0), 5, 3, 4)
    scaled = network._replace(prototypes=network.prototypes * scale, gamma=network.gamma / scale**2)
    assert_allclose(scaled.masses(np.zeros((1, 3), "f")), dempster(network, np.zeros((1, 3))))
