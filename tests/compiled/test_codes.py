"""The 8-bit search on each instruction set that this processor can run."""

import os
import subprocess
import sys

import pytest

from evdist.compiled.packs import FEATURES

PROGRAM = """
import numpy as np
from scipy.spatial.distance import cdist
from evdist.centers.coded import CodedSearch, coded_rows
rng = np.random.default_rng(0)
# Whole numbers, so that the true distances are exact. The first rows lie on centres,
# where a product is largest, and spikes are where a pair of products is.
centers = rng.integers(-9, 10, (150, 70)).astype("f4")
centers[:5] = 0
centers[:5, :2] = rng.integers(50, 99, (5, 2))
X = np.vstack([centers, rng.integers(-9, 10, (300, 70)).astype("f4")])
search, squares = CodedSearch(centers, dtype=np.float32), cdist(X, centers, "sqeuclidean")
found = search.nearest(X, 8)
assert (found.ids == np.argsort(squares, axis=1, kind="stable")[:, :8]).all()
assert (found.squares == np.sort(squares, axis=1)[:, :8]).all()
estimated = search.of_rows(coded_rows(X, None, np.float32), 1, tolerance=0.03)
errors = estimated.first_square - squares[np.arange(len(X)), estimated.first]
assert 0 < np.abs(errors).max() < 0.02 * np.square(X[150:]).sum(axis=1).max()
"""
# What each needs beyond the baseline of its architecture.
INSTRUCTIONS = {
    "plain": "",
    "avx2": "+avx2,+fma",
    "avx-vnni": "+avx2,+fma,+avxvnni",
    "avx-512": "+avx512f,+avx512bw",
    "avx-512 vnni": "+avx512f,+avx512bw,+avx512vnni",
    "arm dot product": "+dotprod",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_every_instruction_set_finds_the_nearest_centres(name, tmp_path):
    features = INSTRUCTIONS[name]
    if features and not FEATURES.issuperset(features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    limits = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    environment = os.environ | limits | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
