"""EVCLUS's quantities in plain numpy: the conflict κ = 1 − mᵢ A mⱼ, and the stress."""

import numpy as np

from evdist.belief import FocalSets
from evdist.compiled.jit import Array, frozen

SHEPARD_PAIRS = 10_000


def meeting(focal: FocalSets) -> Array:
    """The f × f matrix A = 1 − C, with ones for the sets that meet."""
    return frozen(focal.overlaps(focal).toarray() > 0, np.float64)


def widest_set(focal: FocalSets) -> int:
    return int(focal.sizes.argmax())


def shepard(similarity: Array, first: Array, second: Array, focal: FocalSets) -> Array:
    """δ and κ, as two columns, for pairs of objects with these masses."""
    return 1 - np.column_stack([similarity, np.einsum("ij,ij->i", first @ meeting(focal), second)])


def stress(similarity: Array, mass: Array, focal: FocalSets) -> float:
    """Σ (κ − δ)² / Σ δ², over all pairs i ≠ j."""
    errors = mass @ meeting(focal) @ mass.T
    errors -= similarity
    return off_diagonal_squares(errors) / off_diagonal_squares(1 - similarity)


def off_diagonal_squares(scratch: Array) -> float:
    np.fill_diagonal(scratch, 0)
    return float(np.vdot(scratch, scratch))
