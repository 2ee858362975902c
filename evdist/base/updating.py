"""The frame of an update, by which a fitted clusterer takes in a batch that may hold new groups."""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, hypergeom
from sklearn.utils.validation import check_is_fitted

from evdist.base.context import FitContext
from evdist.base.estimator import Clusterer, FitResult, TrainingData, read_objects_to_fit
from evdist.base.gaps import NOTHING
from evdist.belief import MassRows
from evdist.blocks import draw_sample
from evdist.compiled.jit import Array
from evdist.intake import Table
from evdist.records import stored

# New groups are sought among up to this many rows of a batch, which hold up to this many numbers:
# 256 MiB of float32. A group of a ten-thousandth of the batch then still shows.
SAMPLE_ROWS, SAMPLE_VALUES = 2**18, 2**26
# A cluster has grown or shrunk if its size is off by this factor, and by more than chance gives at
# this false discovery rate. In millions of objects, every small change is beyond chance.
NOTABLE, FALSE_DISCOVERIES = 1.25, 0.05


class Batch(NamedTuple):
    """A batch, and ``rows`` of it in this process: all that have values, or else a sample."""

    table: Table
    rows: Array
    n_objects: float  # all that have values


class UpdatableClusterer(Clusterer):
    _stored = stored("new_clusters_", seen="_seen", changes="_changes")
    _seen: Any = None  # the objects of each cluster in the fit and all batches since
    n_clusters_: Any

    def update(self, X: Any) -> Self:
        """Take in a batch: groups in it that the model has not seen become new clusters.

        The old clusters keep their numbers, and new ones get the next, in ``new_clusters_``.
        ``changes_`` says which clusters are new, grew or shrank. ``labels_`` and ``partition_``
        become the batch's. If this fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array or dataframe of shape (m, d)
            Dense rows with the columns of the fit. Lazy input gives lazy results.
        """
        check_is_fitted(self)
        with self._fitting() as context:
            self._require_updatable()
            X, gaps = self._completed(X)
            table = self._read_batch(X)
            if type(table) is not Table:
                raise TypeError("update takes dense rows, and X is sparse. Fit again instead.")
            table, seen = read_objects_to_fit(table), self._seen
            seen = self._fitted_sizes() if seen is None else seen
            unknown = gaps.unknown.align(table.values.lengths) if gaps and gaps.unknown else None
            present = unknown and unknown.map(_has_values)
            if present and not present.reduce(np.sum):
                raise ValueError("X has no value at all: every one is missing.")
            size = min(SAMPLE_ROWS, SAMPLE_VALUES // table.n_columns)
            rows, weights, _ = draw_sample(table.finite(), present, size, context.seed)

            context.progress.show("looking for new clusters", 0.2)
            masses, counted = self._take_in(Batch(table, rows, weights.sum()), context)
            context.progress.show("labelling", 0.8)
            self._gaps, self._had_holes = gaps, bool(unknown)
            self._remember_partition(masses)
            sizes = self.partition_.summary()["size"].to_numpy()[: self.n_clusters_]
            self.new_clusters_ = np.arange(len(seen), self.n_clusters_)
            counted = sizes if counted is None else counted
            self._seen = np.pad(seen, (0, len(self.new_clusters_))) + counted
            self._changes = changes(seen, counted, sizes)
        return self

    @property
    def changes_(self) -> pd.DataFrame:
        return self._changes.rename_axis("cluster")

    def _remember(self, data: TrainingData, result: FitResult) -> None:
        super()._remember(data, result)
        for name in ("new_clusters_", "_seen", "_changes"):
            self.__dict__.pop(name, None)

    @abstractmethod
    def _require_updatable(self) -> None:
        """Refuse a kind of fit that cannot take in a batch."""

    @abstractmethod
    def _read_batch(self, X: Any) -> Table:
        """The batch's rows, checked against the columns of the fit."""

    @abstractmethod
    def _fitted_sizes(self) -> Array:
        """The objects of each cluster in the fit."""

    @abstractmethod
    def _take_in(self, batch: Batch, context: FitContext) -> tuple[MassRows, Array | None]:
        """Add the batch's new clusters, and change no old value in place.

        Gives its masses; and its objects in each cluster, if ``_fitted_sizes`` counts those by
        something other than their labels.
        """


def changes(before: Array, counted: Array, sizes: Array) -> pd.DataFrame:
    """From the old clusters' objects so far, and a batch's, ``counted`` alike and by their labels.

    An old cluster is ``expected`` to keep its share among the old ones, so that a large new cluster
    does not make them all shrink. The test is Fisher's.
    """
    before, old, n_new = np.rint(before), np.rint(counted[: len(before)]), len(sizes) - len(before)
    expected = before * (old.sum() / max(before.sum(), 1))
    chance = hypergeom(max(before.sum() + old.sum(), 1), before + old, old.sum())
    p = np.minimum(2 * np.minimum(chance.cdf(old), chance.sf(old - 1)), 1)
    real = false_discovery_control(np.nan_to_num(p, nan=1)) <= FALSE_DISCOVERIES
    moved = [real & (old > NOTABLE * expected), real & (NOTABLE * old < expected)]
    change = [*np.select(moved, ["grew", "shrank"], "same").tolist(), *["new"] * n_new]
    columns = {
        "size": sizes,
        "expected": (np.pad(expected, (0, n_new)) * (sizes + 1) / (counted + 1)).round(1),
        "change": change,
    }
    return pd.DataFrame(columns)


def _has_values(unknown: Array) -> Array:
    return (unknown < NOTHING).astype(float)
