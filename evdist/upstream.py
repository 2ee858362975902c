"""All that evdist uses of its dependencies' private names. tests/test_upstream.py watches each."""

import copy
import gc
import logging
import mmap
import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import dask.threaded
import numpy as np
from dask.context import thread_state
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef
from fsspec.implementations.local import LocalFileSystem
from numba import types
from numba.core import caching, compiler, config, dispatcher, extending, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.np.ufunc import ufuncbuilder

HasMethods: Any
Interval: Any
StrOptions: Any
validate_parameter_constraints: Any

# Dask: how the names start of from_zarr's layer, and of a dataframe's shuffles and joins.
SOURCE_LAYER = "original-"
REORDERING_TASKS = r"((disk|task|simple|p2p)shuffle|hashjoinp2p|broadcastjoin)-"
# What it calls an index that has no name, in Parquet.
UNNAMED_INDEX = "__null_dask_index__"
# numba: the option not to count references to arrays.
UNCOUNTED = {"_nrt": False}
# The cache that keeps nothing, and has every method that numba calls on one.
NoCache: Any = caching.NullCache


def __getattr__(name: str) -> Any:
    """scikit-learn's constraints on parameters, which take a second to import."""
    if name not in ("HasMethods", "Interval", "StrOptions", "validate_parameter_constraints"):
        raise AttributeError(name)
    return getattr(import_module("sklearn.utils._param_validation"), name)


def set_constraints(cls: Any, constraints: dict[str, list[Any]]) -> None:
    cls._parameter_constraints = constraints


def validate_parameters(estimator: Any) -> None:
    estimator._validate_params()


def add_rows_at(sums: Any, places: Any, weights: Any, rows: Any) -> None:
    """Add ``weights[i] * rows[i]`` to ``sums[places[i]]``, by the loop of scipy's sparse product.

    For a thousand rows, making a sparse array to call it takes as long as the loop does.
    """
    if not (len(places) == len(weights) == len(rows) and sums.flags.c_contiguous):
        raise ValueError("Each row needs a place and a weight, and the sums must be C-ordered.")
    starts, loops = np.arange(len(rows) + 1), import_module("scipy.sparse._sparsetools")
    loops.csc_matvecs(len(sums), *rows.shape, starts, places, weights, rows.ravel(), sums.ravel())


def meta_of(collection: Any) -> Any:
    """A Dask collection's example with no rows, or None for other data."""
    return getattr(collection, "_meta", None)


def index_by_partition(frame: Any) -> Any:
    """A Dask dataframe's index, taken before its columns were picked, so that Dask reads none.

    None unless each of its steps makes a partition from the matching one alone.
    """
    steps, step = import_module("dask.dataframe.dask_expr._expr"), frame.expr
    if not all(isinstance(own, steps.Blockwise) for own in step.walk()):
        return None
    # Where a partition joins several pieces of Parquet, Dask loses its rows if it reads no column.
    plans = (own._plan for own in step.walk() if type(own).__name__ == "ReadParquetFSSpec")
    if any(isinstance(part, list) and len(part) > 1 for plan in plans for part in plan["parts"]):
        return None
    while isinstance(step, steps.Projection):
        step = step.frame
    return import_module("dask.dataframe.dask_expr").new_collection(step).index


def merges_by_partition(frame: Any) -> bool:
    """Whether a Dask dataframe has a merge whose rows follow its partitions, shuffled or not.

    One with a single partition on its right keeps the order of its left.
    """
    merge = import_module("dask.dataframe.dask_expr._merge").Merge
    return any(
        not step.known_divisions
        and (
            step.right.npartitions > 1
            or (step.left.npartitions > 1 and step.how not in ("left", "inner", "leftsemi"))
        )
        for step in frame.expr.find_operations(merge)
    )


def draws_by_partition(frame: Any) -> bool:
    """Whether a Dask dataframe comes from ``sample`` or ``random_split``."""
    return any(type(step).__name__ in ("Sample", "Split") for step in frame.expr.walk())


def parquet_reads(
    frame: Any, types_mapper: Callable[..., Any], read_file: Callable[..., Any]
) -> tuple[Task, ...] | None:
    """A task for each partition, if a Dask dataframe or series is just columns of Parquet.

    ``read_parquet`` itself fails on a ``types_mapper``, since it cannot hash its wrapper of one.
    Local files that need no filter are read by ``read_file(path, row_groups, columns)``.
    """
    step = frame.expr.simplify()
    columns = step.columns
    while type(step).__name__ == "Projection":
        step = step.frame
    if type(step).__name__ != "ReadParquetFSSpec" or step._plan["empty"]:
        return None
    read = copy.copy(step._io_func.project_columns(columns))
    options = read.common_kwargs
    if "arrow_to_pandas" in options:
        return None
    # Dask adds the columns that the names of folders hold, even if they are not wanted.
    in_folders = {own.name for own in options["partitions"]} & {*columns, *(read.index or ())}
    special = in_folders or options["filters"] or any(options.get("read", {}).values())
    if isinstance(read.fs, LocalFileSystem) and not special:
        read.engine, options = _engine_with(read.engine, read_file), options | {"partitions": []}

    def task(part: Any) -> Task:
        own = copy.copy(read)  # since a read changes its options
        own.common_kwargs = options | {"arrow_to_pandas": {"types_mapper": types_mapper}}
        return Task(None, own, part)

    return tuple(task(step._plan["parts"][number]) for number in step._partitions)


