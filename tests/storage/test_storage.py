import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from hypothesis import given, settings
from numpy.testing import assert_array_equal

import evdist
from evdist import CredalPartition, Masses
from evdist.blocks.core import Blocks
from evdist.records import storable
from tests.belief.naive import assert_same, partitions


@storable("TestBox")
class Box(NamedTuple):
    content: object


Box.__module__ = "evdist.tests"


def hard(n_rows=300_000):
    """Three chunks, the last two of which are all zeros in ``sets``."""
    return CredalPartition.from_labels(da.from_array(1 * (np.arange(n_rows) < 9), chunks=70_000))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@settings(max_examples=15)
@given(partitions())
def test_masses_come_back_as_they_were(case):
    masses, dicts = case
    evdist.save(masses, "memory://masses")
    loaded = evdist.load("memory://masses")
    assert_same(loaded, dicts)
    assert type(loaded) is CredalPartition
    assert type(loaded.mass) is type(masses.mass)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["x", "y", "x"], name="key"),
        pd.RangeIndex(10, 40, 10),
        pd.DatetimeIndex(["2020-01-01", "2021-01-01", "2020-06-01"], tz="UTC"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["p", None]),
    ],
)
def test_the_index_and_the_names_are_kept(index, tmp_path):
    frame = ["one", 2, ("t", 3.5)]
    partition = CredalPartition.from_fuzzy(pd.DataFrame(np.eye(3), index), frame)
    evdist.save(partition, tmp_path)
    assert evdist.load(tmp_path).frame == tuple(frame)
    pd.testing.assert_frame_equal(evdist.load(tmp_path).to_frame(), partition.to_frame())


def test_workers_write_and_read(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = dd.from_pandas(pd.DataFrame(np.eye(3)[np.arange(50) % 3]), npartitions=5)
    partition = CredalPartition.from_fuzzy(rows[rows[0] == 0])
    evdist.save(partition, "relative")
    table = evdist.load("relative").to_frame()
    pd.testing.assert_frame_equal(table.compute(), partition.to_frame().compute())
    with pytest.raises(FileNotFoundError, match="workers cannot see it"):
        evdist.save(partition, "memory://each-process-has-its-own")


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, "é", -np.inf, (1, {"a": b"\0", 3: frozenset([4])})],
        np.float32(0.1),
        np.arange(60.0).reshape(5, 4, 3),
        np.array([np.nan, 1], "f4"),
        np.empty((0, 3)),
        np.array(["a", "bc"]),
        np.array(["a", None, (1, 2)], object),
        np.array(["2020-01-01"], "M8[D]"),
        pd.DataFrame({"a": [1.0, 2], "b": ["x", "y"]}, [4, 5]),
    ],
)
def test_plain_values_come_back_exactly(value, tmp_path):
    evdist.save(Box(value), tmp_path)
    assert repr(evdist.load(tmp_path).content) == repr(value)


def test_large_values_come_back_lazily(tmp_path):
    grid = np.arange(24.0).reshape(2, 3, 4)
    rows = Blocks.from_dask(da.from_array(grid[0], chunks=((2, 0, 1), 4)))
    stored = zarr.create_array({}, data=grid, chunks=(1, 2, 2))
    evdist.save(Box([da.from_array(grid, 2), stored, rows, scipy.sparse.eye(30)]), tmp_path)
    first, second, rows, sparse = evdist.load(tmp_path).content
    assert_array_equal(first.compute(), grid)
    assert_array_equal(second.compute(), grid)
    assert (rows.lazy, rows.lengths) == (True, (2, 0, 1))
    assert_array_equal(rows.compute(), grid[0])
    assert_array_equal(sparse.toarray(), np.eye(30))


def test_a_function_is_supplied_again(tmp_path):
    evdist.save(Box(len), tmp_path)
    assert evdist.load(tmp_path, content=abs).content is abs
    with pytest.raises(ValueError, match=r"load\(path, content=function\)"):
        evdist.load(tmp_path)
    with pytest.raises(TypeError, match="got metric"):
        evdist.load(tmp_path, content=abs, metric=abs)


def test_a_loaded_result_can_replace_its_own_store(tmp_path):
    evdist.save(hard(), tmp_path)
    evdist.save(evdist.load(tmp_path).discount(0.25), tmp_path)
    assert_array_equal(evdist.load(tmp_path).mass_of(...), 0.25)
    assert len(list(tmp_path.glob("data-*"))) == 1


def test_a_missing_chunk_is_never_read_as_zeros(tmp_path):
    evdist.save(hard(), tmp_path)
    opened = evdist.load(tmp_path)
    next(tmp_path.glob("*/*/sets/c.1.0")).unlink()
    with pytest.raises(FileNotFoundError, match=r"sets/c\.1\.0 is missing"):
        evdist.load(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"sets/c\.1\.0 is missing"):
        opened.labels().compute()


