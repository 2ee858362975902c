import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator

import evdist
from evdist.storage.versions import FORMAT
from tests.storage.make_sample import answer, checkpointed


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_opens_and_answers_as_it_did(version, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{version}.zip"), tmp_path)
    answers = dict(np.load(tmp_path / "answers.npz"))
    X, y, kinds = answers.pop("X"), answers.pop("y"), set()
    # These fits have no seed, so only their checkpoints can give the same answers.
    for name, found in checkpointed(X, y, tmp_path).items():
        assert_allclose(found, answers.pop(name), atol=1e-6, err_msg=name)
    for name, expected in answers.items():
        stored = evdist.load(tmp_path / name)
        assert_allclose(answer(stored, X), expected, atol=1e-6, err_msg=name)
        kinds.add(type(stored))
    assert len(kinds) >= 12
    assert sum(issubclass(kind, BaseEstimator) for kind in kinds) >= 8