def _engine_with(engine: Any, read_file: Callable[..., Any]) -> type:
    """Dask's Parquet engine with another way to read a file, which gives None for an empty one."""

    class Engine(engine):
        multi_support = engine.multi_support  # which is False for a subclass

        @classmethod
        def _read_table(
            cls, path: Any, fs: Any, groups: Any, columns: Any, *more: Any, **options: Any
        ) -> Any:
            table = read_file(path, None if groups == [None] else groups, columns)
            if table is None:
                return engine._read_table(path, fs, groups, columns, *more, **options)
            return table

    return Engine


def zarr_array_in(wrapper: Any) -> Any:
    """What lies at the bottom of the adapters that xarray puts around a store's array."""
    while type(wrapper).__module__.startswith("xarray."):
        wrapper = getattr(wrapper, "array", getattr(wrapper, "_array", None))
    return wrapper


def with_arguments(layer: Any, indices: tuple[Any, ...]) -> Any:
    """A copy of a blockwise layer, with other arguments."""
    layer = copy.copy(layer)
    layer.indices = indices
    vars(layer).pop("_cached_dict", None)
    return layer


def as_tasks(graph: dict[Any, Any]) -> dict[Any, Any]:
    """A graph whose values are all ``GraphNode``s, and none a tuple or plain data."""
    return import_module("dask._task_spec").convert_legacy_graph(graph)


def with_new_keys(graph: dict[Any, Any], suffix: str) -> dict[Any, Any]:
    """The same graph, with this added to the name in each key but those of futures.

    Dask's ``clone`` renames the keys that a task refers to only in some kinds of layers.
    """
    futures = {key: value for key, value in graph.items() if isinstance(value, TaskRef)}
    tasks = as_tasks(graph)
    new = {
        key: (f"{key[0]}{suffix}", *key[1:]) if isinstance(key, tuple) else f"{key}{suffix}"
        for key in tasks.keys() - futures.keys()
    }
    # The key of a peer-to-peer shuffle's barrier ends in the shuffle's id, so that changes too.
    ids = {task.spec.id for task in tasks.values() if hasattr(task, "spec")}
    if ids:
        tasks = {key: _with_new_shuffle_ids(task, ids, suffix) for key, task in tasks.items()}
    return {name: tasks[key].substitute(new, name) for key, name in new.items()} | futures


def _with_new_shuffle_ids(task: Any, ids: set[str], suffix: str) -> Any:
    if isinstance(task, str):
        return task + suffix if task in ids else task
    if not isinstance(task, Task):
        return task
    task = copy.copy(task)
    task.args = tuple(_with_new_shuffle_ids(own, ids, suffix) for own in task.args)
    task._token = task._repr = None
    if hasattr(task, "spec"):
        task.spec = replace(task.spec, id=task.spec.id + suffix)
    return task


def annotate_on_scheduler(scheduler: Any, key: Any, annotations: dict[str, Any]) -> None:
    """Give a task that has just arrived these annotations, beside those that it came with."""
    task = scheduler.tasks[key]
    scheduler._apply_annotations([task], {}, (task.annotations or {}) | annotations)


def forget_dask_threads() -> list[Any]:
    """After a fork, drop Dask's thread pools. Return the clients that the parent had."""
    dask.threaded.default_pool, dask.threaded.pools_lock = None, threading.Lock()
    dask.threaded.main_thread = threading.current_thread()
    dask.threaded.pools.clear()
    distributed = sys.modules.get("distributed")
    return list(distributed.Client._instances) if distributed else []


def running_key() -> Any:
    """The key of the task that this thread runs for a worker, or None."""
    return getattr(thread_state, "key", None)


def _p2p(module: str = "_core") -> Any:
    return import_module(f"distributed.shuffle.{module}")  # slow to import


