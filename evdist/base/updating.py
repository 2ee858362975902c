"""The frame of an update, by which a fitted clusterer takes in a batch that may hold new groups."""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from evdist.base.cluster_sizes import ClusterSizes
from evdist.base.context import FitContext
from evdist.base.estimator import Clusterer, FitResult, TrainingData, read_objects_to_fit
from evdist.base.gaps import NOTHING, require_some_value
from evdist.belief import MassRows
from evdist.blocks import draw_sample, warn
from evdist.compiled.jit import Array
from evdist.intake import Table
from evdist.records import stored

# New groups are sought among up to this many rows of a batch, which hold up to this many numbers:
# 256 MiB of float32. A group of a ten-thousandth of the batch then still shows.
SAMPLE_ROWS, SAMPLE_VALUES = 2**18, 2**26
# A batch looks shifted as a whole if new clusters take over half of it, and number at least this
# many and half of the old ones. A few new topics can fill a batch without that.
MANY_NEW = 4


class Batch(NamedTuple):
    """A batch, and ``rows`` of it in this process: all that have values, or else a sample."""

    table: Table
    rows: Array
    n_objects: float  # all that have values


class UpdatableClusterer(Clusterer):
    _stored = stored("new_clusters_", seen="_seen", changes="_changes")
    _seen: ClusterSizes | None = None  # until the first update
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
            table = read_objects_to_fit(table)
            unknown = gaps.unknown.align(table.values.lengths) if gaps and gaps.unknown else None
            present = unknown and unknown.map(_has_values)
            if present:
                require_some_value(present.reduce(np.sum))
            size = min(SAMPLE_ROWS, SAMPLE_VALUES // table.n_columns)
            rows, weights, _ = draw_sample(table.finite(), present, size, context.seed)
            seen = self._seen or ClusterSizes.of_fit(self._fitted_sizes())

            context.progress.show("looking for new clusters", 0.2)
            masses, counted = self._take_in(Batch(table, rows, weights.sum()), context)
            context.progress.show("labelling", 0.8)
            self._gaps, self._had_holes = gaps, bool(unknown)
            self._remember_partition(masses)
            sizes = self.partition_.summary()["size"].to_numpy()[: self.n_clusters_]
            self.new_clusters_ = np.arange(len(seen.counts), self.n_clusters_)
            counted = sizes if counted is None else counted
            self._seen, self._changes = seen.after(counted), seen.changes(counted, sizes)
            _warn_if_shifted(sizes, len(seen.counts))
        return self

    @property
    def changes_(self) -> pd.DataFrame:
        if self._seen is None:
            raise AttributeError("changes_ describes a batch, and exists only after update(X).")
        return self._changes.rename_axis("cluster")

    def _remember(self, data: TrainingData, result: FitResult) -> None:
        super()._remember(data, result)
        self._forget_updates()

    def _forget_updates(self) -> None:
        """Drop what describes the clusters by their numbers, once those have changed."""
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


def _warn_if_shifted(sizes: Array, n_old: int) -> None:
    n_new, share = len(sizes) - n_old, sizes[n_old:].sum() / max(sizes.sum(), 1)
    if n_new >= max(MANY_NEW, n_old / 2) and share > 1 / 2:
        warn(
            f"{share:.0%} of the batch is in {n_new:,} new clusters, beside {n_old:,} old ones. If "
            "it is in other units, or has drifted as a whole, these may repeat the old clusters: "
            "fit again instead."
        )


def _has_values(unknown: Array) -> Array:
    return (unknown < NOTHING).astype(float)
