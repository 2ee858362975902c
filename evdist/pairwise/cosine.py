"""The cosine distance, as the Euclidean one between rows of length 1."""

import numpy as np

from evdist.compiled.jit import Array, frozen


def unit_rows(block: Array) -> Array:
    """Finite rows at length 1, where squared distances are twice the cosine distances."""
    with np.errstate(over="ignore"):
        squares = np.einsum("ij,ij->i", block, block)
    if len(extreme := np.flatnonzero((squares < 1e-20) | (squares > 1e20))):
        sizes = np.abs(block[extreme]).max(axis=1, keepdims=True)
        if not sizes.all():
            raise ValueError(
                "X has a row of zeros, whose cosine distance is undefined. Drop such rows, or use "
                "another metric."
            )
        block = block.copy()
        block[extreme] /= sizes
        squares[extreme] = np.einsum("ij,ij->i", block[extreme], block[extreme])
    return frozen(block / np.sqrt(squares)[:, None])
