import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator

import evdist
from evdist.compat import FORMAT
from tests.storage.make_sample import ADDITIONS, answer, checkpointed

SAMPLES = Path(__file__).parents[1] / "storage"


def reopened(archive, resume, folder):
    """Check that all in a sample answers as it did, and give the kinds of objects in it."""
    shutil.unpack_archive(archive, folder)
    answers = dict(np.load(folder / "answers.npz"))
    X, y, kinds = answers.pop("X"), answers.pop("y"), set()
    # These fits have no seed, so only their checkpoints can give the same answers.
    held = {own.name: set(own.iterdir()) for own in folder.glob("checkpoint*")}
    resumed = resume(X, y, folder)
    redone = {
        name
        for name in resumed
        if any(
            own.match("redone.*") or own.match("*communities-0")
            for own in set((folder / name).iterdir()) - held[name]
        )
    }
    assert all(any(own in name for own in ("evclus", "eknnclus", "graph")) for name in redone)
    # A fit that had to start again must at least repeat itself from its new checkpoint.
    again = resume(X, y, folder) if redone else {}
    for name, found in resumed.items():
        expected = answers.pop(name)
        assert_allclose(found, again[name] if name in redone else expected, atol=1e-6, err_msg=name)
    for name, expected in answers.items():
        stored = evdist.load(folder / name)
        assert_allclose(answer(stored, X), expected, atol=1e-6, err_msg=name)
        kinds.add(type(stored))
    return kinds


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_opens_and_answers_as_it_did(version, tmp_path):
    kinds = reopened(SAMPLES / f"format-{version}.zip", checkpointed, tmp_path)
    assert len(kinds) >= 12
    assert sum(issubclass(kind, BaseEstimator) for kind in kinds) >= 8


@pytest.mark.parametrize("name", ADDITIONS)
def test_what_was_added_to_a_format_opens_too(name, tmp_path):
    [archive] = SAMPLES.glob(f"format-*-{name}.zip")
    assert reopened(archive, ADDITIONS[name][1], tmp_path)


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 cannot unpickle the frames of pandas 3")
@pytest.mark.parametrize(("version", "count"), [(1, 19), (3, 82)])
def test_what_a_release_pickled_answers_as_it_did(version, count):
    with zipfile.ZipFile(SAMPLES / f"pickles-{version}.zip") as archive:
        for name in archive.namelist():
            stored, X, expected = pickle.loads(archive.read(name))
            assert_allclose(answer(stored, X), expected, atol=1e-6, err_msg=name)
            again = pickle.loads(pickle.dumps(stored))
            assert_allclose(answer(again, X), expected, atol=1e-6, err_msg=name)
        assert len(archive.namelist()) == count


def test_an_index_of_format_3_that_refined_its_graph_keeps_its_answers_and_recall(tmp_path):
    shutil.unpack_archive(SAMPLES / "joins-3.zip", tmp_path)
    with np.load(tmp_path / "answers.npz") as answers:
        X, expected = answers["X"], answers["query"]
    fifth = np.sort(cdist(X, X))[:, [5]]
    pickled = pickle.loads((tmp_path / "index.pickle").read_bytes())
    for index in (evdist.load(tmp_path / "index"), pickled, pickle.loads(pickle.dumps(pickled))):
        assert_allclose(index.query(X[:50] + 0.1).distances, expected, atol=1e-6)
        assert np.mean(index.graph().distances <= fifth * 1.00001) > 0.97
