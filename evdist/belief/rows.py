"""How mass functions are held: as a recipe that makes a few rows of them at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from evdist.belief import kernels
from evdist.belief.focal_sets import FocalSets
from evdist.belief.frames import Frame
from evdist.blocks import Blocks, RowIndex, add, by_slices, join, refuse_if_huge
from evdist.blocks.cube import Cube
from evdist.compiled.jit import Array, frozen
from evdist.intake.alignment import cut_like, require_same_order
from evdist.records import Stored

# Masses are made and used this many at a time, which keeps them in the processor's cache.
SLICE_VALUES = 2**18
# numpy reads this many masses quickly enough, so small results wait for no compiler.
FEW_MASSES = SLICE_VALUES // 2


@dataclass(frozen=True, eq=False)
class MassBlock:
    """Some mass functions, with a column for each focal set or a few entries a row.

    Attributes
    ----------
    mass
        (n, f) floats, or (n, k) beside ``sets``. k may vary from block to block.
    sets
        (n, k) positions among the focal sets. Entries with mass have distinct sets; the rest is
        padding, with any valid position.
    labels
        (n,) a method's own labels, which break ties in plausibility; −1 is background.
    verdicts
        (n,) the set that reports name for each row, if that is not the one of largest mass.
    """

    mass: Array
    sets: Array | None = None
    labels: Array | None = None
    verdicts: Array | None = None

    def __len__(self) -> int:
        return len(self.mass)

    @property
    def _parts(self) -> tuple[Any, ...]:
        return self.mass, self.sets, self.labels, self.verdicts

    def __getitem__(self, rows: Any) -> MassBlock:
        others = (None if part is None else part[rows] for part in self._parts[1:])
        return MassBlock(self.mass[rows], *others)

    def __sizeof__(self) -> int:
        """Dask's workers spill by this."""
        return sum(part.nbytes for part in self._parts if part is not None)

    @staticmethod
    def join_rows(parts: Sequence[MassBlock]) -> MassBlock:
        width = max(part.mass.shape[1] for part in parts)
        return MassBlock(*join([part.widened(width)._parts for part in parts]))  # noqa: SLF001

    def widened(self, width: int) -> MassBlock:
        """The same rows, padded with zeros to this many columns or entries."""
        if width == self.mass.shape[1]:
            return self
        padding = ((0, 0), (0, width - self.mass.shape[1]))
        sets = None if self.sets is None else np.pad(self.sets, padding)
        return replace(self, mass=np.pad(self.mass, padding), sets=sets)

    @property
    def arrays(self) -> tuple[Array, Array]:
        """Masses and sets as kernels take them; sets has no columns for a dense block."""
        sets = np.empty((0, 0)) if self.sets is None else self.sets
        return frozen(self.mass, np.float64), frozen(sets, np.int32)

    def matrix(self, n_sets: int) -> Any:
        """The n × f masses, as a scipy sparse array if they are stored by entries."""
        if self.sets is None:
            return self.mass
        held = self.mass != 0
        starts = np.concatenate([[0], np.cumsum(held.sum(axis=1))])
        return scipy.sparse.csr_array(
            (self.mass[held], self.sets[held], starts), (len(self), n_sets)
        )

    def dense(self, n_sets: int) -> Array:
        return np.asarray(self.mass, float) if self.sets is None else self.matrix(n_sets).toarray()

    def times(self, weights: Any) -> Array:
        """Σ m(A) · weights[A], for a vector or a dense or sparse matrix with a row a set."""
        if weights.ndim == 1:
            form = "ij,j->i" if self.sets is None else "ij,ij->i"
            return np.einsum(form, self.mass, self.of_sets(weights).astype(float))
        if self.sets is None and isinstance(weights, np.ndarray):
            return self.padded_product(weights)[:, : weights.shape[1]]
        product = self.matrix(weights.shape[0]) @ weights
        return product.toarray() if scipy.sparse.issparse(product) else product

    def padded_product(self, weights: Array) -> Array:
        """``times`` for a dense block and matrix, with some columns of zeros to spare."""
        padding = np.zeros((len(weights), -weights.shape[1] % 8))
        operands = self.arrays[0], frozen(np.hstack([weights, padding]), float)
        if self.mass.size <= FEW_MASSES:  # unlike BLAS, this adds in the kernel's order
            return np.einsum("ij,jk->ik", *operands)
        return kernels.product(*operands)

    def of_sets(self, values: Array) -> Array:
        """A value for each set, laid out like ``mass``."""
        return values if self.sets is None else values[self.sets]


