"""The files of ``--must-link`` and ``--cannot-link``: CSV, with two row numbers on each line."""

import csv

import pandas as pd

from evdist.blocks.folder import Folder
from evdist.compiled.jit import Array

FLAGS = {"must_link": "--must-link", "cannot_link": "--cannot-link"}


def read_pairs(place: Folder, flag: str) -> Array:
    """A first line with no number in it is a header."""
    wanted = f"{flag} takes a UTF-8 CSV file with two row numbers on each line"
    try:
        with place.filesystem.open(place.path, "rt", encoding="utf-8-sig") as file:
            cells = pd.read_csv(file, sep=None, header=None, dtype=str, engine="python")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{wanted}, and {place} is none: {error}") from error
    cells = cells.dropna(how="all").dropna(how="all", axis=1)
    numbers = cells.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if numbers[:1].tolist() == [[0, 1]]:
        raise ValueError(
            f"The first line of {place}, 0 and 1, may be a pair or the names of the columns. Start "
            "the file with names such as first,second."
        )
    header = int(pd.isna(numbers[:1]).all())
    if cells.shape[1] != 2 or pd.isna(numbers[header:]).any():
        line = cells.iloc[header + pd.isna(numbers[header:]).any(axis=1).argmax()]
        raise ValueError(f"{wanted}, but {place} has {line.fillna('').tolist()}.")
    return numbers[header:]
