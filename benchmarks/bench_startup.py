"""What a new process waits for before its first fit."""

import subprocess
import sys
from functools import partial

from benchmarks.harness import compare, race


def bench_imports() -> None:
    """Importing evdist, beside the two libraries that it cannot do without."""
    statements = ["import dask.array, sklearn.base", "import evdist", "from evdist import ECM"]
    jobs = [partial(subprocess.run, [sys.executable, "-c", own], check=True) for own in statements]
    peer, bare, estimator = race(*jobs)
    compare(statements[1], bare, statements[0], peer, at_most=1.2)
    compare(statements[2], estimator, statements[0], peer)