def largest(values: Array, n_columns: int) -> tuple[Array, Array]:
    """The first position of each row's largest value among the first columns, and that value."""
    if len(values) * n_columns > FEW_MASSES:
        return kernels.largest(frozen(values, np.float64), n_columns)
    positions = values[:, :n_columns].argmax(axis=1)
    return positions, values[np.arange(len(values)), positions]


def as_given(block: MassBlock) -> MassBlock:
    return block


@dataclass(frozen=True, eq=False, repr=False)
class MassRows(Stored):
    """The rows of a ``Masses``: ``decode`` applied to matching rows of the ``sources``.

    ``decode`` is a decoder, as ``decoders.py`` defines one. It is called on slices, so n × f masses
    never exist at once unless they are asked for. Where a method works on whole blocks, give
    ``blocks.map(work)`` as the only source, and leave ``decode`` out.

    Attributes
    ----------
    entries
        The most entries that a row can have, or None if rows have a column for each set.
    labelled, decided
        Whether the blocks carry their own labels, and their own verdicts.
    hold
        How to keep the first source in memory, where it is smaller than the masses and as quick
        to read them from.
    cube
        The dimensions of the objects, if they came from xarray.
    incomplete
        Whether some objects may have no value at all.
    per_cluster
        Arrays with a value for each element of the frame, by the name of their column in a summary.
    suggested
        The numbers of clusters that the fit suggests, from coarse to fine.
    """

    sources: tuple[Blocks, ...]
    focal: FocalSets
    frame: Frame
    index: RowIndex
    decode: Callable[..., MassBlock] = as_given
    entries: int | None = None
    labelled: bool = False
    hold: Callable[[Blocks], Blocks] | None = None
    cube: Cube | None = None
    decided: bool = False
    incomplete: bool = False
    per_cluster: dict[str, Array] | None = None
    suggested: tuple[int, ...] = ()

    @classmethod
    def of_clusters(
        cls, source: Blocks, index: RowIndex, focal: FocalSets, *more: Any, **options: Any
    ) -> MassRows:
        """On a frame whose elements are just numbered."""
        return cls((source,), focal, tuple(range(focal.n_elements)), index, *more, **options)

    @property
    def lazy(self) -> bool:
        return any(source.lazy for source in self.sources)

    @property
    def width(self) -> int:
        return len(self.focal) if self.entries is None else self.entries

    @property
    def n_rows(self) -> int:
        return self.sources[0].n_rows

    def map(self, function: Callable[..., Any], *others: Blocks, width: int = 1) -> Blocks:
        """Apply a row-wise function to the masses; ``width`` is that of its rows."""
        first, *rest = self.sources
        per_block = partial(_joined, self._slicer(function, width))
        return first.map(per_block, *rest, *others, width=width)

    def blocks(self) -> Blocks:
        """The rows as whole ``MassBlock``s."""
        return self.sources[0] if self.decode is as_given else self.map(as_given, width=self.width)

    def reduce(
        self,
        function: Callable[..., Any],
        *others: Blocks,
        merge: Callable[[Sequence[Any]], Any] = add,
        width: int = 1,
    ) -> Any:
        """Merge the partial results of a function of the masses."""
        first, *rest = self.sources
        per_block = partial(_merged, self._slicer(function, width), merge)
        return first.reduce(per_block, *rest, *others, merge=merge)

    def result(self, function: Callable[..., Array], dtype: DTypeLike, *shape: int) -> Any:
        """A numpy or Dask array of ``function``'s rows, which have this shape."""
        width = int(np.prod(shape))
        if self.lazy:
            n_rows = max(self.sources[0].known_lengths or [0])
            what, remedy = "One block of this result", "Use smaller chunks."
        else:
            n_rows = self.n_rows
            what, remedy = "This result", "Select fewer rows, or use to_frame()."
        refuse_if_huge(n_rows * width * np.dtype(dtype).itemsize, what, remedy)
        return self.map(function, width=width).result(dtype, shape)

    def shaped(self, values: Any, name: str) -> Any:
        """One value a row, on the objects' dimensions if they have any."""
        return values if self.cube is None else self.cube.shaped(values, name)

    def then(self, step: Callable[..., MassBlock], *more: Blocks, **changes: Any) -> MassRows:
        """The rows that ``step(block, *more)`` makes of these, with these fields changed."""
        decode = partial(_then, self.decode, len(self.sources), step)
        changes.setdefault("decided", False)
        if changes.get("frame", self.frame) != self.frame:
            changes = {"per_cluster": None, "suggested": (), **changes}
        return replace(self, sources=(*self.sources, *more), decode=decode, **changes)

    def with_cluster_values(self, **values: Any) -> MassRows:
        """These rows, with a copy of each array of one value a cluster. None leaves a name out."""
        found = dict(self.per_cluster or {})
        found |= {name: np.array(own) for name, own in values.items() if own is not None}
        for name, own in found.items():
            if own.shape != (len(self.frame),):
                raise ValueError(
                    f"{name} must have a value for each of the {len(self.frame):,} clusters, but "
                    f"has shape {own.shape}."
                )
        return replace(self, per_cluster=found) if found else self

    def beside(self, other: MassRows, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of a block of these rows and the sources of ``other``, for two blocks."""
        return partial(_beside, function, other.decode)

    def select(self, choose: Callable[[Blocks], Blocks]) -> MassRows:
        sources = tuple(map(choose, self.sources))
        return replace(self, sources=sources, index=self.index.select(choose), cube=None)

    def take(self, positions: range | Array) -> MassRows:
        """The rows at these positions, which must lie in range."""
        return self.select(lambda blocks: blocks.take(positions))

    def measured(self) -> MassRows:
        lengths = self.sources[0].lengths
        sources = tuple(replace(source, known_lengths=lengths) for source in self.sources)
        return replace(self, sources=sources, index=self.index.with_lengths(lengths))

    def aligned(self, like: Blocks, name: str) -> MassRows:
        """The same rows, cut like measured blocks of as many."""
        rows = self.measured()
        sources = tuple(cut_like(source, like, name) for source in rows.sources)
        return replace(rows, sources=sources, index=rows.index.following(sources[0]))

    def paired_with(self, like: Blocks, index: RowIndex, name: str) -> MassRows:
        """``aligned``, for blocks whose index must not put the same rows in another order."""
        self.require_order_of(index, name)
        return self.aligned(like, name)

    def require_order_of(self, index: RowIndex, name: str, whose: str = "X") -> None:
        """Raise if these rows have the labels of that index in another order."""
        require_same_order(self.index, index, name, whose)

    def require_objects_of(self, other: MassRows, name: str, whose: str) -> None:
        """The same for two sets of masses, which may lie on cubes."""
        self.require_order_of(other.index, name, whose)
        self.require_pixels_of(other.cube, name, whose)

    def require_pixels_of(self, cube: Cube | None, name: str, whose: str = "X") -> None:
        if self.cube and cube and self.cube.reorders(cube):
            raise ValueError(
                f"{name} has the pixels of {whose} in another order. Give both cubes the same "
                "order of dimensions and coordinates, as transpose and sortby do."
            )

    def in_memory(self) -> MassRows:
        """Compute the masses, and keep them in this process."""
        if self.sources[0].known_lengths is not None:
            remedy = "Pass a Dask array, whose results stay lazy, or select fewer rows."
            refuse_if_huge(8 * self.n_rows * self.width, "These masses", remedy)
        blocks = self.blocks().in_memory()
        index = self.index.with_lengths(blocks.lengths).following(blocks)
        return replace(self, sources=(blocks,), decode=as_given, index=index)

    def persist(self) -> MassRows:
        index = replace(self.index, blocks=self.index.blocks.persist())
        return replace(self, sources=(self.blocks().persist(),), decode=as_given, index=index)

    def settled(self) -> MassRows:
        """Lazy rows as they are; the others computed, so that they no longer need their input."""
        if self.hold and not self.lazy:
            return replace(self, sources=(self.hold(self.sources[0]), *self.sources[1:]), hold=None)
        return replace(self, hold=None) if self.lazy else self.in_memory()

    def _slicer(self, function: Callable[..., Any], width: int) -> Callable[..., Iterator[Any]]:
        n_rows = max(1, SLICE_VALUES // max(self.width, width, 1))
        return partial(by_slices, partial(_then, self.decode, len(self.sources), function), n_rows)


def _then(decode: Callable[..., Any], count: int, step: Callable[..., Any], *blocks: Any) -> Any:
    return step(decode(*blocks[:count]), *blocks[count:])


def _beside(
    function: Callable[..., Any], decode: Callable[..., Any], block: Any, *rest: Any
) -> Any:
    return function(block, decode(*rest))


def _joined(slices: Callable[..., Iterator[Any]], *blocks: Any) -> Any:
    return join(slices(*blocks))


def _merged(slices: Callable[..., Iterator[Any]], merge: Callable[..., Any], *blocks: Any) -> Any:
    return reduce(lambda done, part: merge([done, part]), slices(*blocks))
