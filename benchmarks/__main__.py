"""Run the cases: the functions named ``bench_CASE`` in the modules named ``bench_GROUP``."""

import argparse
import importlib
import pkgutil
import platform
from collections.abc import Callable, Iterator
from importlib.metadata import version

import dask
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

import benchmarks


def cases(wanted: list[str]) -> Iterator[tuple[str, Callable[[], None]]]:
    for found in pkgutil.iter_modules(benchmarks.__path__):
        group = found.name.removeprefix("bench_")
        if group == found.name or (wanted and group not in {w.split(".")[0] for w in wanted}):
            continue
        for name, case in vars(importlib.import_module(f"benchmarks.{found.name}")).items():
            full_name = f"{group}.{name.removeprefix('bench_')}"
            if name.startswith("bench_") and (not wanted or {group, full_name} & set(wanted)):
                yield full_name, case


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=benchmarks.__doc__)
    parser.add_argument("names", nargs="*", help="GROUP or GROUP.CASE; all by default")
    parser.add_argument("--list", action="store_true", help="name the cases and run none")
    parser.add_argument("--threads", type=int, default=min(2, CPU_COUNT))
    options = parser.parse_args()
    chosen = list(cases(options.names))
    known = {part for name, _ in chosen for part in (name, name.split(".")[0])}
    if unknown := set(options.names) - known:
        parser.error(f"no such case: {', '.join(sorted(unknown))}; see --list")

    packages = ", ".join(f"{name} {version(name)}" for name in ("dask", "numba", "scikit-learn"))
    print(f"{platform.machine()}, {options.threads} threads, {packages}")
    with dask.config.set(num_workers=options.threads), threadpool_limits(options.threads):
        for name, case in chosen:
            print(f"\n{name}: {(case.__doc__ or '').strip().splitlines()[0]}", flush=True)
            if not options.list:
                case()


if __name__ == "__main__":
    main()
