"""Reports and stores that skip the masses, against those that read them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

import evdist
from evdist import ECM, FCM, CredalPartition

X, _ = make_blobs(20_001, 3, centers=5, cluster_std=2.5, random_state=0)
X[:40] *= 50
GRID = np.indices((150, 150)).reshape(2, -1).T % 9 - 4.0  # with many exact ties
NO_SINGLE = [[0, 0, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 0, 1]]
CASES = {
    "default": (ECM(5), X),
    "float32": (ECM(5, metric="cosine"), X.astype(np.float32)),
    "root": (ECM(4, beta=2.5, focal_sets="full", tol=0.01), X),
    "no single": (ECM(3, focal_sets=np.array(NO_SINGLE, bool), beta=2, tol=0.01), X),
    "two": (ECM(2), X),
    "ties": (ECM(2, init=[[-2, 0], [2, 0]], beta=2, delta=4, tol=1), GRID),
    "FCM": (FCM(5, tol=0.01), X[40:]),
    "noise": (FCM(5, delta=9, tol=0.01), X),
}


def assert_reports_of_its_masses(partition):
    plain = CredalPartition(np.asarray(partition.mass), partition.focal_sets)
    frame = partition.to_frame()
    frame = frame if isinstance(frame, pd.DataFrame) else frame.compute()
    frames = (own.astype({"clusters": str}) for own in (frame, plain.to_frame()))
    pd.testing.assert_frame_equal(*frames, rtol=1e-12, check_index_type=False)
    pd.testing.assert_frame_equal(partition.summary(), plain.summary())
    assert_array_equal(partition.outliers(), plain.outliers())
    assert_array_equal(partition.labels(), plain.labels())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_reports_and_stores_equal_those_of_the_masses(name, lazy, tmp_path):
    model, data = CASES[name]
    data = da.from_array(data, ((7000, 0, 1, len(data) - 7001), -1)) if lazy else data
    partition = model.set_params(random_state=0).fit(data).partition_
    assert_reports_of_its_masses(partition)
    for folder in ("first", "again"):
        evdist.save(partition, tmp_path / folder)
        partition, before = evdist.load(tmp_path / folder), partition
        assert_array_equal(partition.mass, before.mass)
    assert_reports_of_its_masses(partition)


def test_repeated_rows_take_little_room(tmp_path):
    evdist.save(ECM(5, random_state=0).fit(GRID).partition_, tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.glob("*/*/mass/c.*")) < 4 * len(GRID)


def test_focal_sets_that_a_user_replaces_are_used():
    model = ECM(5, random_state=0).fit(X)
    model.focal_sets_ = model.focal_sets_[:6]
    assert model.predict_mass(X[:3]).mass.shape == (3, 6)


def test_a_store_holds_a_number_for_each_cluster_and_notices_damage(tmp_path):
    evdist.save(ECM(5, random_state=0).fit(X).partition_, tmp_path)
    [chunk] = tmp_path.glob("*/*/mass/c.0.0")
    content = chunk.read_bytes()
    assert len(content) < 8.01 * 5 * len(X)
    for damaged in (content[:-9], content[:99] + bytes([content[99] ^ 1]) + content[100:]):
        chunk.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            evdist.load(tmp_path)


@pytest.mark.parametrize("count", [5, 140])
def test_labels_that_come_with_the_criterion_are_the_partition_s(count, each_path):
    points, _ = make_blobs(4000, 3, centers=count, random_state=0)
    weights = np.random.default_rng(0).random(len(points))
    model = ECM(count, random_state=0).fit(points, sample_weight=weights)
    assert_array_equal(model.labels_, model.partition_.labels())
    assert model.labels_.dtype == np.int64
    assert model.criterion_ == pytest.approx(-model.score(points, sample_weight=weights))
