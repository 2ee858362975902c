import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evdist import Masses
from tests.belief import naive
from tests.belief.naive import EMPTY, assert_same, partitions, two_partitions
from tests.helpers import nothing_computed

SIMPLE = [[1, 0], [0, 1], [1, 1]]


def close(found, expected):
    assert_allclose(np.asarray(found), expected, atol=1e-12)


@given(partitions(), st.data())
def test_measures_follow_their_definitions(case, data):
    masses, dicts = case
    c = len(masses.frame)
    subset = data.draw(st.sampled_from(naive.subsets(c)))
    close(masses.mass_of(subset), [m.get(subset, 0) for m in dicts])
    close(masses.belief(subset), [naive.belief(m, subset) for m in dicts])
    mask = [k in subset for k in range(c)]
    close(masses.plausibility(mask), [naive.plausibility(m, subset) for m in dicts])
    close(masses.belief(), [[naive.belief(m, {k}) for k in range(c)] for m in dicts])
    close(masses.plausibility(), [naive.contour(m, c) for m in dicts])
    close(masses.pignistic(), [naive.pignistic(m, c) for m in dicts])


@given(partitions())
def test_kinds_are_recognised(case):
    masses, dicts = case
    whole = frozenset(masses.frame)
    close(masses.is_logical(), [len(m) == 1 for m in dicts])
    close(masses.is_vacuous(), [set(m) == {whole} for m in dicts])
    close(masses.is_bayesian(), [all(len(s) == 1 for s in m) for m in dicts])
    close(masses.is_consonant(), [all(a <= b or b <= a for a in m for b in m) for m in dicts])


@given(two_partitions(), st.booleans())
def test_combination_is_the_sum_over_pairs_of_sets(cases, swap):
    (first, firsts), (second, seconds) = cases
    pairs = zip(firsts, seconds * len(firsts), strict=False)
    expected = [naive.conjoined(a, b) for a, b in pairs]
    first, second = (second, first) if swap else (first, second)
    assert_same(first.combine(second, normalize=False), expected)
    close(first.conflict(second), [m.get(EMPTY, 0) for m in expected])
    if any(set(m) == {EMPTY} for m in expected):
        with pytest.raises(ValueError, match="Total conflict"):
            first.combine(second).compute()
    else:
        assert_same(first.combine(second), [naive.normalized(m, 0) for m in expected])


@given(partitions(), st.data())
def test_conditioning_and_discounting(case, data):
    masses, dicts = case
    whole = frozenset(masses.frame)
    subset = data.draw(st.sampled_from(naive.subsets(len(whole))))
    expected = [naive.conjoined(m, {subset: 1}) for m in dicts]
    assert_same(masses.condition(subset, normalize=False), expected)

    rates = np.linspace(0.3, 1, len(dicts))
    expected = [
        {s: v * (1 - rate) for s, v in m.items()} for m, rate in zip(dicts, rates, strict=True)
    ]
    for m, rate in zip(expected, rates, strict=True):
        m[whole] = m.get(whole, 0) + rate
    assert_same(masses.discount(rates), expected)
    assert_same(masses[0].discount(0.3), expected[:1])
    assert_same(masses.discount(rates).normalize(), [naive.normalized(m, 0) for m in expected])


@given(partitions())
def test_the_moebius_inverse_recovers_the_masses(case):
    masses, dicts = case
    c = len(masses.frame)
    binary = [frozenset(k for k in range(c) if code >> k & 1) for code in range(2**c)]
    assert_same(Masses.from_belief([[naive.belief(m, s) for s in binary] for m in dicts]), dicts)
    some = list({frozenset(range(c))}.union(*dicts))
    beliefs = da.array([[float(naive.belief(m, s)) for s in some] for m in dicts])
    assert_same(Masses.from_belief(beliefs, some, frame=c), dicts)


@given(st.integers(1, 11), st.integers(0, 100), st.booleans())
def test_consonant_masses_have_the_given_contour(c, seed, lazy):
    possibility = np.random.default_rng(seed).integers(0, 5, (6, c)) / 4
    masses = Masses.consonant(da.from_array(possibility, chunks=4) if lazy else possibility)
    close(masses.plausibility(), possibility)
    close(masses.mass_of(()), 1 - possibility.max(axis=1))
    assert masses.is_consonant().all()


def test_other_ways_to_build():
    frame = ["cat", "dog", "fox"]
    assert Masses.logical(["fox", "cat"], frame).to_dict() == {("cat", "fox"): 1}
    assert Masses.vacuous(frame, n_rows=2)[1].to_dict() == {tuple(frame): 1}
    chances = pd.Series([0.25, 0.75, 0], frame)
    assert Masses.bayesian(chances).to_dict() == {("cat",): 0.25, ("dog",): 0.75}
    assert Masses([0.5, 0.5], [{"cat"}, ...], frame=frame).belief("cat") == 0.5
    assert Masses([0.5, 0.5], [{"dog"}, {"cat", "dog"}]).frame == ("cat", "dog")
    labelled = Masses.from_labels(pd.Series(["dog", None, "cat", "fox"]))
    assert labelled.frame == tuple(frame)
    close(labelled.plausibility(), [[0, 1, 0], [1, 1, 1], [1, 0, 0], [0, 0, 1]])
    assert Masses.from_belief([0.3], [{"cat"}], frame=frame).mass_of(...) == 0.7


