"""Prepare the data sets in the folder EVDIST_DATA, which is ~/.cache/evdist-data by default."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.recipes import RECIPES
from benchmarks.sources import Absent


def write_whole(content: object, path: Path) -> None:
    """Write under another name first, so that an interrupted run leaves no part of a file."""
    partial = path.with_stem(f"{path.stem}.partial")
    if isinstance(content, pd.DataFrame):
        write = content.to_csv if path.suffix == ".csv" else content.to_parquet
        write(partial, index=False)
    elif isinstance(content, dict):
        np.savez(partial, **content)
    elif isinstance(content, np.ndarray):
        np.save(partial, content)
    else:
        partial.write_bytes(content)
    partial.replace(path)


def prepare(name: str, folder: Path) -> tuple[str, str]:
    """Make a file unless it is there. Returns its state, and what the user can do about it."""
    if (folder / name).exists():
        return "present", ""
    # The cases take the embeddings from this folder even if they find the texts beside the clone.
    sources = harness.SHARED_DATA if name.endswith(".npy") else folder
    try:
        write_whole(RECIPES[name](sources), folder / name)
    except Absent as advice:
        return "absent", str(advice)
    except (OSError, ValueError, LookupError, EOFError) as error:
        return "failed", f"{type(error).__name__}: {error}"
    return "prepared", ""


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks data", description=__doc__)
    parser.add_argument("sets", nargs="*", help="such as wine or banking; all by default")
    wanted = parser.parse_args(arguments).sets
    sets = {name: name.replace(".", "_").split("_")[0] for name in RECIPES}
    if unknown := set(wanted) - set(sets.values()):
        known = ", ".join(sorted(set(sets.values())))
        parser.error(f"no such set: {', '.join(sorted(unknown))}; choose from {known}")

    folder, states = harness.USER_DATA, []
    try:
        (folder / "sources").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"EVDIST_DATA must name a folder that you can write to: {error}")
    print(f"The folder is {folder}")
    if folder != harness.SHARED_DATA:
        print(f"The cases read only the .npy files there, and the rest from {harness.SHARED_DATA}")
    for name in RECIPES:
        if not wanted or sets[name] in wanted:
            print(f"  {name:<30}", end="", flush=True)
            state, advice = prepare(name, folder)
            print(f"{state}: {advice}" if advice else state)
            states.append(state)
    if "absent" in states:
        print("Run this again once you have added a source. Cases skip what is absent.")
    return int("failed" in states)
