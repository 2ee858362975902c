"""Mass functions from what users have: matrices, dictionaries, beliefs, labels, possibilities."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.sparse.linalg import spsolve_triangular

from evdist.belief.focal_sets import FocalSets
from evdist.belief.frames import Frame, Subsets, read_frame, require_order
from evdist.belief.rows import SLICE_VALUES, MassBlock, MassRows
from evdist.blocks import Blocks, RowIndex, block_rows, by_slices, cut, join, refuse_if_huge
from evdist.compiled.jit import Array
from evdist.intake import Table, brief, read_labels, read_table
from evdist.intake.tables import is_blank

# How far from 1 a row's masses may sum: enough for float32, and for values rounded in a file.
TOLERANCE = 1e-5
MOST_LEVEL_SETS = 2**20
# Mass functions on more sets than this are stored by entries, where their source is sparse.
MOST_DENSE_SETS = 64


def read_sets(focal_sets: Any, frame: Any) -> tuple[FocalSets, Frame]:
    """Take a boolean matrix, or a list of Python sets of the frame's elements."""
    listed = isinstance(focal_sets, list | tuple)
    if listed and any(isinstance(s, set | frozenset) or s is ... for s in focal_sets):
        if frame is None:
            frame = sorted({name for subset in focal_sets if subset is not ... for name in subset})
        frame = read_frame(frame)
        focal_sets = FocalSets.of(map(Subsets(frame).members, focal_sets), len(frame)).incidence()
    focal = FocalSets.from_matrix(focal_sets)
    frame = read_frame(frame, focal.n_elements)
    require_order(getattr(focal_sets, "columns", None), frame, "The matrix of sets")
    return focal, frame


def from_matrix(mass: Any, focal: FocalSets, frame: Frame) -> MassRows:
    if scipy.sparse.issparse(mass):
        _require_columns("mass", mass.shape[-1], focal)
        return _from_sparse(scipy.sparse.csr_array(mass.reshape(-1, len(focal))), focal, frame)
    table = read_values(mass, "mass")
    _require_columns("mass", table.n_columns, focal)
    return MassRows((table.values,), focal, frame, table.index, _checked)


def from_dicts(assignments: Any, frame: Frame) -> MassRows:
    dicts = [assignments] if isinstance(assignments, Mapping) else list(assignments)
    if not dicts or not all(isinstance(one, Mapping) and one for one in dicts):
        raise ValueError("Expected a dict from subsets to masses, or a list of such dicts.")
    subsets = Subsets(frame)
    positions: dict[tuple[int, ...], int] = {}
    rows, columns, values = [], [], []
    for row, one in enumerate(dicts):
        for subset, mass in one.items():
            rows.append(row)
            columns.append(positions.setdefault(subsets.members(subset), len(positions)))
            values.append(float(mass))
    mass = scipy.sparse.coo_array((values, (rows, columns)), (len(dicts), len(positions)))
    return from_matrix(mass, FocalSets.of(positions, len(frame)), frame)


def logical(subset: Any, frame: Frame, n_rows: int = 1) -> MassRows:
    focal = FocalSets.of([Subsets(frame).members(subset)], len(frame))
    return from_matrix(np.ones((n_rows, 1)), focal, frame)


def bayesian(probabilities: Any, frame: Any, *, noise: bool = False) -> MassRows:
    """With ``noise``, the last column is the mass of ∅."""
    table = read_values(probabilities, "probabilities")
    frame = _frame_of(table, frame, table.n_columns - noise)
    focal = FocalSets.singletons(len(frame))
    focal = focal.including(()) if noise else focal
    return MassRows((table.values,), focal, frame, table.index, _checked)


def from_beliefs(belief: Any, subsets: Any, frame: Any) -> MassRows:
    """The Möbius inverse, over the given subsets or else over all."""
    table = read_values(belief, "belief")
    if subsets is None:
        c = table.n_columns.bit_length() - 1
        if table.n_columns != 2**c or not c:
            raise ValueError(
                f"belief has {table.n_columns} columns. Give one for each of the 2^c subsets, or "
                "say which subsets they are."
            )
        given, frame, inclusion = FocalSets.power_set(c), read_frame(frame, c), None
    else:
        given, frame = read_sets(subsets, frame)
        _require_columns("belief", table.n_columns, given)
        inclusion = given.overlaps(given)
        inclusion.data = (inclusion.data == given.sizes[inclusion.indices]).astype(float)
    # Bel(Ω) is 1 unless it is given. If it is, what it lacks is on ∅.
    everything = range(len(frame))
    rest = everything if given.find(everything) < 0 else ()
    focal = given.including(rest)
    decode = partial(_inverted, given.sizes, inclusion, focal.find(rest))
    return MassRows((table.values,), focal, frame, table.index, decode)


def consonant(possibility: Any, frame: Any) -> MassRows:
    table = read_values(possibility, "possibility")
    frame = _frame_of(table, frame, table.n_columns)
    return nested(table.values.map(MassBlock), frame, table.index)