@dataclass(frozen=True)
class PeerShuffle:
    """Dask's peer-to-peer shuffle, for tuples of arrays. Dask offers it for collections only.

    Tasks ``send``, a ``barrier`` that depends on them all calls ``finish``, and its dependents
    ``receive``. Dask runs them all again if a worker is lost in between.
    """

    id: str
    n_targets: int
    first: int  # the place of target 0 among the workers
    disk: bool

    def barrier(self, function: Callable[..., Any], *arguments: Any) -> Task:
        """The scheduler finds this task by its key, and the shuffle in it."""
        return _p2p().P2PBarrierTask(_p2p().barrier_key(self.id), function, *arguments, spec=self)

    def send(self, sender: int, pieces: dict[int, Any]) -> int:
        """Hand over a piece for some of the targets. Gives the number of this attempt.

        The arrays must export buffers, and must not change: Dask sends them after this returns.
        """
        pieces = {target: _packed(piece) for target, piece in pieces.items()}
        with _p2p().handle_transfer_errors(self.id):
            return _p2p().get_worker_plugin().add_partition(pieces, sender, self.id)

    def finish(self, attempts: Sequence[int]) -> int:
        return _p2p().p2p_barrier(self.id, *attempts)

    def receive(self, attempt: int, target: int) -> list[tuple[int, Any]]:
        """A target's senders with their pieces, in any order. The arrays may map a file."""
        with _p2p().handle_unpack_errors(self.id):
            found = _p2p().get_worker_plugin().get_output_partition(self.id, attempt, target)
        if isinstance(found, OSError):
            raise found
        return [(k, pickle.loads(own) if isinstance(own, bytes) else own) for k, own in found]

    # What Dask asks of a ShuffleSpec.

    @property
    def output_partitions(self) -> range:
        return range(self.n_targets)

    def pick_worker(self, target: int, workers: Sequence[str]) -> str:
        # The same in every shuffle, so that rows arrive where their block's other rows did.
        return sorted(workers)[(self.first + target) % len(workers)]

    def create_new_run(self, worker_for: dict[int, str], span_id: str | None) -> Any:
        _p2p("_scheduler_plugin").logger.addFilter(_is_news)
        if allowed := _allowed_workers(_p2p().barrier_key(self.id)):
            worker_for = {target: self.pick_worker(target, allowed) for target in worker_for}
        return _p2p().ShuffleSpec.create_new_run(self, worker_for, span_id)

    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: Any
    ) -> Any:
        worker = plugin.worker
        return _run_class()(
            worker_for,
            id=self.id,
            run_id=run_id,
            span_id=span_id,
            local_address=worker.address,
            directory=str(Path(worker.local_directory, f"shuffle-{self.id}-{run_id}")),
            executor=plugin._executor,
            rpc=worker.rpc,
            digest_metric=worker.digest_metric,
            scheduler=worker.scheduler,
            memory_limiter_disk=plugin.memory_limiter_disk,
            memory_limiter_comms=plugin.memory_limiter_comms,
            disk=self.disk,
            loop=worker.loop,
        )


def _allowed_workers(barrier: str) -> list[str]:
    """On the scheduler: those that ``dask.annotate`` leaves to a shuffle, if it restricts them.

    Dask picks receivers whatever their resources, and then waits for ever.
    """
    for scheduler in import_module("distributed").Scheduler._instances:
        if task := scheduler.tasks.get(barrier):
            for receiver in task.dependents:  # which could else run anywhere on the hosts, unpinned
                receiver.host_restrictions = None
            return [worker.address for worker in scheduler.valid_workers(task) or ()]
    return []


def _packed(piece: tuple[Any, ...]) -> Any:
    """Large arrays travel without a copy. Small ones are quicker as one string of bytes."""
    small = sum(array.nbytes for array in piece) < 2**16
    return pickle.dumps(piece, protocol=5) if small else piece


def _is_news(record: logging.LogRecord) -> bool:
    """The scheduler warns as each shuffle starts and ends, and a fit may have hundreds."""
    return not re.match(r"Shuffle evdist-\w+ (initialized|deactivated)", record.getMessage())


