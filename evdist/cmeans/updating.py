"""``ECM.update``: the old prototypes stay, and each new group of a batch gets one."""

from typing import Any

import numpy as np

from evdist.base import FitContext
from evdist.base.updating import Batch, UpdatableClusterer
from evdist.belief import FocalSets, MassRows, fitted_sets
from evdist.centers.novelty import new_prototypes
from evdist.cmeans.base import is_small_table
from evdist.cmeans.fitting import MANY_ROWS_A_CLUSTER, SAMPLE_ROWS
from evdist.cmeans.geometry import adjacent_pairs
from evdist.cmeans.model import Model
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.stream import StreamingCMeans
from evdist.cmeans.truncation import focal_pairs
from evdist.compiled.jit import Array
from evdist.intake import Table
from evdist.pairwise.values import unit_rows


class UpdatableCMeans(UpdatableClusterer, StreamingCMeans):
    focal_sets: Any

    def _require_updatable(self) -> None:
        if self._shapes is not None:
            raise ValueError(
                "update adds round clusters, and those of this model have shapes, from "
                "metric='mahalanobis'. Fit again instead."
            )

    def _read_batch(self, X: Any) -> Table:
        return self._read_new(X)

    def _fitted_sizes(self) -> Array:
        return np.zeros(self.n_clusters_) if self._counts is None else self._counts

    def _take_in(self, batch: Batch, context: FitContext) -> tuple[MassRows, Array]:
        """Add a prototype for each new group. Gives the batch's masses, and its clusters' sizes."""
        model, scaling, counts = self._fitted()
        rows = unit_rows(batch.rows) if self._metric == "cosine" else batch.rows
        small = is_small_table(batch.table, model.focal, by_kmeans=True)
        sample = ScaledSample.of(rows, np.ones(len(rows)), scaling, small)
        cells = sample.nearest(model.centers).first
        # A model that does not know its objects' number counts them as the batch's.
        counts = np.bincount(cells, minlength=self.n_clusters_) if counts is None else counts
        # However many objects there were, the prototypes may be the means of only their sample.
        sampled = max(SAMPLE_ROWS, MANY_ROWS_A_CLUSTER * self.n_clusters_)
        known = counts * min(sampled / counts.sum(), 1)
        new, cells = new_prototypes(sample.values, cells, model.centers, known, model.ceiling)
        shares = np.bincount(cells, minlength=len(counts) + len(new)) / len(rows)
        if len(new):
            sizes = shares[self.n_clusters_ :] * batch.n_objects
            self._focal = self._with_new_sets(model.but(centers=np.vstack([model.centers, new])))
            prototypes = scaling.origin + scaling.scale * new
            self.cluster_centers_ = np.vstack([self.cluster_centers_, prototypes])
            self._counts, self._n_added = np.append(counts, sizes), self._n_added + len(new)
            # Pinned masses are on the old sets. A stream's sample lacks the new groups, so a search
            # of it would drop their prototypes.
            self._pinned = self._reservoir = None
        if not model.n_nearest:  # the fit's sizes came from the masses, so these must too
            model = self._fitted().model
            shares = model.counts(sample.sums_for(model))
        return self._mass_rows(batch.table), shares * batch.n_objects

    def _with_new_sets(self, model: Model) -> FocalSets:
        """The focal sets for a model that has its new prototypes, but still the old sets."""
        old, count = model.focal, len(model.centers)
        name = self.focal_sets if isinstance(self.focal_sets, str) else None
        if name in ("simple", "pairs", "full"):
            return fitted_sets(name, count)
        if not (name or model.n_nearest):
            sets = [range(count) if 1 < len(own) == old.n_elements else own for own in old.sets]
            return FocalSets.of([*sets, *zip(range(old.n_elements, count))], count)
        pairs, new = np.column_stack(focal_pairs(old)), adjacent_pairs(model.gaps())
        return FocalSets.with_pairs(count, np.vstack([pairs, new[new[:, 1] >= old.n_elements]]))