@pytest.mark.parametrize("earlier", [False, True])
def test_a_killed_save_leaves_the_earlier_one_or_nothing(earlier, tmp_path):
    if earlier:
        evdist.save(Masses.logical(1, 2), tmp_path)
    script = """
import os, sys, dask, dask.array as da, evdist
def die_at_last(block, block_id=None):
    return os._exit(9) if block_id == (0, 0) and len(block) else block
dask.config.set(scheduler="sync")
mass = da.ones((400_000, 1), chunks=2**17).map_blocks(die_at_last, meta=da.ones((0, 0))._meta)
evdist.save(evdist.Masses(mass, [[1, 1]]), sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == 9
    assert len(list(tmp_path.glob("data-*"))) == 1 + earlier
    if earlier:
        assert evdist.load(tmp_path).to_dict() == {(1,): 1}
    else:
        with pytest.raises(FileNotFoundError, match="interrupted"):
            evdist.load(tmp_path)
    evdist.save(Masses.vacuous(2), tmp_path)
    assert len(list(tmp_path.glob("data-*"))) == 1


def test_a_failed_save_changes_nothing(tmp_path):
    evdist.save(Masses.vacuous(2), tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="sum to 1"):
        evdist.save(Masses(da.zeros((5, 1)), [[1]]), tmp_path)
    assert contents(tmp_path) == before


def add_notes(folder):
    (next(folder.glob("data-*")) / "notes.txt").write_text("mine")
    return r"notes\.txt, which evdist did not write"


def raise_format(folder):
    marker = json.loads((folder / "zarr.json").read_text())
    marker["attributes"]["evdist"]["format"] = 99
    (folder / "zarr.json").write_text(json.dumps(marker))
    return "has format 99"


def replace_by_an_array(folder):
    zarr.create_array(folder, data=np.ones(3), overwrite=True)
    return "evdist did not write it"


@pytest.mark.parametrize("spoil", [add_notes, raise_format, replace_by_an_array])
def test_what_is_not_ours_is_refused_and_kept(spoil, tmp_path):
    evdist.save(Masses.vacuous(2), tmp_path)
    message, before = spoil(tmp_path), contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        evdist.load(tmp_path)
    with pytest.raises(ValueError, match=message):
        evdist.save(Masses.vacuous(3), tmp_path)
    assert contents(tmp_path) == before


def test_paths_that_hold_no_store(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(ValueError, match="is a file"):
        evdist.save(Masses.vacuous(2), tmp_path / "file")
    with pytest.raises(FileNotFoundError, match="nothing there"):
        evdist.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="read as a pattern"):
        evdist.save(Masses.vacuous(2), "memory://run[1]")
    with pytest.raises(TypeError, match="got ndarray"):
        evdist.save(np.ones(3), tmp_path / "array")


def test_a_desktop_s_litter_is_ignored(tmp_path):
    evdist.save(Masses.vacuous(2), tmp_path)
    Path(tmp_path, ".DS_Store").touch()
    assert evdist.load(tmp_path).is_vacuous().all()


def test_a_chunk_cut_short_is_named(tmp_path):
    evdist.save(Masses.vacuous(2), tmp_path)
    chunk = next(tmp_path.glob("*/*/mass/c.0.0"))
    chunk.write_bytes(chunk.read_bytes()[:-5])
    with pytest.raises(ValueError, match="mass is damaged"):
        evdist.load(tmp_path)


def test_parameters_may_be_paths_and_ranges(tmp_path):
    evdist.save(evdist.DensityClustering(store=tmp_path / "grids"), tmp_path / "model")
    assert evdist.load(tmp_path / "model").store == str(tmp_path / "grids")
    evdist.save(evdist.EKNNClus(init=range(3)), tmp_path / "model", overwrite=True)
    assert evdist.load(tmp_path / "model").init == [0, 1, 2]


def test_a_save_of_another_class_needs_overwrite(tmp_path):
    model = evdist.ECM(2).fit([[0.0], [0.1], [5.0], [5.1]])
    for first, second in (model, model.partition_), (model.partition_, evdist.FCM()):
        evdist.save(first, tmp_path)
        with pytest.raises(FileExistsError, match=rf"saved {type(first).__name__}.*overwrite=True"):
            evdist.save(second, tmp_path)
        assert type(evdist.load(tmp_path)) is type(first)
        evdist.save(second, tmp_path, overwrite=True)
        assert type(evdist.load(tmp_path)) is type(second)


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: evdist.make_pipeline(evdist.TableEncoder(), model),
        lambda model: evdist.Standardized(model, [0], [1]),
    ],
)
def test_a_wrapper_of_another_model_needs_overwrite(wrap, calibrated, tmp_path):
    y = np.arange(100) % 2
    X = (5 * y + np.linspace(0, 1, 100))[:, None]
    first, second = (wrap(kind(2).fit(X)).fit(X) for kind in (evdist.ECM, evdist.FCM))
    if calibrated:
        first, second = (evdist.Calibrated(own).fit(X, y) for own in (first, second))
    evdist.save(first, tmp_path)
    evdist.save(first, tmp_path)
    with pytest.raises(FileExistsError, match=r"saved \S+\(ECM\)+, which this \S+\(FCM\)"):
        evdist.save(second, tmp_path)
    evdist.save(second, tmp_path, overwrite=True)
    evdist.save(second, tmp_path)


@pytest.mark.filterwarnings("ignore:Object at index is not recognized")
def test_zarr_itself_finds_the_masses_of_a_saved_partition(tmp_path):
    table = pd.DataFrame({"x": [0.0, 0.1, 5.0, 5.1]}, list("abcd"))
    partition = evdist.FCM(2, random_state=0).fit(table).partition_
    evdist.save(partition, tmp_path)
    members = dict(zarr.open_group(tmp_path, mode="r").members(max_depth=None))
    [name] = [name for name in members if name.endswith("/mass")]
    np.testing.assert_array_equal(members[name][:], partition.mass)
