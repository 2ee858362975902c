"""CSV input. It is parsed once, as the flags say; every cell is checked, and stored as Parquet."""

import csv
import re
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from fsspec.core import OpenFile

from evdist.blocks.folder import Folder
from evdist.blocks.progress import Progress
from evdist.cli.columns import Choice, Wanted, listed, not_numbers, numbers
from evdist.compiled.jit import Array

BATCH_CELLS = 2**20
_NUMBER = r"[+-]?(\d+MARK?\d*|MARK\d+)([eE][+-]?\d+)?"
_ANY_NUMBER = re.compile(_NUMBER.replace("MARK", "[.,]"))
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_DELIMITERS = {";": "';'", "\t": "tab", "|": "'|'", ",": ","}


class CsvFile:
    """A file, and how its flags say to read it. Rows are numbered as in a spreadsheet."""

    def __init__(self, place: Folder, options: Namespace) -> None:
        self.place = place
        self.delimiter = options.delimiter or ("\t" if ".tsv" in place.path[-9:].lower() else ",")
        self.decimal = options.decimal or "."
        self.encoding = "utf-8-sig" if options.encoding in (None, "utf-8") else options.encoding
        self.skipped = options.skip_lines or 0
        self.header, self.totals = options.header, options.totals
        self.n_empty = self._first_row = 0

    def convert(self, wanted: Wanted, target: Folder, progress: Progress) -> Choice:
        """Write the used columns as numbers, and the other kept ones as text."""
        batches = _but_the_last_row(self._batches()) if self.totals else self._batches()
        if (top := next(batches, None)) is None:
            raise ValueError(f"INPUT has no rows{' after --skip-lines' * bool(self.skipped)}.")
        first, rows = top
        names = numbers(first.num_columns)
        if self.header is not False:
            names = self._names(first)
            first, rows = first[1:], rows[1:]
        # An unnamed column is a delimiter at the end of each line, as long as it is empty.
        everything = not (wanted.columns or wanted.fitted)
        unnamed = [position for position, name in enumerate(names) if everything and not name]
        choice = self._choose(wanted, [name for name in names if name])
        kinds = dict.fromkeys(choice.kept, pa.string()) | dict.fromkeys(choice.used, pa.float64())
        schema, places = pa.schema(kinds), {name: k for k, name in enumerate(names)}
        sums = _Sums(len(choice.used))
        plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
        with (
            target.filesystem.open(target.path, "wb") as file,
            pyarrow.parquet.ParquetWriter(file, schema, **plain) as writer,
        ):
            for batch, at in chain([(first, rows)], batches):
                for position in unnamed:
                    self._require_empty(batch[position], at, position)
                columns = {name: batch[places[name]] for name in kinds}
                used = {name: columns[name] for name in choice.used}
                columns |= {name: self._numbers(name, used, at) for name in used}
                sums.add([columns[name].to_numpy() for name in used])
                for position, name in enumerate(names):
                    if name not in used:
                        self._require_closed_quotes(batch, position, at)
                writer.write_table(pa.table(columns, schema), row_group_size=max(len(at), 1))
                progress.show(f"row {at.max(initial=0):,}")
        if self.totals is None and (summed := sums.column_with_total()) is not None:
            raise ValueError(
                f"In the last row of INPUT, column {choice.used[summed]!r} holds the sum of the "
                "rows above. Pass --totals to leave that row out, or --no-totals if it is data."
            )
        return choice

    def _batches(self) -> Iterator[tuple[Any, Array]]:
        """Cells as text, without the empty rows, and the numbers of their rows."""
        cells: list[str] = []
        rows: list[int] = []
        width = 0
        for row, fields in self._records():
            if not (fields and fields[0].strip()) and not "".join(fields).strip():
                self.n_empty += 1
                continue
            if not width:
                width, self._first_row = len(fields), row
            if len(fields) != width:
                raise ValueError(self._ragged(row, fields, width))
            cells += fields
            rows.append(row)
            if len(cells) >= BATCH_CELLS:
                yield _batch(cells, width), np.array(rows)
                cells, rows = [], []
        if rows:
            yield _batch(cells, width), np.array(rows)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        # pandas pads short rows silently, and Arrow's streaming reader can abort the process at
        # exit if it is left before the end.
        row, how = self.skipped, {"encoding": self.encoding, "newline": "", "compression": "infer"}
        try:
            with OpenFile(self.place.filesystem, self.place.path, "rt", **how) as file:
                lines = islice(file, self.skipped, None)
                for fields in csv.reader(lines, delimiter=self.delimiter, strict=True):
                    yield (row := row + 1), fields
        except UnicodeError:
            raise ValueError(
                f"INPUT is not text in {self.encoding.removesuffix('-sig')}. Give its --encoding, "
                "such as cp1252 or utf-16."
            ) from None
        except csv.Error as error:
            raise ValueError(
                f"Row {row + 1} of INPUT opens a quote that does not close at the end of a field "
                f"({error}). Check --delimiter, or mend the row."
            ) from None

    def _ragged(self, row: int, fields: list[str], width: int) -> str:
        text = self.delimiter.join(fields)
        found = (
            f"Row {row} of INPUT has {len(fields)} field(s), but row {self._first_row} has "
            f"{width}: {text[:60]!r}."
        )
        if advice := self._other_delimiter(text):
            return f"{found} {advice}"
        if width == 1 and re.fullmatch(r"\s*[+-]?\d+,\d+\s*", text):
            return f"{found} If that is one number, pass --delimiter ';' --decimal ,"
        if len(fields) > width and row <= self._first_row + 20:
            return f"{found} If that is the header, pass --skip-lines {row - 1}. Else mend the row."
        return f"{found} Mend or remove that row, or check --delimiter and --skip-lines."

    def _other_delimiter(self, text: str) -> str:
        for mark, flag in _DELIMITERS.items():
            if mark != self.delimiter and mark in text and mark != self.decimal:
                commas = mark != "," and self.decimal == "." and re.search(r"\d,\d", text)
                flags = f"--delimiter {flag}{' --decimal ,' if commas else ''}"
                return f"If {mark!r} separates the fields, pass {flags}"
        return ""

    def _names(self, batch: Any) -> list[str]:
        names = [cells[0].as_py().strip() for cells in batch.columns]
        number = next(filter(_ANY_NUMBER.fullmatch, names), None)
        if number is not None and self.header is None:
            raise ValueError(
                f"The first row of INPUT holds the number {number}. Pass --no-header if it is "
                "data, --header if it names the columns, or --skip-lines if it is a title."
            )
        return names

    def _choose(self, wanted: Wanted, names: list[str]) -> Choice:
        try:
            return wanted.among(names)
        except ValueError as error:
            if self.header is False or not {*wanted.columns, *wanted.fitted}.isdisjoint(names):
                raise
            advice = len(names) == 1 and self._other_delimiter(names[0])
            advice = advice or "If a title is above the header, pass --skip-lines."
            raise ValueError(f"{error} {advice}") from None

    def _require_empty(self, cells: Any, rows: Array, position: int) -> None:
        if len(filled := np.flatnonzero(_matches(cells, r"\S"))):
            raise ValueError(
                f"Column {position + 1} of INPUT has no name in row {self._first_row}, but holds "
                f"{cells[int(filled[0])].as_py()[:60]!r} in row {rows[filled[0]]}. Name the "
                "columns to use with --columns, or pass --skip-lines if a title is above them."
            )

    def _numbers(self, name: str, used: dict[str, Any], rows: Array) -> Any:
        cells = pc.utf8_trim_whitespace(used[name])
        if self.decimal == ",":  # a point would mark thousands, or another convention
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        try:
            values = cells.cast(pa.float64())
            wrong = ~np.isfinite(values.to_numpy())
        except pa.ArrowInvalid:
            wrong = ~_matches(cells, f"^{_NUMBER.replace('MARK', '[.]')}$")
        if wrong.any():
            row = int(wrong.argmax())
            cells = {other: column[row].as_py().strip() for other, column in used.items()}
            raise ValueError(self._not_a_number(name, cells, rows[row]))
        return values

    def _not_a_number(self, name: str, cells: dict[str, str], row: int) -> str:
        cell, where = cells[name], f"In row {row} of INPUT, column {name!r}"
        found = f"{where} holds {cell[:60]!r}, which is not a number."
        if cell.lower() in _MISSING:
            return (
                f"{where} has a missing value. Fill it in, remove the row, or leave the column out "
                "with --columns."
            )
        if re.fullmatch(r"[+-]?\d[\d.,'\s]*([eE][+-]?\d+)?", cell) and self.decimal not in cell:
            other = "," if self.decimal == "." else "."
            if cell.count(other) == 1:
                return f"{found} Pass --decimal {other} if that is its decimal mark."
        if re.fullmatch(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell):
            return f"{found} Save the file without separators of thousands, and check --decimal."
        if len(cells) == 1 and (advice := self._other_delimiter(cell)):
            return f"{found} {advice}"
        texts = [k for k, v in cells.items() if v and not _ANY_NUMBER.fullmatch(v)] or [name]
        if len(texts) == len(cells) and (len(cells) > 1 or not re.search(r"\d", cell)):
            return (
                f"{found} If that row is the header, pass --skip-lines {row - 1}. Else mend or "
                "remove it, or check --delimiter and --columns."
            )
        others = [other for other in texts if other != name]
        also = f" There is text in {listed(others)} too." if others else ""
        return f"{found}{also} Mend the file, or {not_numbers(texts, list(cells))}"

    def _require_closed_quotes(self, batch: Any, position: int, rows: Array) -> None:
        """A quote that is left open makes one cell of the rows below, which no parser can tell."""
        cells = batch[position]
        for row in np.flatnonzero(_matches(cells, r"[\r\n]")):
            for line in cells[int(row)].as_py().splitlines()[1:]:
                fields = line.split(self.delimiter)
                if len(fields) >= batch.num_columns and any(map(_ANY_NUMBER.fullmatch, fields)):
                    raise ValueError(
                        f"Row {rows[row]} of INPUT opens a quote in column {position + 1}, which "
                        "takes in the rows below. Close or remove it."
                    )


