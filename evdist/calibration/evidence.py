"""A wrapped model's masses for some objects, beside what tells those objects apart."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from evdist.base.classifier import classes_in, warn_if_marked
from evdist.base.gaps import unfilled
from evdist.belief import Masses, MassRows, combination, rows_of
from evdist.belief.construction import label_codes
from evdist.blocks import Blocks
from evdist.blocks.repeats import row_hashes
from evdist.blocks.sparse import signatures
from evdist.calibration.extent import Extent
from evdist.calibration.foreign import Columns, ForeignInput, is_foreign
from evdist.compiled.jit import Array, frozen
from evdist.intake import brief, read_column
from evdist.intake.adapters.xarray_cube import Features, with_features
from evdist.intake.sparse import read_dense_or_sparse
from evdist.neighbors.graph import NeighborGraph, edges_of
from evdist.preprocessing.wrappers import estimator_of, prepared

GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Evidence:
    """``prepared`` is what the estimator was given, and ``objects`` just the rows of that.

    For a classifier of another library, ``prepared`` is a ``ForeignInput``.
    """

    model: Any
    rows: MassRows
    objects: Any
    prepared: Any

    @classmethod
    def of(
        cls, model: Any, X: Any, columns: Columns | None = None, *, measured: bool = False
    ) -> Evidence:
        """``columns`` are those that a classifier of another library was checked on."""
        if is_foreign(model):
            given = ForeignInput.read(model, X, columns)
            rows, objects = given.masses(model), given.objects
        else:
            estimator, given = estimator_of(model), prepared(model, X)
            rows = rows_of(estimator.predict_mass(given))
            objects = with_features(unfilled(given)[0], estimator.feature_dim)
        return cls(model, rows.measured() if measured else rows, objects, given)

    @property
    def foreign(self) -> bool:
        return isinstance(self.prepared, ForeignInput)

    @property
    def of_clusters(self) -> bool:
        return not (self.foreign or is_classifier(estimator_of(self.model)))

    def extent(self) -> Extent | None:
        """None for a graph, which does not say where its objects are."""
        return None if isinstance(self.objects, NeighborGraph) else Extent.of(self._numbers)

    def outside(self, extent: Extent | None) -> tuple[Blocks, ...]:
        """Blocks that mark the objects outside the extent, unless that cannot be told."""
        if extent is None or isinstance(self.objects, NeighborGraph):
            return ()
        return (self._numbers.map(extent.outside, width=1),)

    def within(self, extent: Extent | None) -> Evidence:
        """The same, but that each of those objects has all its mass on Ω."""
        [outside] = self.outside(extent)
        rates = outside.map(partial(np.asarray, dtype=float))
        return replace(self, rows=combination.discounted(self.rows, rates))

    @property
    def _numbers(self) -> Blocks:
        return self._cut(self.prepared.numbers()) if self.foreign else self.identities[0]

    def _cut(self, blocks: Blocks) -> Blocks:
        return blocks.align(self.rows.sources[0].known_lengths)

    def truth(self, y: Any, classes: Array | None) -> tuple[Array, Blocks]:
        """The classes, which are by default those in y, and the position of each object's."""
        if y is None or isinstance(y, Masses):
            raise ValueError(f"y must hold the true class of each object; got {type(y).__name__}.")
        y = self.objects.beside(y, "y") if isinstance(self.objects, Features) else y
        labels = read_column(y, self.rows.sources[0], self.rows.index, "y")
        found = classes_in(labels, "Give only the objects whose class was checked.")
        classes = found if classes is None else classes
        if unknown := found[label_codes(classes, found) < 0].tolist():
            raise ValueError(
                f"y has {brief(unknown)}, which the model never predicts: its classes are "
                f"{brief(classes.tolist())}. Fit it again with labels of every class."
            )
        if len(classes) < 2:
            raise ValueError("Calibrated needs two classes or more, but y has only one class.")
        codes = labels.map(partial(label_codes, classes))
        warn_if_marked(classes, lambda k: codes.map(partial(np.equal, k)).reduce(np.sum), codes)
        return classes, codes

    @cached_property
    def identities(self) -> tuple[Blocks, Blocks]:
        """The objects' values and their index, cut like the masses."""
        if self.foreign:
            values = self.prepared.identities()
        elif isinstance(self.objects, NeighborGraph):
            values = (graph := edges_of(self.objects)).as_given(graph.distances)
        else:
            values = read_dense_or_sparse(self.objects).values
        return self._cut(values), self._cut(self.rows.index.blocks)

    def chance_of_a_repeat(self) -> float:
        """An upper bound on the chance that two objects from this source are equal."""
        hashes = self.identities[0].map(_hashes).compute()
        counts = np.unique(hashes, return_counts=True)[1]
        n_equal = (counts * (counts - 1.0)).sum() / 2
        return (n_equal + 3 + 3 * n_equal**0.5) / max(len(hashes) * (len(hashes) - 1) / 2, 1)


def _hashes(values: Any) -> Array:
    return row_hashes(frozen(signatures(values)))[:, 0]


def draws_of(seed: int, by_index: bool, values: Any, index: pd.Index, rows: Array) -> Array:
    """They follow from an object's values, so it gets one answer wherever and whenever it comes."""
    if by_index and index.dtype.kind in "iu":
        # Even along any run of rows, and highest for row 0, so that a lone query keeps its ties.
        return 1 - np.asarray(index[rows], np.int64) % 2**32 * GOLDEN % 1
    hashes = _hashes(values[rows]) + np.uint64(seed)
    if by_index:
        hashes += pd.util.hash_pandas_object(index[rows]).to_numpy()
    return (pd.util.hash_array(hashes) >> np.uint64(11)) * 2.0**-53