def nested(
    possibilities: Blocks, frame: Frame, index: RowIndex, *, every: bool = False, level: Any = None
) -> MassRows:
    """Put mass on each row's level sets. The blocks are ``MassBlock``s of possibilities.

    Finding which sets occur takes a pass, unless ``every`` subset is to be a focal set. With a
    ``level``, the blocks have labels, and each row's verdict is the set of what is above it.
    """
    c = len(frame)
    refuse_if_huge(c * c, "The level sets of one row", "Use Masses.from_dict.")
    raw = MassRows((possibilities,), FocalSets.of([], c), frame, index, entries=c)
    if every:
        keys = np.unique(_keys_of(FocalSets.power_set(c).matrix()))
    else:
        keys = raw.reduce(_level_keys, merge=_union_of_keys, width=c)
    bits = np.unpackbits(keys.view(np.uint8).reshape(len(keys), keys.itemsize), axis=1, count=c)
    focal, entries = FocalSets.of(map(np.flatnonzero, bits), c), min(c + 1, len(keys))
    step, decided = partial(_on_level_sets, keys, level=level), level is not None
    return raw.then(step, focal=focal, entries=entries, labelled=decided, decided=decided)


def from_labels(labels: Any, frame: Any, *, outlier: Any = None) -> MassRows:
    """All mass on each row's label: on Ω if it is missing, on ∅ if it is ``outlier``."""
    values, index = read_labels(labels, "labels")
    if frame is None:
        found = pd.Index(distinct_labels(values), tupleize_cols=False).dropna()
        frame = [label for label in found if label != outlier and not is_blank(label)]
    return on_labels(values, index, read_frame(frame), outlier)


def on_labels(values: Blocks, index: RowIndex, frame: Frame, outlier: Any = None) -> MassRows:
    """The focal sets are the singletons, then Ω, then ∅ if ``outlier`` is a label to look for."""
    focal = FocalSets.singletons(len(frame), whole=True)
    special = {"whole": len(focal) - 1, "outlier": outlier, "empty": len(focal)}
    focal = focal if outlier is None else focal.including(())
    return MassRows((values,), focal, frame, index, partial(_on_label, frame, **special), 1)


def distinct_labels(values: Blocks) -> Array:
    """The labels that occur, sorted if they can be compared. A missing one counts."""
    found = values.reduce(pd.unique, merge=lambda parts: pd.unique(np.concatenate(parts)))
    return pd.factorize(found, sort=True, use_na_sentinel=False)[1].astype(found.dtype)


def label_codes(names: Array | Frame, labels: Array) -> Array:
    """Each label's place among ``names``, or −1.

    Every call makes its own index: in pandas 2, threads that share one fail at its first lookup.
    """
    return pd.Index(names, tupleize_cols=False).get_indexer(labels)


def read_values(values: Any, name: str) -> Table:
    """Take a matrix, or a vector as its one row."""
    if isinstance(values, pd.Series):
        values = values.to_frame().T
    return read_table(np.reshape(values, (1, -1)) if np.ndim(values) == 1 else values, name)


def _frame_of(table: Table, frame: Any, size: int) -> Frame:
    names = table.names[:size] if table.names else None
    frame = read_frame(names if frame is None else frame, size)
    require_order(names, frame, "The input")
    return frame


def _require_columns(name: str, n_columns: int, focal: FocalSets) -> None:
    if n_columns != len(focal):
        raise ValueError(f"{name} has {n_columns} columns, but there are {len(focal)} sets.")


def _checked(mass: Array, sets: Array | None = None) -> MassBlock:
    mass = np.array(mass, float)
    wrong = ~(np.isfinite(mass) & (mass >= -1e-12))
    if wrong.any():
        raise ValueError(f"Masses must be finite and not negative; got {mass[wrong][0]}.")
    totals = mass.sum(axis=1)
    wrong = np.abs(totals - 1) > TOLERANCE
    if wrong.any():
        raise ValueError(
            f"Each row's masses must sum to 1, but a row sums to {totals[wrong][0]:.6g}. Mass "
            "that is committed to nothing belongs on the whole frame."
        )
    mass /= np.where(np.abs(totals - 1) > 1e-12, totals, 1)[:, None]
    return MassBlock(np.maximum(mass, 0, out=mass), sets)


def _from_sparse(mass: scipy.sparse.csr_array, focal: FocalSets, frame: Frame) -> MassRows:
    if len(focal) <= MOST_DENSE_SETS:
        return from_matrix(mass.toarray(), focal, frame)
    entries = max(1, int(np.diff(mass.indptr).max(initial=0)))
    lengths = cut(mass.shape[0], block_rows(entries))
    blocks = Blocks.from_ranges(partial(_entries, mass), lengths, width=entries)
    return MassRows((blocks,), focal, frame, RowIndex.of_positions(blocks), entries=entries)


def _entries(matrix: scipy.sparse.csr_array, start: int, stop: int) -> MassBlock:
    rows = matrix[start:stop].tocoo().tocsr()  # which merges repeated entries
    return _checked(*_padded(np.diff(rows.indptr), rows.data, rows.indices))


