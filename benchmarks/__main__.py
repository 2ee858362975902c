"""Run the cases: the functions named ``bench_CASE`` in the modules named ``bench_GROUP``."""

import argparse
import importlib
import pkgutil
import platform
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import dask
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

import benchmarks
from benchmarks import data, harness


def cases(wanted: list[str]) -> Iterator[tuple[str, str, Callable[[], None]]]:
    """Each case's name, its summary and its function."""
    for found in pkgutil.iter_modules(benchmarks.__path__):
        group = found.name.removeprefix("bench_")
        asked = [name for name in wanted if name.split(".")[0] == group]
        if group == found.name or (wanted and not asked):
            continue
        load = partial(importlib.import_module, f"benchmarks.{found.name}")
        try:
            module = load()
        except ModuleNotFoundError:
            # Running the import as the case reports the package, as for any other case.
            yield from ((name, "cannot be imported", load) for name in asked or [group])
            continue
        for name, case in vars(module).items():
            full_name = f"{group}.{name.removeprefix('bench_')}"
            if name.startswith("bench_") and (not wanted or {group, full_name} & set(wanted)):
                yield full_name, (case.__doc__ or "").strip().partition("\n")[0], case


def what_is_absent(error: Exception) -> str | None:
    """The data set or the peer that an error is about, if it is about either."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.split(".")[0]
        if package not in ("evdist", "benchmarks"):
            return f'{error.name} is not installed: pip install -e ".[benchmark,plot]"'
    if isinstance(error, FileNotFoundError):
        path = Path(error.filename or str(error))  # pyarrow gives the path as the message
        if path.parent in (harness.SHARED_DATA, harness.USER_DATA):
            return f"{path} is absent: see python -m benchmarks data"
    return None


def run_case(case: Callable[[], None]) -> str:
    """Run a case, say why if it stops, and return "ran", "skipped" or "failed"."""
    try:
        case()
    except Exception as error:
        if absent := what_is_absent(error):
            print(f"  Skipped, since {absent}", flush=True)
            return "skipped"
        traceback.print_exc()
        return "failed"
    return "ran"


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["data"]:
        return data.main(arguments[1:])
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=benchmarks.__doc__,
        epilog="python -m benchmarks data prepares the data sets.",
    )
    parser.add_argument("names", nargs="*", help="GROUP or GROUP.CASE; all by default")
    parser.add_argument("--list", action="store_true", help="name the cases and run none")
    parser.add_argument("--threads", type=int, default=min(2, CPU_COUNT))
    options = parser.parse_args(arguments)
    chosen = list(cases(options.names))
    known = {part for name, _, _ in chosen for part in (name, name.split(".")[0])}
    if unknown := set(options.names) - known:
        parser.error(f"no such case: {', '.join(sorted(unknown))}; see --list")

    packages = ", ".join(f"{name} {version(name)}" for name in ("dask", "numba", "scikit-learn"))
    print(f"{platform.machine()}, {options.threads} threads, {packages}")
    outcomes = Counter()
    with dask.config.set(num_workers=options.threads), threadpool_limits(options.threads):
        for name, summary, case in chosen:
            print(f"\n{name}: {summary}", flush=True)
            if not options.list:
                outcomes[run_case(case)] += 1
    if outcomes:
        print("\nCases:", ", ".join(f"{count} {own}" for own, count in outcomes.items()))
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