class _Sums:
    """Each column's last value, and the sum and the largest size of those above it."""

    def __init__(self, width: int) -> None:
        self.last, self.above, self.largest = np.zeros((3, width))

    def add(self, columns: list[Array]) -> None:
        if len(columns[0]):
            with np.errstate(over="ignore", invalid="ignore"):
                self.above += self.last + [column[:-1].sum() for column in columns]
            sizes = np.array([np.abs(column[:-1]).max(initial=0) for column in columns])
            self.largest = np.max([self.largest, np.abs(self.last), sizes], axis=0)
            self.last = np.array([column[-1] for column in columns])

    def column_with_total(self) -> int | None:
        equal = np.isclose(self.above, self.last, rtol=1e-4, atol=0)
        found = np.flatnonzero(equal & (np.abs(self.last) > 1.001 * self.largest))
        return int(found[0]) if len(found) else None


def _but_the_last_row(batches: Iterator[Any]) -> Iterator[Any]:
    held = next(batches, None)
    for following in batches:
        yield held
        held = following
    if held is not None and len(held[1]) > 1:
        yield held[0][:-1], held[1][:-1]


def _matches(cells: Any, pattern: str) -> Array:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _batch(cells: list[str], width: int) -> Any:
    flat = pa.array(cells, pa.string())
    columns = [flat.take(np.arange(position, len(cells), width)) for position in range(width)]
    return pa.record_batch(columns, numbers(width))