def _padded(counts: Array, values: Array, positions: Array) -> tuple[Array, Array]:
    """A ``MassBlock``'s masses and sets, from entries in the order of rows that have ``counts``."""
    held = np.arange(counts.max(initial=1)) < counts[:, None]
    mass, sets = np.zeros(held.shape), np.zeros(held.shape, np.int32)
    mass[held], sets[held] = values, positions
    return mass, sets


def _inverted(sizes: Array, inclusion: Any, rest: int, belief: Array) -> MassBlock:
    mass = np.array(belief, float)
    if not np.isfinite(mass).all() or np.abs(mass[:, sizes == 0]).max(initial=0) > TOLERANCE:
        raise ValueError("Beliefs must be finite, and that of the empty set 0.")
    if inclusion is None:
        for bit in range(sizes.max()):
            halves = mass.reshape(len(mass), len(sizes) >> bit + 1, 2, 1 << bit)
            halves[:, :, 1] -= halves[:, :, 0]
    elif len(mass):
        order = np.argsort(sizes, kind="stable")
        triangle = inclusion[order][:, order]
        # Older releases of scipy solve only with int32 indices.
        triangle.indices, triangle.indptr = scipy.sparse.safely_cast_index_arrays(triangle)
        mass[:, order] = spsolve_triangular(triangle, mass[:, order].T, unit_diagonal=True).T
    mass = MassBlock(mass).widened(max(len(sizes), rest + 1)).mass
    mass[:, rest] += 1 - mass.sum(axis=1)
    if (mass < -TOLERANCE).any():
        raise ValueError(
            "This is no belief function with its focal sets among these subsets: a mass would "
            f"be {mass.min():.3g}."
        )
    mass[mass < 1e-12] = 0
    return MassBlock(mass / mass.sum(axis=1, keepdims=True))


def _level_sets(possibility: Array) -> tuple[Array, Array]:
    """The mass of each row's level sets, and the packed bits of those that have any."""
    wrong = ~((possibility >= 0) & (possibility <= 1 + TOLERANCE))
    if wrong.any():
        raise ValueError(f"Possibilities must lie between 0 and 1; got {possibility[wrong][0]}.")
    possibility = np.minimum(possibility, 1, dtype=float)
    # On a large frame, most elements share a row's least possibility, and need no sorting.
    least = possibility.min(axis=1, keepdims=True, initial=1)
    above = possibility > least
    counts = np.count_nonzero(above, axis=1)
    levels = np.ones((len(counts), counts.max(initial=0) + 2))
    levels[:, :1] = least
    levels[:, 1:][np.arange(levels.shape[1] - 1) < counts[:, None]] = possibility[above]
    levels.sort(axis=1)
    mass = np.diff(levels, axis=1, prepend=0)

    def keys(rows: Array, entries: Array) -> Array:
        return _keys_of(possibility[rows] >= levels[rows, entries, None])

    size = max(SLICE_VALUES // possibility.shape[1], 1)
    return mass, join(by_slices(keys, size, *np.nonzero(mass)))


def _keys_of(sets: Array) -> Array:
    bits = np.packbits(sets, axis=1)
    return bits.view(f"V{bits.shape[1]}")[:, 0]


def _level_keys(block: MassBlock) -> Array:
    return np.unique(_level_sets(block.mass)[1])


def _union_of_keys(parts: Sequence[Array]) -> Array:
    keys = np.unique(np.concatenate(parts))
    if len(keys) > MOST_LEVEL_SETS or len(keys) * keys.itemsize > 2**25:
        raise ValueError(
            f"These rows have too many distinct level sets: the limit is {MOST_LEVEL_SETS:,}, "
            "less on frames of over 256 elements. Set small possibilities to zero, or take "
            "fewer rows at a time."
        )
    return keys


def _on_level_sets(keys: Array, block: MassBlock, level: float | None = None) -> MassBlock:
    mass, found = _level_sets(block.mass)
    entries = _padded(np.count_nonzero(mass, axis=1), mass[mass != 0], np.searchsorted(keys, found))
    verdicts = None if level is None else np.searchsorted(keys, _keys_of(block.mass > level))
    return MassBlock(*entries, block.labels, verdicts)


def _on_label(frame: Frame, labels: Array, *, whole: int, outlier: Any, empty: int) -> MassBlock:
    codes, found = pd.factorize(labels)
    positions = {name: position for position, name in enumerate(frame)}
    if outlier is not None:
        positions.setdefault(outlier, empty)
    names = pd.Index(found, tupleize_cols=False)
    positions |= dict.fromkeys(filter(is_blank, names), whole)
    for name in names:
        if name not in positions:
            raise ValueError(f"The label {name!r} is not in the frame {brief(frame)}.")
    sets = np.array([*(positions[name] for name in names), whole], np.int32)[codes]
    return MassBlock(np.ones((len(sets), 1)), sets[:, None])
