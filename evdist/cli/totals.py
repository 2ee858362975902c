"""A last row that holds totals, as spreadsheets often have."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evdist.compiled.jit import Array


class ColumnSums:
    """Each column's last value, and the sum and the largest size of those above it."""

    def __init__(self, width: int) -> None:
        self.last, self.above, self.largest = np.zeros((3, width))

    def add(self, columns: list[Array]) -> None:
        if columns and len(columns[0]):
            with np.errstate(over="ignore", invalid="ignore"):
                self.above += self.last + [column[:-1].sum() for column in columns]
            sizes = np.array([np.abs(column[:-1]).max(initial=0) for column in columns])
            self.largest = np.max([self.largest, np.abs(self.last), sizes], axis=0)
            self.last = np.array([column[-1] for column in columns])

    def column_with_total(self) -> int | None:
        equal = np.isclose(self.above, self.last, rtol=1e-4, atol=0)
        size = np.abs(self.last)
        equal &= size > 1.001 * self.largest
        # A few small counts add up by chance, but hardly in every column.
        by_chance = (size <= np.minimum(99, 3 * self.largest)) & (size == size.round())
        found = np.flatnonzero(equal if len(equal) > 1 and equal.all() else equal & ~by_chance)
        return int(found[0]) if len(found) else None


def but_the_last_row(batches: Iterator[Any]) -> Iterator[Any]:
    held = next(batches, None)
    for following in batches:
        yield held
        held = following
    if held is not None and len(held[1]) > 1:
        yield held[0][:-1], held[1][:-1]
