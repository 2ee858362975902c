"""Which columns of INPUT are used, and which are copied to OUTPUT."""

import csv
import io
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evdist.blocks import Blocks
from evdist.compiled.jit import Array
from evdist.intake import ROWS, brief
from evdist.intake.kinds import is_identifier
from evdist.intake.vectors import collapsed, expanded


class Choice(NamedTuple):
    """Columns by name. Those of a file without names are called 0, 1, 2 and so on.

    ``widths`` has the length of the vectors in each used column that holds any.
    """

    used: list[str]
    kept: list[str]
    left_out: list[str]
    widths: Mapping[str, int] = {}

    @property
    def expanded(self) -> list[str]:
        """A name for each number of a row."""
        return expanded((own, self.widths.get(own, 0)) for own in self.used)


@dataclass(frozen=True)
class Wanted:
    """``--columns``, ``--keep``, and the names in a model's fit.

    Columns may have ``holes``. If they are ``mixed`` they may hold anything, and ``numbers`` names
    those that a model takes as such.
    """

    columns: Sequence[str]
    keep: Sequence[str]
    fitted: Sequence[str] = ()
    target: bool = False  # whether the first of ``keep`` is that of --target
    holes: bool = False
    mixed: bool = False
    numbers: Sequence[str] | None = None

    def among(self, names: Sequence[str], index: Sequence[str] = ()) -> Choice:
        """``index`` holds the columns that are kept unasked."""
        counts = Counter(names)
        numbered = list(names) == numbers(len(names))
        kept = list(dict.fromkeys([*index, *as_spelled(self.keep, names)]))
        used = as_spelled(self.columns, names)
        fitted_names = self.fitted if set(self.fitted) <= set(names) else collapsed(self.fitted)
        if not used and fitted_names and (not numbered or set(fitted_names) <= set(names)):
            used = as_spelled(fitted_names, names)
        if not used:
            used = [name for name in names if name not in kept]
            used = numbers(len(used)) if set(used) == set(numbers(len(used))) else used
        for flag, given in (("--keep", kept), ("--columns", used)):
            if missing := [name for name in given if name not in counts]:
                fitted = flag == "--columns" and not self.columns
                flag = "--target" if self.target and missing[0] == self.keep[0] else flag
                asker = "the model was fitted on" if fitted else f"{flag} names"
                remedy = " If they have other names here, list them with --columns." * fitted
                raise ValueError(
                    f"INPUT lacks {listed(missing)}, which {asker}. It has {listed(names)}.{remedy}"
                )
            if twice := [name for name in given if counts[name] > 1]:
                raise ValueError(
                    f"INPUT has several columns called {twice[0]!r}. Rename them, or choose others "
                    "with --columns."
                )
        if len(set(used)) < len(used):
            raise ValueError(f"--columns names {Counter(used).most_common(1)[0][0]!r} twice.")
        if not used:
            raise ValueError("No column is left to use: name some with --columns.")
        taken = {*used, *kept}
        return Choice(used, kept, [name for name in names if name not in taken])


def as_spelled(given: Sequence[str], names: Sequence[str]) -> list[str]:
    """Each name as it stands among ``names``, if one of them differs from it by case alone."""
    counts = Counter(name.casefold() for name in names)
    unique = {name.casefold(): name for name in names if counts[name.casefold()] == 1}
    return [unique.get(name.casefold(), name) for name in given]


def numbers(count: int) -> list[str]:
    return list(map(str, range(count)))


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) if len(names) <= 20 else brief(tuple(names))[1:-1]


def not_numbers(wrong: Sequence[str], used: Sequence[str]) -> str:
    """Advice for columns that hold something else."""
    rest = [name for name in used if name not in wrong]
    others = f"--columns {_as_flag(rest)}" if 0 < len(rest) <= 20 else "--columns"
    kept = f"--keep {_as_flag(wrong[:20])}"
    remedy = f"pass {others} to leave that out, or {kept} to only copy it"
    return f"{remedy}. A fit with --encode takes it."


def identifiers(choice: Choice, values: Blocks) -> list[str]:
    """The used columns that ``TableEncoder`` would take for identifiers."""
    top = values.take(range(min(values.lengths[0], ROWS))).compute().astype(float)
    return [
        name
        for name, column in zip(choice.expanded, top.T, strict=True)
        # The top of a sorted column shows only its own part of the range, and none of the rest.
        if name in choice.used
        and is_identifier(name, column, len(top) if _is_sorted(column) else values.n_rows)
    ]


def _is_sorted(column: Array) -> bool:
    return bool((np.diff(column) > 0).all() or (np.diff(column) < 0).all())


def _as_flag(names: Sequence[str]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="").writerow(names)
    return shlex.quote(text.getvalue())
