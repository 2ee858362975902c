import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evdist.cli import main


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command that must succeed, in an empty folder, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        status, printed = main([*shlex.split(command), "--traceback"]), capsys.readouterr()
        assert status == 0, printed.err
        assert not list(Path().glob(".*"))
        return printed

    return run


@pytest.fixture
def refused(run, capsys):
    """Run a command that must fail with one line and change no file, and return that line."""

    def refused(command, status=1):
        before = contents()
        found, printed = main(shlex.split(command)), capsys.readouterr()
        assert (found, printed.out, printed.err.count("\n")) == (status, "", 1), printed.err
        assert contents() == before
        return printed.err

    return refused


@pytest.fixture
def frame():
    """Three groups, in two columns of unlike units."""
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=300)
    points = np.array([[0, 0], [8, 0], [0, 8]])[group] + rng.normal(size=(300, 2))
    table = pd.DataFrame((points * [1, 3] + [0, 100]).round(3), columns=["x", "y"])
    return table.assign(name=[f"n{row}" for row in range(300)])


@pytest.fixture
def data(run, frame):
    frame[["x", "y"]].to_parquet("in.parquet")
    frame.to_parquet("named.parquet")
    return frame[["x", "y"]]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("evdist.blocks.core.BLOCK_ROWS", 128)
