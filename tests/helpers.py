import os
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise

import dask
import pytest
from distributed import LocalCluster
from hypothesis import strategies as st

from evdist.storage import checkpoints


def chunkings(n_rows):
    """Lengths of chunks that add up to n_rows, with empty and one-row chunks among them."""
    cuts = st.lists(st.integers(0, n_rows), max_size=8)
    return cuts.map(lambda at: tuple(b - a for a, b in pairwise([0, *sorted(at), n_rows])))


@contextmanager
def nothing_computed():
    """Fail if Dask is asked to compute."""

    def refuse(*_, **__):
        raise AssertionError("A lazy result was computed.")

    with dask.config.set(scheduler=refuse):
        yield


class Cluster(LocalCluster):
    """A scheduler in this process, for workers that are started apart, in another folder."""

    def __init__(self, folder):
        super().__init__(n_workers=0, dashboard_address="127.0.0.1:0", host="127.0.0.1")
        self.folder, self.children = folder, []

    def add_workers(self, count, **environment):
        command = [sys.executable, "-m", "dask", "worker", self.scheduler_address]
        command += ["--nthreads=2", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        options = {
            "cwd": self.folder,
            "env": os.environ | environment,
            "stderr": subprocess.DEVNULL,
        }
        self.children += [subprocess.Popen(command, **options) for _ in range(count)]
        self.wait_for_workers(len(self.children), timeout=120)

    def kill_oldest(self):
        child = self.children.pop(0)
        child.kill()
        child.wait()

    def __exit__(self, *error):
        while self.children:
            self.kill_oldest()
        return super().__exit__(*error)


class Steps:
    """Counts the steps of checkpointed loops, and presses Ctrl-C after the one numbered stop."""

    def __init__(self, patch):
        self.count, self.stop = 0, None
        note = checkpoints.Checkpoint.note

        def counting(checkpoint, name, state, changes, *, last):
            self.count += 1
            note(checkpoint, name, state, changes, last=last or self.count == self.stop)
            if self.count == self.stop:
                raise KeyboardInterrupt

        patch.setattr(checkpoints.Checkpoint, "note", counting)

    def of(self, job, stop=None):
        self.count, self.stop = 0, stop
        if stop is None:
            return job(), self.count
        with pytest.raises(KeyboardInterrupt):
            job()


def holds_on_most_seeds(check):
    """On 19 of 20. The last is tried only if it decides."""
    n_passed = sum(map(bool, map(check, range(19))))
    return n_passed == 19 or (n_passed == 18 and bool(check(19)))
