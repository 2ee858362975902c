"""Fits in a forked process, and Ctrl-C inside a kernel."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

from evdist.compiled.jit import kernel
from tests import fits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and signals")


def fit_all():
    return [fits.fit(name, lazy).n_features_in_ for name in fits.FITS for lazy in (False, True)]


def fit_here_and_in_a_child(address):
    with Client(address) if address else nullcontext():
        expected = fit_all() if not address else [fits.fit("ECM", True).n_features_in_]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(fit_all).get(timeout=120)[: len(expected)] == expected


@pytest.mark.parametrize("with_client", [False, True])
def test_a_forked_child_can_fit(with_client, scheduler_address):
    """In a process of its own, since OpenMP hangs only if it was allowed several threads."""
    address = scheduler_address if with_client else None
    code = f"from tests.test_processes import *; fit_here_and_in_a_child({address!r})"
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    how = {"env": environment, "cwd": Path(__file__).parents[1], "timeout": 400}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stderr


@kernel
def slow(count):
    values = np.ones(2)
    for _ in range(count):
        values[0] = np.sin(values[0]) + values[1]
    return values, values.copy()


def interrupted_kernel(*_):
    slow(1)
    threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
    slow(30_000_000)


def test_ctrl_c_in_a_kernel_is_a_keyboard_interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a notebook's client replaces
    with pytest.raises(KeyboardInterrupt):
        interrupted_kernel()


def test_ctrl_c_in_a_kernel_ends_a_command_with_130(monkeypatch):
    from evdist.cli import main

    monkeypatch.setattr("evdist.cli.fitting.cluster", interrupted_kernel)
    assert main(["cluster", "in.csv", "out.csv"]) == 130
