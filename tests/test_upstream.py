"""Each private name that evdist/upstream.py uses. A failure here is a change in a dependency."""

import inspect
import re
from numbers import Integral
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import dask.threaded
import numba
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dask.blockwise import Blockwise
from distributed import Client
from distributed.shuffle import _core, _pickle
from numba.core import caching, dispatcher
from numba.core.registry import CPUDispatcher
from numba.np.ufunc import ufuncbuilder
from sklearn.cluster import KMeans

import evdist
from evdist import upstream
from evdist.compiled.cache import KernelCache
from evdist.intake import parquet
from evdist.intake.vectors import kept_in_arrow


def test_scikit_learn_validates_by_constraints():
    words = upstream.StrOptions({"auto"})
    allowed = [
        words,
        upstream.Interval(Integral, 1, None, closed="left"),
        upstream.HasMethods("fit"),
    ]
    upstream.validate_parameter_constraints({"k": allowed}, {"k": "auto"}, "f")
    cls = type("Model", (KMeans,), {})
    upstream.set_constraints(cls, {"n_clusters": allowed})
    with pytest.raises(ValueError, match="'n_clusters' parameter of Model"):
        upstream.validate_parameters(cls(0))


def test_dask_keeps_an_example_of_a_collection():
    assert upstream.meta_of(da.ones((3, 2), dtype="f4")).dtype == "f4"
    assert list(upstream.meta_of(dd.from_pandas(pd.DataFrame({"a": [1]}), 1))) == ["a"]


def test_dask_gives_an_index_without_reading_columns(tmp_path):
    pd.DataFrame({"a": [1, 2], "b": [3, 4]}, [7, 9]).to_parquet(tmp_path / "t.parquet")
    frame = dd.read_parquet(tmp_path / "t.parquet")
    index = upstream.index_by_partition(frame["a"])
    assert index.compute().tolist() == [7, 9]
    assert list(index.optimize(fuse=False).expr.walk())[-1].columns == []
    assert upstream.index_by_partition(frame.shuffle("a")) is None


def test_dask_names_the_layer_of_a_source_so(tmp_path):
    da.ones(4, chunks=2).to_zarr(tmp_path / "a.zarr")
    layers = da.from_zarr(tmp_path / "a.zarr").dask.layers
    assert any(name.startswith(upstream.SOURCE_LAYER) for name in layers)


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_dask_names_the_tasks_of_shuffles_and_joins_so(method):
    frame = dd.from_pandas(pd.DataFrame({"a": range(9)}), 3)
    with dask.config.set({"dataframe.shuffle.method": method}):
        merges = [frame.merge(frame + 1, on="a", broadcast=own) for own in (False, True)]
        for own in frame.shuffle("a"), *merges:
            names = [key[0] for key in own.optimize().__dask_graph__()]
            assert any(re.match(upstream.REORDERING_TASKS, name) for name in names)
    assert upstream.merges_by_partition(merges[0])
    assert not upstream.merges_by_partition(frame.merge(frame.compute(), on="a"))
    assert upstream.UNNAMED_INDEX == dd.io.parquet.core.NONE_LABEL


@pytest.mark.parametrize("folders", [[], ["c"]])
@pytest.mark.parametrize(
    "how", [{}, {"split_row_groups": True}, {"index": "a"}, {"filters": [("a", ">", 3)]}]
)
def test_dask_reads_parquet_so(tmp_path, monkeypatch, folders, how):
    monkeypatch.setattr(parquet, "BATCH_VALUES", 3)
    columns = {"a": range(30), "b": np.arange(60.0).reshape(30, 2).tolist(), "c": [2, 5] * 15}
    table = pd.DataFrame(columns, pd.Index(np.arange(30) ** 2, name="k"))
    table["d"] = pd.Categorical(list("xyz") * 10)
    table = pa.Table.from_pandas(table)
    for start in 0, 10, 20:
        name = f"{start:02}-{{i}}.parquet"
        pq.write_to_dataset(
            table[start:][:10], tmp_path, folders, basename_template=name, row_group_size=4
        )
    if not folders:
        pq.write_table(table[:0], tmp_path / "15.parquet")
    frame, files = dd.read_parquet(tmp_path, **how), []

    def read_file(*given):
        files.append(given)
        return parquet.read_in_batches(*given)

    chosen = frame["b"], frame[["d", "b"]], frame[["c", "b"]].partitions[1:]
    for own in *chosen, frame if "index" in how else frame[frame["a"] > 3]:
        if reads := upstream.parquet_reads(own, kept_in_arrow, read_file):
            found, expected = pd.concat([read({}) for read in reads]), pd.DataFrame(own.compute())
            assert isinstance(found["b"].dtype, pd.ArrowDtype)
            assert (found.index.tolist(), list(found)) == (expected.index.tolist(), list(expected))
            found, expected = (pa.table(one).to_pydict() for one in (found, expected))
            assert found == expected
    assert upstream.parquet_reads(frame["b"], kept_in_arrow, read_file)
    assert bool(files) == ("filters" not in how)
    if "index" not in how:
        assert upstream.parquet_reads(frame[["a"]] + 1, kept_in_arrow, read_file) is None
    assert upstream.parquet_reads(frame[["d"]].dropna(), kept_in_arrow, read_file) is None


