"""The masses of hinted objects, which take the place of those that the model would give them.

A row is such an object if it has its row number and lies where it did. So ``predict`` on the
fitted data agrees with ``labels_``, and any other data is answered by the model alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task

from evdist.belief import MassBlock, MassRows
from evdist.belief.decoders import GivesLabels
from evdist.blocks import Blocks, join
from evdist.compiled.jit import Array
from evdist.records import Stored, storable


@storable("Pinned")
class Pinned(NamedTuple):
    """For each object its row number, the ``signature`` of where it lies, its label and masses."""

    rows: Array
    signatures: Array
    labels: Array
    mass: Array

    def over(self, rows: MassRows, locate: Callable[[Any], Array]) -> MassRows:
        """``locate`` gives the distances, or the like, of rows of the only source."""
        rows = rows.measured()
        [source] = rows.sources
        cuts = pairwise(np.searchsorted(self.rows, source.edges))
        parts = (tuple(field[low:high] for field in self) for low, high in cuts)
        tasks = tuple(
            Task(None, partial(_PinnedBlock.of, part), *bounds)
            for part, bounds in zip(parts, pairwise(source.edges.tolist()), strict=True)
        )
        kind = _OverlayWithLabels if isinstance(rows.decode, GivesLabels) else _Overlay
        pins = Blocks(tasks, {}, source.lengths, lazy=source.lazy)
        return replace(rows, sources=(source, pins), decode=kind(rows.decode, locate))


def signature(distances: Array) -> Array:
    """One number a row, which rounding hardly changes and any other row all but surely does."""
    return np.einsum("ij,j->i", distances, np.sqrt(np.arange(2, distances.shape[1] + 2)))


@dataclass(frozen=True)
class _PinnedBlock(Stored):
    """For each row of a block its entry in the other three, or −1."""

    entries: Array
    signatures: Array
    labels: Array
    mass: Array

    @classmethod
    def of(cls, part: tuple[Array, ...], start: int, stop: int) -> _PinnedBlock:
        entries = np.full(stop - start, -1, np.int32)
        entries[part[0] - start] = np.arange(len(part[0]))
        return cls(entries, *part[1:])

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, rows: Any) -> _PinnedBlock:
        return replace(self, entries=self.entries[rows])

    @staticmethod
    def join_rows(parts: Sequence[_PinnedBlock]) -> _PinnedBlock:
        joined, start = [], 0
        for part in parts:
            entries = np.where(part.entries < 0, -1, part.entries + start)
            joined.append((entries, part.signatures, part.labels, part.mass))
            start += len(part.labels)
        return _PinnedBlock(*join(joined))


@dataclass(frozen=True)
class _Overlay(Stored):
    decode: Any
    locate: Callable[[Any], Array]

    def __call__(self, block: Any, pins: _PinnedBlock) -> MassBlock:
        found, (rows, entries) = self.decode(block), self._matches(block, pins)
        found.mass[rows] = pins.mass[entries]
        if found.labels is not None:
            found.labels[rows] = pins.labels[entries]
        return found

    def _matches(self, block: Any, pins: _PinnedBlock) -> tuple[Array, Array]:
        rows = np.flatnonzero(pins.entries >= 0)
        if not len(rows):
            return rows, rows
        entries = pins.entries[rows]
        found = signature(self.locate(block[rows]))
        same = np.isclose(found, pins.signatures[entries], rtol=1e-6, atol=1e-20)
        return rows[same], entries[same]


class _OverlayWithLabels(_Overlay):
    def labels(self, block: Any, pins: _PinnedBlock) -> Array:
        found, (rows, entries) = self.decode.labels(block), self._matches(block, pins)
        found[rows] = pins.labels[entries]
        return found
