"""The files of ``--must-link`` and ``--cannot-link``: CSV, with two row numbers on each line."""

import pandas as pd

from evdist.blocks import SILENT
from evdist.blocks.folder import Folder
from evdist.cli.columns import Wanted
from evdist.cli.dialect import CsvFormat
from evdist.cli.text import CsvFile
from evdist.compiled.jit import Array

FLAGS = {"must_link": "--must-link", "cannot_link": "--cannot-link"}


def read_pairs(place: Folder, flag: str, encoding: str | None, scratch: Folder) -> Array:
    """They are read like INPUT, but a first row of numbers is a pair."""
    copy = scratch / "pairs.parquet"
    try:
        file = CsvFile(place, CsvFormat(encoding=encoding, totals=False))
        if (first := file.first_row()) == ["0", "1"]:
            raise ValueError(
                "The first row, 0 and 1, may be a pair or the names of the columns. Start the "
                "file with names such as first,second."
            )
        file.header = not all(cell.replace(".", "").isdecimal() for cell in first)
        used = file.convert(Wanted([], []), copy, SILENT).used
    except ValueError as error:
        raise ValueError(f"In {flag}: {str(error).replace('INPUT', str(place))}") from error
    if len(used) != 2:
        raise ValueError(f"{flag} takes two row numbers a line, but {place} has {len(used)}.")
    with copy.filesystem.open(copy.path) as stored:
        return pd.read_parquet(stored)[used].to_numpy(float)
