"""Distances from a few centres, compiled: each tile of rows meets them all."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from evdist.blocks.sparse import squared_norms
from evdist.centers.distances import Scaling, expansion_serves, units_of
from evdist.centers.search import Nearest, Search, Sums
from evdist.compiled.jit import Array, frozen, kernel
from evdist.compiled.packs import (
    aligned_zeros,
    lanes,
    load,
    maximum,
    minimum,
    splat,
    store,
    where_less,
)
from evdist.compiled.tiles import TILE, expanded_distances, read_tile, squared_distances


class Prototypes(NamedTuple):
    """What distances take. Floats have the dtype of the objects."""

    origin: Array  # x is read as (x − origin) · inverse_scale; padded to a multiple of four
    inverse_scale: Any
    centers: Array  # (c, d) prototypes, in those coordinates; (c, 0) if x is the squares
    expansion: Array  # the terms of ``expanded_distances``; none where they would cancel
    reach: Any  # coordinates are clipped to this, so that their squares are finite

    @classmethod
    def of(cls, centers: Array, scaling: Scaling | None, dtype: Any, ceiling: float) -> Prototypes:
        """Squared distances are told apart down to ``ceiling``, if that is less than the gaps."""
        count, n_columns = centers.shape
        origin, inverse_scale, reach = units_of(scaling, n_columns, dtype)
        terms = np.zeros((count + -count % 4, n_columns + 1))
        terms[:count, :-1], terms[:count, -1] = -2 * centers, squared_norms(centers)
        origin = frozen(np.append(origin, np.zeros(-n_columns % 4)), dtype)
        terms = frozen(terms if expansion_serves(centers, dtype, ceiling) else terms[:0], dtype)
        return cls(origin, inverse_scale, frozen(centers, dtype), terms, reach)


class TileSearch(Search):
    """For few centres or few columns, where codes would save less than they cost."""

    def nearest(self, block: Array, count: int) -> Nearest:
        found = np.empty((len(block), 4))
        _kmeans_sums(frozen(block), frozen((), float), self._prototypes, -1.0, found)
        return Nearest(found[:, :count].astype(np.intp), found[:, 2 : 2 + count])

    def sums(self, block: Array, weights: Array | None = None) -> Sums:
        weights, none = frozen(() if weights is None else weights, float), np.empty((0, 4))
        return Sums(*_kmeans_sums(frozen(block), weights, self._prototypes, self.ceiling, none))

    @cached_property
    def _prototypes(self) -> Prototypes:
        return Prototypes.of(self.centers, self.scaling, self.dtype, self.ceiling)


@kernel
def tile_distances(block: Array, first: int, model: Prototypes, tile: Array, out: Array) -> None:
    """Read the tile from row ``first`` on, and fill a row of ``out`` for each prototype."""
    given = not model.centers.shape[1]
    read_tile(block, first, model.origin, model.inverse_scale, model.reach, out if given else tile)
    if given:
        return
    if len(model.expansion):
        expanded_distances(block, first, tile, model.expansion, out)
    else:
        squared_distances(block, first, tile, model.centers, out)


@kernel
def tile_scratch(block: Array, n_squares: int) -> tuple[Array, Array]:
    """Room for a tile, and for its squared distances. Rows are padded to a multiple of four."""
    tile = aligned_zeros((block.shape[1] + 3) * TILE, block)
    return tile[: len(tile) // (4 * TILE) * 4 * TILE], aligned_zeros((n_squares + 3) * TILE, block)


@kernel
def _kmeans_sums(
    block: Array, weights: Array, prototypes: Prototypes, ceiling: float, nearest: Array
) -> tuple[float, Array, Array]:
    """Return Σ w min(d², ceiling), and each cluster's Σ w and Σ w x over objects below that.

    Each row of ``nearest``, if it has any, gets the positions of an object's two nearest
    prototypes, and their squared distances.
    """
    (n_clusters, n_columns), step = prototypes.centers.shape, lanes(block)
    tile, squares = tile_scratch(block, n_clusters)
    found = aligned_zeros(4 * TILE, block)
    criterion, totals, moments = 0.0, np.zeros(n_clusters), np.zeros((n_clusters, n_columns))
    origin = prototypes.origin

    for first in range(0, len(block), TILE):
        tile_distances(block, first, prototypes, tile, squares)
        for t in range(0, TILE, step):
            one = other = splat(block, 0)
            least = following = splat(block, np.inf)
            for cluster in range(n_clusters):
                square, position = load(squares, cluster * TILE + t), splat(block, cluster)
                other = where_less(square, following, position, other)
                other = where_less(square, least, one, other)
                one = where_less(square, least, position, one)
                following = minimum(maximum(square, least), following)
                least = minimum(square, least)
            for part, value in enumerate((one, other, least, following)):
                store(found, part * TILE + t, maximum(value, 0))
        for row in range(min(TILE, len(block) - first)):
            at = np.uintp(first + row)
            weight, square = weights[at] if len(weights) else 1.0, found[2 * TILE + row]
            criterion += weight * min(square, ceiling)
            if square <= ceiling:
                own = np.uintp(found[row])
                totals[own] += weight
                for column in range(n_columns):
                    moments[own, column] += weight * (block[at, column] - origin[column])
            if len(nearest):
                for part in range(4):
                    nearest[at, part] = found[part * TILE + row]
    return criterion, totals, moments * prototypes.inverse_scale


@kernel
def distance_matrix(block: Array, prototypes: Prototypes) -> Array:
    """The n × c squared distances."""
    result = np.empty((len(block), len(prototypes.centers)))
    tile, found = tile_scratch(block, result.shape[1])
    for first in range(0, len(block), TILE):
        tile_distances(block, first, prototypes, tile, found)
        for row in range(min(TILE, len(block) - first)):
            for cluster in range(result.shape[1]):
                result[first + row, cluster] = max(found[cluster * TILE + row], 0)
    return result