@cache
def _run_class() -> type:
    base: Any = _p2p().ShuffleRun

    class Run(base):
        """One attempt at a ``PeerShuffle``, on one worker.

        Dask takes an error of the disk for one of the network, and hides it. So this keeps the
        error, drops the rows that follow, and hands the error to the receiving tasks.
        """

        def __init__(self, worker_for: dict[int, str], **options: Any) -> None:
            self.worker_for, self.filled = worker_for, set[tuple[int]]()
            self.folder = Path(options["directory"]).parent
            self.disk_error: str | None = None
            with self._noting_disk_errors():
                super().__init__(**options)
            if self.disk_error:
                super().__init__(**options | {"disk": False})

        @contextmanager
        def _noting_disk_errors(self) -> Iterator[None]:
            try:
                yield
            except OSError as error:
                self.disk_error = str(error.__cause__ or error)

        def _get_assigned_worker(self, target: int) -> str:
            return self.worker_for[target]

        def _shard_partition(self, pieces: dict[int, Any], sender: int) -> dict[str, Any]:
            messages: dict[str, Any] = {}
            for target, piece in pieces.items():
                _, own = messages.setdefault(self.worker_for[target], (sender, []))
                own.append((target, piece))
            return messages

        async def _receive(self, messages: list[Any]) -> None:
            self.raise_if_closed()
            arrived: dict[tuple[int], list[Any]] = {}
            for sender, pieces in messages:
                if sender not in self.received:  # a message may be sent twice
                    self.received.add(sender)
                    for target, piece in pieces:
                        arrived.setdefault((target,), []).append((sender, piece))
                        self.total_recvd += sizeof(piece)
            self.filled.update(arrived)
            if self.disk_error:
                return
            try:
                with self._noting_disk_errors():
                    await self._write_to_disk(arrived)
            except Exception as error:
                self._exception = error
                raise

        def _get_output_partition(self, target: int, key: Any, **_: Any) -> list[Any] | OSError:
            if not self.disk_error:
                with self._noting_disk_errors():
                    batches = self._read_from_disk((target,)) if (target,) in self.filled else []
                    return [piece for batch in batches for piece in batch]
            return OSError(
                f"The worker {self.local_address} could not keep the rows of a shuffle in "
                f"{self.folder}: {self.disk_error}. Make room there, or start it with another "
                "--local-directory."
            )

        def read(self, path: Path) -> tuple[list[Any], int]:
            with path.open("rb") as file:
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            return list(_p2p("_pickle").unpickle_bytestream(data)), len(data)

        def deserialize(self, batch: Any) -> Any:
            return batch

    return Run


def cached_and_interruptible(compiled: Any, cache: Any) -> Any:
    if type(compiled) is CPUDispatcher:  # as it is unless NUMBA_DISABLE_JIT is set
        compiled._cache = cache  # where cache=True puts numba's own
        compiled.__class__ = _Interruptible
    return compiled


def is_kernel(compiled: Any) -> bool:
    return type(compiled) is _Interruptible


def source_of_jitted(value: Any) -> tuple[Any, ...]:
    """The Python function and the options behind a jitted function or an intrinsic, or ()."""
    if isinstance(value, dispatcher.Dispatcher):
        return value.py_func, value.targetoptions, value.locals
    return (value._defn,) if isinstance(value, extending._Intrinsic) else ()


def cache_folders(function: Any) -> list[Path]:
    """NUMBA_CACHE_DIR or else the folder beside the source, and then the user's cache folder."""
    file = function.__code__.co_filename
    first = caching.UserProvidedCacheLocator if config.CACHE_DIR else caching.InTreeCacheLocator
    locators = () if file.startswith("<") else (first, caching.UserWideCacheLocator)
    return [Path(locator(function, file).get_cache_path()) for locator in locators]


def describe_target(signature: Any, codegen: Any) -> tuple[Any, ...]:
    """What machine code is made for: the types of the arguments, the processor, and settings."""

    def named_tuples(kind: Any) -> list[Any]:
        """Numba's name for one leaves out its fields."""
        if not isinstance(kind, tuple | types.BaseTuple):
            return []
        own = [kind.instance_class] if isinstance(kind, types.BaseNamedTuple) else []
        return own + [found for member in kind for found in named_tuples(member)]

    classes = [(own.__module__, own._fields) for own in named_tuples(signature)]
    return repr(signature), classes, codegen.magic_tuple(), repr(config.OPT), config.BOUNDSCHECK


def dump_machine_code(compiled: Any) -> bytes | None:
    """None for code that holds addresses of this process."""
    if compiled.lifted or compiled.library.has_dynamic_globals:
        return None
    return serialize.dumps(compiled._reduce())


def load_machine_code(code: bytes, context: Any) -> Any:
    return compiler.CompileResult._rebuild(context, *pickle.loads(code))


class _Interruptible(CPUDispatcher):
    """Numba reports a Ctrl-C that comes while a kernel runs as the cause of a SystemError."""

    def compile(self, signature: Any) -> Any:
        """The compiler makes so many objects that collecting garbage takes a tenth of its time."""
        with global_compiler_lock:
            collects = gc.isenabled()
            gc.disable()
            try:
                return super().compile(signature)
            finally:
                if collects:
                    gc.enable()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().__call__(*arguments, **options)
        except SystemError as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt | SystemExit):
                raise cause from None
            raise


@contextmanager
def caching_with(cache: type) -> Iterator[None]:
    """Give this class of cache to the functions that are declared with ``cache=True`` meanwhile."""
    _use_cache(cache)
    try:
        yield
    finally:
        _use_cache(caching.FunctionCache)


def _use_cache(cache: type) -> None:
    for module in (dispatcher, ufuncbuilder):
        vars(module)["FunctionCache"] = cache