def test_a_frame_of_thousands_costs_only_its_entries():
    c, rng = 5000, np.random.default_rng(0)
    first, second = rng.integers(0, c, (2, 20_000))
    second[::2] = first[::2]
    sources = [Masses.from_labels(labels, c).discount(0.5) for labels in (first, second)]
    with dask.config.set({"evdist.array-limit": "10 MB"}):
        both = sources[0].combine(sources[1])
        close(both.mass_of(...), np.where(first == second, 1 / 4, 1 / 3))
        assert_array_equal(both.decide(), np.minimum(first, second))
        with pytest.raises(ValueError, match="and the limit is"):
            both.plausibility()


def test_sparse_input_equals_dense():
    mass = scipy.sparse.random_array((30, 100), density=0.05, rng=0).toarray() + np.eye(30, 100)
    mass /= mass.sum(axis=1, keepdims=True)
    masses = Masses(scipy.sparse.csr_matrix(mass), scipy.sparse.eye_array(100))
    close(masses.mass, mass)


def test_massless_sets_of_a_power_set_cost_nothing():
    sets = np.arange(2**13)[:, None] >> np.arange(13) & 1
    masses = Masses(np.isin(np.arange(2**13), [3, 6]) / 2, sets)
    assert masses.combine(masses).to_dict() == {(1,): 0.5, (0, 1): 0.25, (1, 2): 0.25}


@given(partitions(n=5), st.slices(5), st.lists(st.integers(-5, 4)), st.integers(0, 31))
def test_rows_are_selected_as_in_numpy(case, window, positions, bits):
    masses, mask = case[0], bits >> np.arange(5) & 1 > 0
    whole = np.asarray(masses.mass)
    for rows in (window, positions, mask):
        close(masses[rows].mass, whole[rows])
    close(masses[da.from_array(mask, chunks=2)].compute().mass, whole[mask])


def test_lazy_masses_compute_nothing_until_asked():
    rows = dd.from_pandas(pd.DataFrame(np.full((9, 3), 1 / 3)), npartitions=3)
    with nothing_computed():
        masses = Masses(rows, SIMPLE).discount(0.25).condition(0)
        results = [masses.mass, masses.pignistic(), masses.decide(), masses.risk().upper]
        assert "uncounted lazy rows" in repr(masses)
    assert all(isinstance(result, da.Array) for result in results)
    close(results[1], [[1, 0]] * 9)


def test_masses_own_their_values_and_pickle():
    mass = np.array([[0.5, 0.25, 0.25]])
    masses = Masses(mass, SIMPLE)
    mass[:] = 0
    close(pickle.loads(pickle.dumps(masses)).mass, [[0.5, 0.25, 0.25]])
    with pytest.raises(ValueError, match="read-only"):
        masses.mass[0, 0] = 1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Masses([1.2, -0.2, 0], SIMPLE), "not negative; got -0.2"),
        (lambda: Masses([np.nan, 1, 0], SIMPLE), "finite"),
        (lambda: Masses([0.5, 0.2, 0.2], SIMPLE), "sums to 0.9"),
        (lambda: Masses(da.ones((2, 3)), SIMPLE).compute(), "sums to 3"),
        (lambda: Masses([0.5, 0.5], SIMPLE), "2 columns, but there are 3 sets"),
        (lambda: Masses([0.5, 0.5], [[1, 0], [1, 0]]), "the same set"),
        (lambda: Masses([0.5, 0.5], [[1, 0], [1, 2]]), "booleans; got 2"),
        (lambda: Masses([1, 0, 0], SIMPLE, frame=["a", "a"]), "each once"),
        (lambda: Masses.vacuous(["a", "b"]).belief("c"), "'c' is not in the frame"),
        (lambda: Masses.vacuous(2).combine(Masses.vacuous(3)), "frames differ in their elements"),
        (lambda: Masses.vacuous([1, 0]).conflict(Masses.vacuous(2)), "differ in their order"),
        (lambda: Masses.logical(0, 2).condition(1), "Total conflict"),
        (lambda: Masses.vacuous(2).discount(1.5), "between 0 and 1"),
        (lambda: Masses.vacuous(2, n_rows=2).combine(Masses.vacuous(2, n_rows=3)), "has 3 rows"),
        (lambda: Masses.from_belief([0, 0.7, 0.7, 1]), "no belief function"),
        (lambda: Masses.consonant([0.5, 2]), "between 0 and 1"),
        (lambda: Masses.from_labels(["a", "z"], ["a", "b"]), "'z' is not in the frame"),
    ],
)
def test_errors_name_the_cause(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize(
    "read",
    [
        lambda table: Masses.bayesian(table, ["a", "b"]),
        lambda table: Masses.consonant(table.iloc[0], ["a", "b"]),
        lambda table: Masses([0.5, 0.5], table, frame=["a", "b"]),
        lambda table: Masses.vacuous(["a", "b"]).decide(table),
        lambda table: Masses.vacuous(["a", "b"]).belief(table.iloc[0] > 0),
    ],
)
def test_columns_named_in_another_order_are_not_misread(read):
    table = pd.DataFrame(np.eye(2), columns=["b", "a"])
    read(table[["a", "b"]])
    with pytest.raises(ValueError, match=r"labelled \['b', 'a'\], but the frame's order"):
        read(table)


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]"])
def test_a_nullable_lazy_mask_skips_missing_values(dtype):
    masses = Masses.bayesian(da.eye(4, chunks=2))
    mask = dd.from_pandas(pd.Series([True, None, False, True], dtype=dtype), npartitions=2)
    close(masses[mask].mass, np.eye(4)[[0, 3]])