def test_dask_caches_the_tasks_of_a_blockwise_layer_so():
    array = da.ones(4, chunks=2) + 1
    layer = array.dask.layers[array.name]
    assert isinstance(layer, Blockwise)
    assert dict(layer)
    assert "_cached_dict" in vars(layer)
    assert "_cached_dict" not in vars(upstream.with_arguments(layer, layer.indices))


def test_dask_keeps_its_threads_and_clients_here():
    assert {"default_pool", "pools", "pools_lock", "main_thread"} <= set(vars(dask.threaded))
    assert all(isinstance(client, Client) for client in Client._instances)


def test_distributed_asks_this_of_a_peer_to_peer_shuffle():
    """tests/cluster/test_shuffles.py runs one."""
    spec = upstream.PeerShuffle("evdist-0", 3, 1, disk=True)
    assert all(hasattr(spec, name) for name in _core.ShuffleSpec.__abstractmethods__)
    assert not inspect.isabstract(upstream._run_class())
    assert [spec.pick_worker(k, ["b", "a"]) for k in spec.output_partitions] == ["b", "a", "b"]
    barrier = spec.barrier(len, ())
    assert (_core.id_from_key(barrier.key), barrier.spec) == (spec.id, spec)
    assert barrier.block_fusion


def test_distributed_reads_back_what_its_disk_buffer_writes():
    frames = [frame for k in range(2) for frame in _pickle.pickle_bytelist([k, np.arange(9)])]
    found = [(k, array.sum()) for k, array in _pickle.unpickle_bytestream(b"".join(frames))]
    assert found == [(0, 36), (1, 36)]


def test_numba_caches_through_these():
    compiled = numba.njit(lambda: 1)
    assert type(compiled) is CPUDispatcher
    assert isinstance(compiled._cache, caching.NullCache)
    assert dispatcher.FunctionCache is ufuncbuilder.FunctionCache is caching.FunctionCache
    for name in ("load_overload", "save_overload"):
        ours, theirs = (getattr(own, name) for own in (KernelCache, caching.FunctionCache))
        assert len(inspect.signature(ours).parameters) == len(inspect.signature(theirs).parameters)


def test_numba_shows_the_source_of_what_it_compiles():
    def plain(typer):
        pass

    for wrap in numba.njit, numba.extending.intrinsic:
        assert upstream.source_of_jitted(wrap(plain))[0] is plain


def test_numba_can_leave_arrays_uncounted():
    with pytest.raises(Exception, match="NRT required but not enabled"):
        numba.njit(**upstream.UNCOUNTED)(lambda: np.ones(2))()


def test_dask_turns_tuples_and_data_into_tasks():
    tasks = upstream.as_tasks({"a": 1, "b": (abs, "a")})
    assert tasks["b"].substitute({"a": "c"}, "d")({"c": -2}) == 2
    assert tasks["a"]({}) == 1


def test_no_other_module_imports_a_private_name():
    private = re.compile(
        r"^\s*(from \S*\._|import \S*\._|from \S+ import .*\b_[a-z])", re.MULTILINE
    )
    sources = Path(evdist.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("order", "CF")
def test_scipy_adds_weighted_rows_in_place(dtype, order):
    generator = np.random.default_rng(0)
    rows, weights = np.array(generator.random((50, 3)), dtype, order=order), generator.random(50)
    places, sums, expected = generator.integers(4, size=50), np.ones((5, 3), dtype), np.ones((5, 3))
    upstream.add_rows_at(sums, places.astype("i1"), weights.astype(dtype), rows)
    np.add.at(expected, places, weights[:, None] * rows)
    np.testing.assert_allclose(sums, expected, rtol=1e-5)
    with pytest.raises(ValueError, match="needs a place"):
        upstream.add_rows_at(sums, places[1:], weights, rows)
