import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize, nnls

from evdist.belief.focal_sets import fitted_sets
from evdist.compiled.jit import frozen
from evdist.evclus.equations import meeting
from evdist.evclus.kernels import Bars, Pairs, similarities, solve_pairs, sweep_all_pairs
from evdist.optimize.simplex import minimize_each


def solved(B, y):
    return minimize_each(frozen(B.T @ B), frozen((y @ B)[None]))[0]


def by_nnls(B, y):
    """The least ‖(B − y1ᵀ) m‖ on the simplex is a scaled non-negative least-squares solution."""
    rows = np.vstack([B - y[:, None], np.ones(B.shape[1])])
    mass = nnls(rows, np.eye(len(rows))[-1], maxiter=10_000)[0]
    return mass / mass.sum()


def loss(B, y, mass):
    return ((B @ mass - y) ** 2).sum()


def assert_on_simplex(mass):
    assert mass.min() >= 0
    np.testing.assert_allclose(mass.sum(axis=-1), 1, atol=1e-14)


@settings(max_examples=400)
@given(
    seed=st.integers(0, 10**6),
    k=st.integers(1, 60),
    f=st.integers(1, 34),
    kind=st.sampled_from(["plain", "low rank", "repeats", "binary", "exact", "near", "zero"]),
)
def test_solver_reaches_the_minimum_of_nnls(seed, k, f, kind):
    generator = np.random.default_rng(seed)
    B, y = generator.random((k, f)), generator.random(k)
    if kind == "low rank":
        B = generator.random((k, 2)) @ generator.random((2, f)) / 2
    elif kind in ("repeats", "near"):
        B = B[:, generator.integers(f // 2 + 1, size=f)] + (kind == "near") * 1e-7 * B
    elif kind == "binary":
        B, y = B.round(), y.round()
    elif kind == "exact":
        y = B @ generator.dirichlet(np.ones(f))
    elif kind == "zero":
        B = 0 * B
    mass = solved(B, y)
    assert_on_simplex(mass)
    assert loss(B, y, mass) <= loss(B, y, by_nnls(B, y)) + 1e-8


@pytest.mark.parametrize("seed", range(10))
def test_solver_finds_the_masses_of_slsqp(seed):
    generator = np.random.default_rng(seed)
    B, y = generator.random((40, 8)), generator.random(40)
    expected = minimize(
        lambda mass: loss(B, y, mass),
        np.full(8, 1 / 8),
        jac=lambda mass: 2 * (B @ mass - y) @ B,
        method="SLSQP",
        bounds=[(0, 1)] * 8,
        constraints={"type": "eq", "fun": lambda mass: mass.sum() - 1},
        tol=1e-14,
    )
    np.testing.assert_allclose(solved(B, y), expected.x, atol=1e-6)


def test_similarities_follow_the_formula():
    d = np.array([[0, 1e-200, 0.5, 1, 2, 3, 7, 1e200, np.inf]])
    expected = 0.05 ** (np.minimum(d / 2, 1e9) ** 2)
    np.testing.assert_allclose(similarities(frozen(d), 2.0), expected, atol=1e-14)


@pytest.mark.parametrize("focal_sets", ["simple", "full"])
def test_a_sweep_of_all_pairs_solves_each_object_in_turn(focal_sets):
    generator, meets = np.random.default_rng(0), meeting(fitted_sets(focal_sets, 3))
    similarity = np.triu(generator.random((43, 43)), 1)
    similarity += similarity.T
    start = generator.dirichlet(np.ones(len(meets)), 43)
    expected = start.copy()
    for row, others in enumerate(~np.eye(43, dtype=bool)):
        expected[row] = by_nnls(expected[others] @ meets, similarity[row, others])
    mass, fall = sweep_all_pairs(
        frozen(similarity), frozen(start), meets, 1.0, Bars.none().frozen()
    )
    np.testing.assert_allclose(mass, expected, atol=1e-6)
    before, after = (
        2 * (np.triu(m @ meets @ m.T - similarity, 1) ** 2).sum() for m in (start, mass)
    )
    assert fall == pytest.approx(before - after)


@given(seed=st.integers(0, 10**6), c=st.integers(2, 5))
def test_ragged_rows_are_solved_from_any_start(seed, c):
    generator, meets = np.random.default_rng(seed), meeting(fitted_sets("pairs", c))
    start = generator.dirichlet(np.full(len(meets), 0.3), 12)
    table = (start @ meets).astype(np.float32)
    starts = np.cumsum([0, *generator.integers(30, size=12)])
    partners, d = generator.integers(12, size=starts[-1]), generator.random(starts[-1])
    pairs = Pairs(*map(frozen, (starts, partners, d)))
    mass, sums = solve_pairs(
        pairs, 0, frozen(start), frozen(table), 0.7, len(meets) - 1, Bars.none().frozen()
    )
    assert_on_simplex(mass)
    expected = np.zeros(3)
    for row in range(12):
        own = [at for at in range(starts[row], starts[row + 1]) if partners[at] != row]
        B, y = table[partners[own]].astype(float), 0.05 ** ((d[own] / 0.7) ** 2)
        expected += loss(B, y, start[row]), loss(B, y, by_nnls(B, y)), ((1 - y) ** 2).sum()
        assert own or mass[row, -1] == 1
    np.testing.assert_allclose(sums, expected, atol=1e-7)
