"""Compiling on a cluster that starts cold: on all hosts at once, and only what the fit calls.

A fit calls a kernel on the client's sample, and then on each worker's blocks. Each process would
compile it only when the one before had finished. So a process that starts on a kernel says so, and
the client has a worker of each other host compile it meanwhile. A host's workers share its cache.
"""

from __future__ import annotations

import pickle
import socket
import sys
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from numba.core import event

from evdist.upstream import is_kernel, running_key

if TYPE_CHECKING:
    from distributed import Client, Worker

TOPIC = "evdist-compiling"

# Imports what some work needs, and returns that work.
Loader = Callable[[], Callable[[], object]]

# For each client, the names of what its workers have been asked to compile.
_ASKED: WeakKeyDictionary[Client, set[Hashable]] = WeakKeyDictionary()
# The addresses of the workers that are compiling.
_BUSY_WORKERS: set[str] = set()
_local = threading.local()


class _Notice(NamedTuple):
    """A kernel, and the host that has started to compile it."""

    module: str
    name: str
    types: str
    pickled_types: bytes
    host: str

    def load(self) -> Callable[[], object]:
        kernel = getattr(import_module(self.module), self.name)
        return partial(kernel.compile, pickle.loads(self.pickled_types))


def is_compiling() -> bool:
    """Whether this process, or a worker of its clients, is compiling."""
    return bool(_LISTENER.depth or _BUSY_WORKERS)


def follow_compilation(client: Client) -> None:
    if client not in _ASKED:
        _ASKED[client] = set()
        client.subscribe_topic(TOPIC, partial(_hear, ref(client)))


def forget_busy_workers() -> None:
    """For the end of a computation. A worker that was lost never says that it has finished."""
    _BUSY_WORKERS.clear()


def run_ahead(client: Client, name: Hashable, work: Callable[[], object]) -> None:
    """Have a worker of each host do this for the kernels that it compiles, once for a ``name``."""
    _ask(client, name, partial(partial, work))


class _Listener(event.Listener):
    """Numba compiles one function at a time in a process, with its helpers nested inside."""

    depth = 0

    def on_start(self, started: Any) -> None:
        self.depth += 1
        if self.depth == 1 and is_kernel(compiled := started.data["dispatcher"]):
            function, types = compiled.py_func, started.data["args"]
            names = function.__module__, function.__name__, repr(types)
            _tell(_Notice(*names, pickle.dumps(types), _host()))

    def on_end(self, ended: Any) -> None:
        self.depth -= 1
        if not self.depth and is_kernel(ended.data["dispatcher"]):
            _tell(None)


_LISTENER = _Listener()
event.register("numba:compile", _LISTENER)


def _tell(notice: _Notice | None) -> None:
    """Say that this process has started on a kernel, or with None that it has finished."""
    if worker := getattr(_local, "asked_worker", None):  # the other hosts were asked too
        worker.log_event(TOPIC, (worker.address, bool(notice), None))
    elif running_key() is not None:
        with suppress(ValueError):  # the worker has closed
            worker = sys.modules["distributed"].get_worker()
            worker.log_event(TOPIC, (worker.address, bool(notice), notice and tuple(notice)))
    elif notice:
        for client in list(_ASKED):
            _ask(client, notice[:3], notice.load, notice.host)


def _hear(client: ref[Client], logged: tuple[float, Any]) -> None:
    address, busy, fields = logged[1]
    (_BUSY_WORKERS.add if busy else _BUSY_WORKERS.discard)(address)
    if fields and (alive := client()):
        notice = _Notice(*fields)
        _ask(alive, notice[:3], notice.load, notice.host)


def _ask(client: Client, name: Hashable, load: Loader, busy_host: str | None = None) -> None:
    """Nothing waits for this. A worker that misses it compiles when a task needs the kernel."""

    def send() -> None:
        with suppress(Exception, CancelledError):
            hosts = client.run(_host, on_error="ignore")
            chosen = {host: worker for worker, host in hosts.items() if host != busy_host}
            client.run(_start, load, list(chosen.values()), on_error="ignore")

    if client.status == "running" and name not in _ASKED[client]:
        _ASKED[client].add(name)
        threading.Thread(target=send, daemon=True).start()


def _host() -> str:
    return socket.gethostname()


def _start(load: Loader, chosen: list[str], dask_worker: Worker) -> None:
    # Every worker imports, and on the thread that unpickles its tasks. On another thread, either
    # might see a package half imported.
    work = load()

    def run() -> None:
        _local.asked_worker = dask_worker
        with suppress(Exception):  # a task that needs the kernel meets the error, and reports it
            work()

    if dask_worker.address in chosen:
        threading.Thread(target=run, daemon=True).start()
