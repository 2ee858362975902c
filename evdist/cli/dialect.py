"""How a CSV file is written: its delimiter, the lines above its header, and its decimal mark."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from statistics import mode
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

# The lines that are looked at.
TOP = 60
NUMBER = r"[+-]?(\d+MARK?\d*|MARK\d+)([eE][+-]?\d+)?"
ANY_NUMBER = re.compile(NUMBER.replace("MARK", "[.,]"))
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
# The comma comes last, as it may be a decimal mark.
_DELIMITERS = "\t;|,"


class CsvFormat(NamedTuple):
    """What the flags of these names say of a file. None leaves it to be found."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int | None = None
    header: bool | None = None
    totals: bool | None = None


def declared_delimiter(lines: Sequence[str]) -> str | None:
    """That of Excel's first line, such as ``sep=;``."""
    found = re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0], re.IGNORECASE) if lines else None
    return found[1] if found else None


def sniffed_delimiter(lines: Sequence[str]) -> str | None:
    # The sniffer is misled by quoted text, and slow on long cells, so it sees only the marks.
    text = re.sub(rf'(?<![^{_DELIMITERS}\r\n])("[^"]*")+', "x", "".join(lines))
    rows = [re.sub(f"[^{_DELIMITERS}]+", "x", row) for row in text.splitlines() if row.strip()]
    sniffer = csv.Sniffer()
    last = "".join(text.splitlines()[-1:])
    sniffer.preferred = sorted(_DELIMITERS, key=lambda mark: -_share_of_numbers(last.split(mark)))
    for start in range(max(len(rows) // 2, 1)):  # a title has other marks than the table
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(rows[start:]), _DELIMITERS).delimiter
    return None


def _share_of_numbers(cells: list[str]) -> float:
    return sum(bool(ANY_NUMBER.fullmatch(cell.strip())) for cell in cells) / len(cells)


def title_lines(lines: Sequence[str], delimiter: str, *, has_header: bool) -> int:
    """The number of lines above the header, where it is plain that they are not of the table."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows = [(cells, reader.line_num) for cells in reader]
    starts = [0, *(end for _, end in rows)]
    filled = [(cells, starts[k]) for k, (cells, _) in enumerate(rows) if _reach(cells)]
    table = [cells for cells, _ in filled[len(filled) // 2 :]]
    if not table:
        return 0
    width, reach = mode(map(len, table)), mode(map(_reach, table))
    for position, (cells, start) in enumerate(filled):
        if len(cells) == width and _reach(cells) >= reach:
            empty = {cell.strip().lower() for cell in cells} <= MISSING
            is_data = empty or _share_of_numbers(cells)
            return start if position and (has_header or not is_data) else 0
    return 0


def _reach(cells: list[str]) -> int:
    """How many cells there are, up to the last that is filled."""
    return max((position + 1 for position, cell in enumerate(cells) if cell.strip()), default=0)


def marked_number(columns: Sequence[Any]) -> tuple[str, bool] | None:
    """A number with a point or a comma, and whether that cannot be a separator of thousands."""
    cells = pc.utf8_trim_whitespace(pa.chunked_array(columns))
    marked = cells.filter(pc.match_substring_regex(cells, r"^[+-]?\d*[.,]\d+([eE][+-]?\d+)?$"))
    doubtful = pc.match_substring_regex(marked, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
    plain = marked.filter(pc.invert(doubtful))
    return ((plain or marked)[0].as_py(), bool(plain)) if marked else None
