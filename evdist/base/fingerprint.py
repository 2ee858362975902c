"""What lets a model, which keeps none of its training rows, recognise them: a few hashes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evdist.base.classifier import Recognized
from evdist.blocks import Blocks, join
from evdist.blocks.repeats import row_hashes
from evdist.compiled.jit import Array, frozen
from evdist.records import storable

# Among far more rows, so few may all be missed. But a model then does about as well on new rows.
SIZE = 512


@storable("ENNClassifier.Fingerprint")
class Fingerprint(NamedTuple):
    """The least hashes of the labelled rows, and the share of those rows that repeat another."""

    hashes: Array
    repeated: float

    @classmethod
    def of(cls, hashes: Array, counts: Array) -> Fingerprint:
        """From what ``least_hashes`` gives for all the labelled rows."""
        return cls(hashes, float(counts[counts > 1].sum() / counts.sum()))

    def recognized(self, values: Blocks) -> Recognized:
        count, n_tested = values.reduce(self._matches)
        covered = float(self.hashes[-1]) / 2**64 if len(self.hashes) == SIZE else 1
        return Recognized(count, n_tested, self.repeated, len(self.hashes) / covered)

    def _matches(self, block: Array) -> tuple[int, int]:
        own = _hashes(block)
        own = own[own <= self.hashes[-1]] if len(self.hashes) == SIZE else own
        return int(np.isin(own, self.hashes).sum()), len(own)


def _hashes(block: Array) -> Array:
    """Of the values as float32, so that a row is known in either precision."""
    with np.errstate(over="ignore"):
        return row_hashes(frozen(block, np.float32))[:, 0]


def least_hashes(block: Array, labelled: Array) -> tuple[Array, Array]:
    """The least hashes of a block's labelled rows, and how many rows have each."""
    hashes, counts = np.unique(_hashes(block)[labelled], return_counts=True)
    return hashes[:SIZE], counts[:SIZE]


def merge_hashes(parts: Sequence[Any]) -> tuple[Array, Array]:
    hashes, counts = join(parts)
    hashes, places = np.unique(hashes, return_inverse=True)
    return hashes[:SIZE], np.bincount(places, counts)[:SIZE]
