"""A c-means model, and the two halves of its iteration (Masson and Denœux 2008)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial.distance import pdist

from evdist.belief.family import Family
from evdist.belief.measures import per_element
from evdist.belief.rows import SLICE_VALUES, MassBlock
from evdist.cmeans import kernels
from evdist.compiled.jit import Array, frozen
from evdist.compiled.tiles import TILE

# |A|^α stops here, short of overflow in float32. Such a set has no mass either way.
LARGEST_PENALTY = 1e12


class Space(NamedTuple):
    """A model reads x as (x − origin) / scale, so that neither units nor offsets matter."""

    origin: Array
    scale: float


class Sums(NamedTuple):
    """All that an iteration needs of the objects: J, Σ w m(A)^β for each set, and B."""

    criterion: float
    totals: Array
    moments: Array


@dataclass(frozen=True, eq=False)
class Model:
    """Prototypes and δ are in the units of a ``Space``. δ counts only if the family holds ∅."""

    centers: Array
    family: Family
    alpha: float
    beta: float
    delta: float

    def but(self, **changes: Any) -> Model:
        return replace(self, **changes)

    @property
    def _penalties(self) -> Array:
        """|A|^α."""
        exponents = self.alpha * np.log(np.maximum(self.family.sizes, 1))
        return np.exp(np.minimum(exponents, np.log(LARGEST_PENALTY)))

    def operands(self, space: Space | None = None, dtype: Any = np.float64) -> kernels.Operands:
        """The model as kernels read it, for objects in their own units or else in the model's."""
        n_columns, number = self.centers.shape[1], np.dtype(dtype).type
        origin, scale = space or Space(np.zeros(n_columns), 1.0)
        sizes, (members, layout) = np.maximum(self.family.sizes, 1), _tables(self.family)
        barycenters = members @ self.centers / sizes[:, None]
        spreads = members @ (self.centers**2).sum(axis=1) / sizes - (barycenters**2).sum(axis=1)
        tiny = 1e-18 if number is np.float32 else 1e-150
        empty, penalties = self.family.sizes == 0, self._penalties
        offsets = np.where(
            empty, min(self.delta, tiny**-0.5) ** 2, -penalties * spreads * (sizes > 1)
        )
        pulls = np.where(empty, 0, penalties / sizes)
        power = 1 / (self.beta - 1)
        whole = round(power) if abs(power - round(power)) < 1e-9 else 0
        return kernels.Operands(
            np.concatenate([origin, np.zeros(-n_columns % 4)]).astype(dtype),
            number(1 / scale),
            self.centers.astype(dtype),
            self._expansion(np.finfo(dtype).eps).astype(dtype),
            layout,
            (pulls / np.where(sizes == 2, 1, 2)).astype(dtype),
            offsets.astype(dtype),
            pulls.astype(dtype),
            power,
            whole if whole <= kernels.LARGEST_WHOLE_POWER else 0,
            number(tiny),
        )

    def _expansion(self, eps: float) -> Array:
        """The terms of ‖x − v‖², unless their rounding would show beside δ² or a gap."""
        norms = (self.centers**2).sum(axis=1)
        finest = min(pdist(self.centers).min(initial=1), self.delta) ** 2
        terms = np.column_stack([-2 * self.centers, norms])
        n_rows = len(terms) + len(terms) % 2 if eps * norms.max() < 1e-6 * finest else 0
        return np.resize(terms, (n_rows, terms.shape[1]))

    def updated(self, sums: Sums) -> Model:
        """Solve H V = B. A prototype that no object pulls on stays where it is."""
        members, _ = _tables(self.family)
        weights = sums.totals * self._penalties / np.maximum(self.family.sizes, 1) ** 2
        H = members.T @ (members * weights[:, None])
        H = H.toarray() if scipy.sparse.issparse(H) else H
        ridge = (1e-12 * H.diagonal().max() + 1e-300) * np.eye(len(H))
        move = np.linalg.solve(H + ridge, sums.moments - H @ self.centers)
        return self.but(centers=self.centers + move)

    def distance_to(self, other: Model) -> float:
        """The longest move of a prototype."""
        return float(np.sqrt(((self.centers - other.centers) ** 2).sum(axis=1).max()))


def block_sums(operands: kernels.Operands, block: Array, weights: Array | None = None) -> Sums:
    weights = frozen(() if weights is None else weights, block.dtype)
    return Sums(*kernels.pass_sums(frozen(block), weights, _frozen(operands)))


def block_masses(operands: kernels.Operands, block: Array) -> MassBlock:
    """Masses are float64 whatever the objects are, as is every other method's."""
    return MassBlock(kernels.masses(frozen(block, np.float64), _frozen(operands))[0])


def best_fits(model: Model, values: Array) -> tuple[Array, Array]:
    """Each object's least cost |A|^α d², and its largest mass, among the sets other than ∅."""
    operands = _frozen(model.but(delta=np.inf).operands())
    size = max(1, SLICE_VALUES // len(model.family))
    costs, masses = np.empty((2, len(values)))
    for start in range(0, len(values), size):
        rows = slice(start, start + size)
        mass, costs[rows] = kernels.masses(frozen(values[rows]), operands)
        masses[rows] = mass.max(axis=1)
    return costs, masses


@lru_cache(maxsize=4)
def _tables(family: Family) -> tuple[Any, kernels.Layout]:
    """A family's f × c matrix and its layout, which would cost more than a pass over a sample."""
    large = np.flatnonzero(family.sizes > 2)
    ends = [(members[0], members[-1]) if members else (0, 0) for members in family.sets]
    rows = np.array(ends)
    rows[large] = family.n_elements + np.arange(len(large))[:, None]
    summed, holders = family.incidence()[large], family.incidence().tocsc()
    parts = (rows * TILE, summed.indptr, summed.indices * TILE, holders.indptr, holders.indices)
    return per_element(family), kernels.Layout(*(part.astype(np.int64) for part in parts))


def _frozen(fields: Any) -> Any:
    if isinstance(fields, tuple):
        return type(fields)(*map(_frozen, fields))
    return frozen(fields) if isinstance(fields, np.ndarray) else fields
