"""Processes are killed while fits of every estimator run side by side."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import Client
from numpy.testing import assert_allclose

from evdist.blocks import core
from evdist.storage import checkpoints
from tests import fits
from tests.fits import FITS, ITERATIVE, answer, fit
from tests.helpers import Cluster

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)


def test_killing_and_adding_workers_changes_no_result(monkeypatch, tmp_path):
    cases = list(itertools.product(FITS, [False, True]))
    expected = {name: answer(fit(name)) for name in FITS}
    # Each fit waits for the others before its third and its ninth computation on the cluster.
    meeting, stops, own, run = (
        threading.Barrier(len(cases) + 1),
        (3, 9),
        threading.local(),
        core.run,
    )

    def pausing(graph, keys, *, here):
        if not here and hasattr(own, "calls"):
            own.calls += 1
            if own.calls in stops:
                meeting.wait(300)
        return run(graph, keys, here=here)

    def job(case):
        own.calls = 0
        try:
            return fit(*case), own.calls
        finally:
            for _ in [stop for stop in stops if stop > own.calls]:
                meeting.wait(300)

    monkeypatch.setattr(core, "run", pausing)
    with Cluster(tmp_path) as cluster, Client(cluster), ThreadPoolExecutor(len(cases)) as pool:
        cluster.add_workers(2)
        running = [pool.submit(job, case) for case in cases]
        for _ in stops:  # in the end, neither of the first two workers is left
            meeting.wait(300)
            cluster.kill_oldest()
            cluster.add_workers(1)
        results = [future.result() for future in running]
        cluster.kill_oldest()
        for (name, lazy), (model, calls) in zip(cases, results, strict=True):
            # These take few passes, or keep small input that is in memory off the cluster.
            brief = name in ("EVCLUS", "EVCLUS-network", "LinearEvidence")
            assert calls > stops[0] or brief or (name, lazy) == ("DensityClustering", False), name
            assert_allclose(answer(model), expected[name], atol=1e-6, err_msg=f"{name}, {lazy=}")


def die_in_mid_fit(address, folder):
    """What the doomed client runs: it is killed once every fit has stored its second step."""
    meeting = threading.Barrier(len(ITERATIVE), lambda: os.kill(os.getpid(), signal.SIGKILL))
    note = checkpoints.Checkpoint.note

    def pausing(checkpoint, name, state, changes, *, last):
        note(checkpoint, name, state, changes, last=True)
        if len(changes) == 2:
            meeting.wait(200)

    checkpoints.Checkpoint.note = pausing
    fits.shrink_blocks(pytest.MonkeyPatch())
    with Client(address), ThreadPoolExecutor(len(ITERATIVE)) as pool:
        list(pool.map(lambda name: fit(name, True, checkpoint=f"{folder}/{name}"), ITERATIVE))


def test_fits_resume_after_their_client_is_killed(scheduler_address, monkeypatch, tmp_path):
    expected = {name: answer(fit(name)) for name in ITERATIVE}
    command = [sys.executable, "-m", "tests.cluster.test_losses", scheduler_address, tmp_path]
    doomed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    assert doomed.returncode == -signal.SIGKILL, doomed.stderr.decode()

    note, steps = checkpoints.Checkpoint.note, []

    def counting(checkpoint, name, state, changes, *, last):
        steps.append(len(changes))
        note(checkpoint, name, state, changes, last=last)

    monkeypatch.setattr(checkpoints.Checkpoint, "note", counting)
    with Client(scheduler_address):
        for name in ITERATIVE:
            steps.clear()
            model = fit(name, True, checkpoint=tmp_path / name)
            assert steps[0] == 3, name
            assert_allclose(answer(model), expected[name], atol=1e-6, err_msg=name)


if __name__ == "__main__":
    die_in_mid_fit(*sys.argv[1:])
