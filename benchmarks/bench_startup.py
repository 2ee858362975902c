"""What a new process waits for before its first fit."""

import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import SHARED_DATA, compare, note, race
from benchmarks.real_sets import EMBEDDINGS


def bench_imports() -> None:
    """Importing evdist, beside the two libraries that it cannot do without."""
    statements = ["import dask.array, sklearn.base", "import evdist", "from evdist import ECM"]
    jobs = [partial(subprocess.run, [sys.executable, "-c", own], check=True) for own in statements]
    peer, bare, estimator = race(*jobs)
    compare(statements[1], bare, statements[0], peer, at_most=1.2)
    compare(statements[2], estimator, statements[0], peer)


def bench_first_fit() -> None:
    """A new process that imports an estimator and fits, with no kernel compiled."""
    for path in SHARED_DATA / "banking.npz", EMBEDDINGS / "reddit.npy":
        path.stat()  # an absent set is reported as such only from this process
    programs = {
        "iris, with its table": "from sklearn.datasets import load_iris; from evdist import ECM; "
        "ECM(3).fit(load_iris().data).partition_.to_frame()",
        "banking, with its summary": "import numpy as np; from evdist import ECM; "
        f"X = np.load({str(SHARED_DATA / 'banking.npz')!r})['X']; "
        "ECM(77).fit(X.astype('f4')).partition_.summary()",
        "banking by GraphClustering": "import numpy as np; from evdist import GraphClustering; "
        f"X = np.load({str(SHARED_DATA / 'banking.npz')!r})['X']; "
        "GraphClustering().fit(X.astype('f4')).labels_",
        "20,000 rows of reddit in 250 clusters": "import numpy as np; from evdist import ECM; "
        f"X = np.load({str(EMBEDDINGS / 'reddit.npy')!r}, mmap_mode='r')[:20_000]; "
        "ECM(250).fit(X).partition_.summary()",
    }

    def run(program: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            environment = {**os.environ, "NUMBA_CACHE_DIR": folder}
            subprocess.run([sys.executable, "-c", program], env=environment, check=True)

    for name, program in programs.items():
        note(name, f"{race(partial(run, program), rounds=2)[0]:8.3f} s")


def bench_cold_workers() -> None:
    """The README's first command, whose client and workers start with no kernel compiled."""
    script = Path(__file__).parents[1] / "examples" / "retina.py"
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": {**os.environ, "NUMBA_CACHE_DIR": folder}, "text": True}
        for state in ("cold, at most 10 s", "compiled"):
            printed = subprocess.check_output([sys.executable, script], **options)
            [seconds] = re.findall(r"fitted in ([\d.]+) s", printed)
            note(f"the fit, {state}", f"{seconds:>8} s")


def bench_compilation() -> None:
    """Every method's kernels for float32 and float64, from an empty cache and then a full one."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "NUMBA_CACHE_DIR": folder}
        command = [sys.executable, "-m", "evdist.precompile"]
        cold, warm = (subprocess.check_output(command, env=environment, text=True) for _ in "12")
    for first, later in zip(cold.splitlines(), warm.splitlines(), strict=True):
        (name, compiled), (_, loaded) = first.split(": ready in "), later.split(": ready in ")
        note(name, f"{compiled:>8}, then {loaded}")
