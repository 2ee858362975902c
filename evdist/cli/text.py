"""CSV input. It is parsed once; every cell is checked, and stored as Parquet."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from fsspec.core import OpenFile

from evdist.blocks import Progress
from evdist.blocks.folder import Folder
from evdist.cli import dialect
from evdist.cli.columns import Choice, Wanted, listed, not_numbers, numbers
from evdist.cli.dialect import ANY_NUMBER, MISSING, NUMBER, CsvFormat
from evdist.cli.totals import ColumnSums, but_the_last_row
from evdist.compiled.jit import Array
from evdist.intake.notation import CODE

BATCH_CELLS = 2**20
LONGEST_CELL = 2**26


class CsvFile:
    """A file, and how to read it: as the flags say, or else as its top shows.

    Rows are numbered as in a spreadsheet.
    """

    def __init__(self, place: Folder, given: CsvFormat) -> None:
        csv.field_size_limit(LONGEST_CELL)
        self.place, self.decimal = place, given.decimal
        self.encoding = "utf-8-sig" if given.encoding in (None, "utf-8") else given.encoding
        self.header, self.totals = given.header, given.totals
        self.n_empty = self._first_row = self._n_index = 0

        top = list(islice(self._lines(), (given.skip_lines or 0) + dialect.TOP))
        declared = dialect.declared_delimiter(top)
        self.skipped = int(bool(declared)) if given.skip_lines is None else given.skip_lines
        top = top[self.skipped :]
        usual = "\t" if ".tsv" in place.path[-9:].lower() else ","
        self.delimiter = given.delimiter or declared or dialect.sniffed_delimiter(top) or usual
        # Semicolons come from countries where 1.234 is a thousand and more.
        self._points_are_decimal = self.delimiter != ";" or bool(given.delimiter)
        if given.skip_lines is None and self.header is not False:
            self.skipped += dialect.title_lines(top, self.delimiter, has_header=bool(self.header))

    def notes(self) -> list[str]:
        """What the summary says of a file that is not plain."""
        mark = "tabs" if self.delimiter == "\t" else repr(self.delimiter)
        how = {
            f"fields separated by {mark}": self.delimiter != ",",
            "decimal commas": self.decimal == ",",
            f"{self.skipped} line(s) at the top skipped": self.skipped,
            "the unnamed index left out": self._n_index,
        }
        found = {"Read with": ", ".join(filter(how.get, how)), "Empty rows skipped": self.n_empty}
        return [f"{title}: {value}" for title, value in found.items() if value]

    def first_row(self) -> list[str]:
        rows = ([cell.strip() for cell in fields] for _, fields in self._records())
        return next(filter(any, rows), [])

    def convert(self, wanted: Wanted, target: Folder, progress: Progress) -> Choice:
        """Write the used columns as numbers, unless they are mixed, and the others as text."""
        texts: set[str] = set()
        while not isinstance(found := self._converted(wanted, texts, target, progress), Choice):
            texts |= found
        return found

    def _converted(
        self, wanted: Wanted, texts: set[str], target: Folder, progress: Progress
    ) -> Choice | set[str]:
        """Or stop, and name the mixed columns that only later rows show to be ``texts``."""
        self.n_empty = self._n_index = 0
        batches = but_the_last_row(self._batches()) if self.totals else self._batches()
        if (top := next(batches, None)) is None:
            below = f" below line {self.skipped}" * bool(self.skipped)
            raise ValueError(f"INPUT has no rows{below}.")
        first, rows = top
        names = numbers(first.num_columns)
        if self.header is not False:
            names = self._names(first)
            first, rows = first[1:], rows[1:]
        # An unnamed column is a delimiter at the end of each line, as long as it is empty.
        everything = not (wanted.columns or wanted.fitted)
        unnamed = [position for position, name in enumerate(names) if everything and not name]
        while self._n_index in unnamed and any(names) and _is_index(first[self._n_index]):
            unnamed.remove(self._n_index)
            self._n_index += 1
        choice = wanted.among([name for name in names if name])
        places, numeric = {name: k for k, name in enumerate(names)}, choice.used
        if wanted.numbers is not None:
            pairs = zip(numeric, wanted.fitted, strict=False)
            numeric = [name for name, own in pairs if own in wanted.numbers]
        if wanted.mixed:
            numeric = [name for name in numeric if name not in texts]
            numeric = [name for name in numeric if _holds_numbers(first[places[name]])]
        kinds = dict.fromkeys([*choice.kept, *choice.used], pa.string())
        schema = pa.schema(kinds | dict.fromkeys(numeric, pa.float64()))
        sums = ColumnSums(len(numeric))
        plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
        with (
            target.filesystem.open(target.path, "wb") as file,
            pyarrow.parquet.ParquetWriter(file, schema, **plain) as writer,
        ):
            for batch, at in chain([(first, rows)], batches):
                for position in unnamed:
                    self._require_empty(batch[position], at, position)
                columns = {name: batch[places[name]] for name in kinds}
                used = {name: columns[name] for name in numeric}
                if wanted.mixed and (late := {k for k in used if not _holds_numbers(used[k])}):
                    return late
                if used and not self.decimal:
                    self.decimal = self._decimal_mark(list(used.values()))
                columns |= {name: self._numbers(name, used, at, wanted.holes) for name in used}
                sums.add([columns[name].fill_null(0).to_numpy() for name in used])
                for position, name in enumerate(names):
                    if name not in used:
                        self._require_closed_quotes(batch, position, at)
                writer.write_table(pa.table(columns, schema), row_group_size=max(len(at), 1))
                progress.show(f"row {at.max(initial=0):,}")
        if self.totals is None and (summed := sums.column_with_total()) is not None:
            raise ValueError(
                f"In the last row of INPUT, column {numeric[summed]!r} holds the sum of the "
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

    def _lines(self) -> Iterator[str]:
        how = {"encoding": self.encoding, "newline": "", "compression": "infer"}
        try:
            with OpenFile(self.place.filesystem, self.place.path, "rt", **how) as file:
                yield from file
        except UnicodeError:
            raise ValueError(
                f"INPUT is not text in {self.encoding.removesuffix('-sig')}. Give its --encoding, "
                "such as cp1252 or utf-16."
            ) from None

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        # pandas pads short rows silently, and Arrow's streaming reader can abort the process at
        # exit if it is left before the end.
        row, lines = self.skipped, islice(self._lines(), self.skipped, None)
        try:
            for fields in csv.reader(lines, delimiter=self.delimiter, strict=True):
                yield (row := row + 1), fields
        except csv.Error as error:
            cause = "opens a quote that does not close at the end of a field"
            if "limit" in str(error):
                cause = f"has a cell of over {LONGEST_CELL:,} characters, or {cause}"
            raise ValueError(f"Row {row + 1} of INPUT {cause}. Mend that row.") from None

    def _ragged(self, row: int, fields: list[str], width: int) -> str:
        text = self.delimiter.join(fields)
        found = (
            f"Row {row} of INPUT has {len(fields)} field(s), but row {self._first_row} has "
            f"{width}: {text[:60]!r}."
        )
        if width == 1 and re.fullmatch(r"\s*[+-]?\d+,\d+\s*", text):
            return f"{found} If that is one number, pass --delimiter ';' --decimal ,"
        return f"{found} Mend or remove that row, or pass --delimiter or --skip-lines."

    def _decimal_mark(self, columns: list[Any]) -> str | None:
        if (found := dialect.marked_number(columns)) is None:
            return None
        cell, plain = found
        mark = "," if "," in cell else "."
        if not (plain or (mark == "." and self._points_are_decimal)):
            raise ValueError(
                f"INPUT holds numbers such as {cell}. Pass --decimal {mark} if that is a decimal "
                "mark, or else save the file without separators of thousands."
            )
        return mark

    def _names(self, batch: Any) -> list[str]:
        names = [cells[0].as_py().strip() for cells in batch.columns]
        number = next(filter(ANY_NUMBER.fullmatch, names), None)
        from_pandas = names == ["", *numbers(len(names) - 1)]
        if number is not None and self.header is None and not from_pandas:
            raise ValueError(
                f"The first row of INPUT holds the number {number}. Pass --no-header if it is "
                "data, --header if it names the columns, or --skip-lines if it is a title."
            )
        return names

    def _require_empty(self, cells: Any, rows: Array, position: int) -> None:
        if len(filled := np.flatnonzero(_matches(cells, r"\S"))):
            raise ValueError(
                f"Column {position + 1} of INPUT has no name in row {self._first_row}, but holds "
                f"{cells[int(filled[0])].as_py()[:60]!r} in row {rows[filled[0]]}. Name the "
                "columns to use with --columns, or pass --skip-lines if a title is above them."
            )

    def _numbers(self, name: str, used: dict[str, Any], rows: Array, holes: bool) -> Any:
        cells = pc.utf8_trim_whitespace(_with_holes(used[name]) if holes else used[name])
        if self.decimal == ",":  # a point would mark thousands, or another convention
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        try:
            values = cells.cast(pa.float64())
        except pa.ArrowInvalid:  # which names no row, and may be for a number such as 1e999
            numeric = _matches(cells.fill_null("0"), f"^{NUMBER.replace('MARK', '[.]')}$")
            texts = pc.if_else(numeric, cells, "nan").to_pylist()
            values = pa.array([text and float(text) for text in texts], pa.float64())
        if (wrong := ~np.isfinite(values.fill_null(0).to_numpy())).any():
            row = int(wrong.argmax())
            cells = {other: column[row].as_py().strip() for other, column in used.items()}
            raise ValueError(self._not_a_number(name, cells, rows[row]))
        return values

    def _not_a_number(self, name: str, cells: dict[str, str], row: int) -> str:
        cell, where = cells[name], f"In row {row} of INPUT, column {name!r}"
        found = f"{where} holds {cell[:60]!r}, which is not a number."
        if cell.lower() in MISSING:
            return (
                f"{where} has a missing value. Fill it in, remove the row, or leave the column out "
                "with --columns. A fit with --missing ignore takes holes."
            )
        if ANY_NUMBER.fullmatch(cell) and set(cell) & {".", ","} - {self.decimal}:
            return f"{found} The file is read with --decimal {self.decimal} as its decimal mark."
        if re.fullmatch(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell):
            return f"{found} Save the file without separators of thousands."
        texts = [k for k, v in cells.items() if v and not ANY_NUMBER.fullmatch(v)] or [name]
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
                if len(fields) >= batch.num_columns and any(map(ANY_NUMBER.fullmatch, fields)):
                    raise ValueError(
                        f"Row {rows[row]} of INPUT opens a quote in column {position + 1}, which "
                        "takes in the rows below. Close or remove it."
                    )


def _with_holes(cells: Any) -> Any:
    plain = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    holes = pc.is_in(plain, pa.array(sorted(MISSING))).to_numpy(zero_copy_only=False)
    # Not if_else, which in pyarrow 19 garbles a slice of text.
    return cells.take(pa.array(np.arange(len(cells)), mask=holes))


def _holds_numbers(cells: Any) -> bool:
    """Otherwise ``TableEncoder`` gets the text, and judges it."""
    filled = pc.utf8_trim_whitespace(_with_holes(cells).drop_null())
    numeric = _matches(filled, f"^{ANY_NUMBER.pattern}$") & ~_matches(filled, CODE)
    return bool(numeric.all())


def _is_index(cells: Any) -> bool:
    """Whether an unnamed first column holds labels, as pandas and R write, and no measurements."""
    measured = _matches(cells, r"^(-|\d*[.,])\d+$|^-\d*[.,]").any()
    return bool(_matches(cells, r"\S").any() and not measured)


def _matches(cells: Any, pattern: str) -> Array:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _batch(cells: list[str], width: int) -> Any:
    flat = pa.array(cells, pa.string())
    columns = [flat.take(np.arange(position, len(cells), width)) for position in range(width)]
    return pa.record_batch(columns, numbers(width))
