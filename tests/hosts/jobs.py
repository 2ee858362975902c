"""What the test bed's client runs: every fit of tests/fits.py, or the command line.

Each job reads Parquet under DATA, keeps a checkpoint, and writes Parquet under RESULTS. All run
side by side, so that one fault meets them all. What they report is one line of JSON.
"""

import argparse
import json
import sys
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client
from sklearn.utils.validation import has_fit_parameter

import evdist
from evdist import cli
from evdist.blocks import core
from tests import fits

# As in tests/fits.py, with the estimators that it leaves out.
CASES = fits.FITS | {"NeighborMap": ("NeighborMap", {"random_state": 0}, {"X": fits.X})}
COMMAND = "command line"
# A job waits for the others before this computation, or at its end if it has fewer.
HALFWAY = 4


def write_data(data):
    for name, (_, _, arguments) in CASES.items():
        table = pd.DataFrame(arguments["X"]).add_prefix("x")
        table = table.assign(**{"y": arguments["y"]} if "y" in arguments else {})
        dd.from_pandas(table, npartitions=3).to_parquet(f"{data}/{name}")


def fit(name, data, results):
    cls, parameters, arguments = CASES[name]
    model = fits.estimator(name) if name in fits.FITS else getattr(evdist, cls)(**parameters)
    table = dd.read_parquet(f"{data}/{name}")
    X = table[[column for column in table.columns if column != "y"]]
    arguments = arguments | {"X": X} | ({"y": table["y"]} if "y" in arguments else {})
    if has_fit_parameter(model, "checkpoint"):
        arguments["checkpoint"] = f"{results}/checkpoints/{name}"
    model.fit(**arguments)
    if hasattr(model, "partition_"):
        frame = model.partition_.to_frame()
    else:
        classifies = hasattr(model, "predict_mass")
        values = model.predict_mass(X).plausibility() if classifies else model.transform(X)
        values = values if isinstance(values, dd.DataFrame) else dd.from_dask_array(values)
        frame = values.rename(columns=str)
    frame.to_parquet(f"{results}/{name}")


def command(scheduler, data, results):
    words = ["cluster", f"{data}/ECM", f"{results}/{COMMAND}.parquet", "--input-format=parquet"]
    words += ["--clusters=3", f"--checkpoint={results}/checkpoints/{COMMAND}", "--overwrite"]
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()) as said:
        status = cli.main(words + [f"--scheduler={scheduler}"] * bool(scheduler))
    if status:
        raise RuntimeError(said.getvalue())


def side_by_side(jobs, halfway=None):
    """Run them, calling ``halfway`` once all wait there. Gives the error of each that failed."""
    meeting, own, run = threading.Barrier(len(jobs), halfway), threading.local(), core.run

    def pausing(graph, keys, *, here):
        if not here and hasattr(own, "calls"):
            own.calls += 1
            if own.calls == HALFWAY:
                meeting.wait()
        return run(graph, keys, here=here)

    def outcome(job):
        own.calls = 0
        try:
            job()
        except BaseException as error:
            traceback.print_exc()
            return f"{type(error).__name__}: {error}"
        finally:
            if own.calls < HALFWAY:
                meeting.wait()

    warnings.simplefilter("ignore")
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(jobs)) as pool:
        fits.shrink_blocks(patch)
        patch.setattr(core, "run", pausing)
        outcomes = dict(zip(jobs, pool.map(outcome, jobs.values()), strict=True))
    return {name: error for name, error in outcomes.items() if error}


def every_fit(data, results, names=CASES):
    return {name: partial(fit, name, data, results) for name in names if name in CASES}


def differences(results, expected, names):
    found = {}
    for name in names:
        file = name + ".parquet" * (name == COMMAND)
        own, other = (dd.read_parquet(f"{top}/{file}") for top in (results, expected))
        own, other = (frame.compute(scheduler="sync") for frame in (own, other))
        try:
            assert len(own) == len(CASES.get(name, CASES["ECM"])[2]["X"])
            pd.testing.assert_frame_equal(own, other, rtol=0, atol=1e-6)
        except AssertionError as error:
            found[name] = f"Another result: {error}"
    return found


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("results", metavar="RESULTS")
    parser.add_argument("names", nargs="+", help=f'of fits, or only "{COMMAND}"')
    parser.add_argument("--scheduler")
    parser.add_argument("--expected", help="the RESULTS with which to compare")
    parser.add_argument("--pause", action="store_true", help="halfway, and wait for a line")
    options, out = parser.parse_args(), sys.stdout

    def pause():
        print("halfway", file=out, flush=True)
        sys.stdin.readline()

    places = options.data, options.results
    if options.names == [COMMAND]:
        jobs, client = {COMMAND: partial(command, options.scheduler, *places)}, nullcontext()
    else:
        jobs = every_fit(*places, options.names)
        client = Client(options.scheduler) if options.scheduler else nullcontext()
    with client:
        errors = side_by_side(jobs, pause if options.pause else None)
    if options.expected:
        errors |= differences(options.results, options.expected, jobs.keys() - errors.keys())
    print(json.dumps(errors))


if __name__ == "__main__":
    main()
