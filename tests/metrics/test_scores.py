from itertools import combinations

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_blobs
from sklearn.metrics import rand_score

from evdist import ECM, FCM, CredalPartition
from evdist.metrics import credal_rand_index, sweep_n_clusters
from tests.belief.naive import partitions

SIMILARITY = np.array([[1, 0, 0, 0], [0, 1, 0, 0.5], [0, 0, 1, 0.5], [0, 0.5, 0.5, 1]])


def pair_mass(first, second):
    """Empty, same, different, either."""
    mass = np.zeros(4)
    for a, x in first.items():
        for b, y in second.items():
            mass[0 if not (a and b) else 1 if len(a | b) == 1 else 3 if a & b else 2] += x * y
    return mass


@given(st.integers(2, 6).flatmap(lambda n: st.tuples(partitions(n=n), partitions(n=n))))
def test_both_indices_are_means_over_all_pairs(cases):
    (first, firsts), (second, seconds) = cases
    conflicts, distances = [], []
    for i, j in combinations(range(len(firsts)), 2):
        p, q = pair_mass(firsts[i], firsts[j]), pair_mass(seconds[i], seconds[j])
        conflicts.append(p[0] + q[0] - p[0] * q[0] + p[1] * q[2] + p[2] * q[1])
        distances.append(np.sqrt((p - q) @ SIMILARITY @ (p - q) / 2))
    assert credal_rand_index(first, second) == pytest.approx(1 - np.mean(conflicts), abs=1e-10)
    assert credal_rand_index(first, second, kind="jousselme") == pytest.approx(
        1 - np.mean(distances)
    )


@pytest.mark.parametrize("n_labels", [3, 3000])
def test_hard_partitions_give_the_rand_index(n_labels):
    first, second = np.random.default_rng(0).integers(0, n_labels, (2, 20_000))
    second[::2] = first[::2]
    lazy, expected = da.from_array(second, 7000), rand_score(first, second)
    assert credal_rand_index(first, lazy) == pytest.approx(expected, abs=1e-12)
    assert credal_rand_index(first, lazy, kind="jousselme") == pytest.approx(expected, abs=0.005)


def test_the_reference_indices(shared):
    fits = shared("reference/ecm.json")
    known = {fit["name"]: CredalPartition(fit["mass"], fit["focal_sets"]) for fit in fits}
    known["labels"] = shared("data/fourclass.csv")["label"]
    for case in shared("reference/metrics.json")["credal_rand"]:
        for kind in ("consistency", "jousselme"):
            found = credal_rand_index(known[case["a"]], known[case["b"]], kind=kind)
            assert found == pytest.approx(case[kind], abs=1e-9)


def test_the_sweep_on_fourclass(shared):
    data = shared("data/fourclass.csv").drop(columns="label")
    reference = shared("reference/metrics.json")["validity"]
    ecm = ECM(**{name: reference[name] for name in ("focal_sets", "alpha", "beta", "delta")})
    table = sweep_n_clusters(data, reference["n_clusters"], estimator=ecm, random_state=0).table
    assert list(table.nonspecificity) == pytest.approx(reference["nonspecificity"], abs=1e-3)
    assert sweep_n_clusters(data, random_state=0).suggested == 4


@pytest.mark.parametrize(("c", "d"), [(2, 2), (5, 3), (4, 20)])
def test_the_sweep_finds_separate_blobs(c, d):
    data = make_blobs(600, d, centers=c, center_box=(-20, 20), random_state=1)[0]
    sweep = sweep_n_clusters(da.from_array(data, 200), range(2, 8), random_state=0)
    assert sweep.suggested == c
    assert sweep.table.stability[c] == 1


@pytest.mark.parametrize(("side", "n_rows", "most"), [(3, 900, 15), (10, 20_000, 120)])
def test_the_sweep_counts_a_grid_of_blobs(side, n_rows, most):
    data = make_blobs(n_rows, centers=6 * np.array(list(np.ndindex(side, side))), random_state=0)[0]
    sweep = sweep_n_clusters(data, range(2, most), random_state=0)
    assert sweep.suggested == side**2 == sweep.table.nonspecificity.idxmin()
    assert sweep.table.index.tolist() == list(range(2, most))
    moved = sweep_n_clusters(1e-30 * (data + 1e4), [side**2, 2 * side**2], random_state=0)
    assert moved.table.nonspecificity.iloc[0] == pytest.approx(
        sweep.table.nonspecificity.min(), 0.05
    )


@pytest.mark.parametrize("seed", range(3))
def test_neither_wild_rows_nor_tiny_cells_are_clusters(seed):
    data = make_blobs(600, centers=[[0, 0], [7, 0], [0, 7]], random_state=0)[0]
    wild = np.vstack([data, 200 * np.random.default_rng(seed).normal(size=(1 + 4 * seed, 2))])
    assert sweep_n_clusters(wild, range(2, 12), random_state=seed).suggested == 3
    assert sweep_n_clusters(data, range(2, 200), random_state=seed).suggested == 3


def test_the_sweep_on_s2(shared):
    assert sweep_n_clusters(shared("data/s2.csv"), range(2, 41), random_state=0).suggested == 15
    with pytest.warns(UserWarning, match="Try more n_clusters"):
        sweep_n_clusters(shared("data/s2.csv"), range(10, 16), random_state=0)


@pytest.mark.filterwarnings("ignore:The most")
def test_the_sweep_takes_more_clusters_than_distinct_rows():
    sweep = sweep_n_clusters(np.repeat(np.eye(4), 30, axis=0), random_state=0)
    assert np.isfinite(sweep.table.to_numpy()).all()
    assert sweep.suggested == 4


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: credal_rand_index([0, 1], [0, 1, 1]), "got 2 and 3"),
        (lambda: credal_rand_index([0, 1], [0, 1], kind="rand"), "kind must be"),
        (lambda: credal_rand_index([0, 1], [0, 1], n_pairs=5), "for kind='jousselme'"),
        (lambda: sweep_n_clusters(np.eye(20), 5), "must list integers"),
        (lambda: sweep_n_clusters(np.eye(5)), "5 objects, fewer than 10"),
        (lambda: sweep_n_clusters(np.eye(20), estimator=FCM()), "an ECM or an EVCLUS"),
    ],
)
def test_errors_name_the_cause(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
