"""The squared distances between centres, without a c × c matrix where there are many."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from evdist.centers.coded import NEARBY, CodedSearch, coded_rows
from evdist.centers.points import FEW_CENTERS
from evdist.centers.search import Nearest
from evdist.compiled.jit import Array

# Among many centres, each one's list has this many.
LISTED = 16


class Gaps(NamedTuple):
    """``between(firsts, seconds)`` measures any pairs. ``nearest`` lists each centre's others."""

    between: Callable[[Array, Array], Array]
    nearest: Nearest

    @classmethod
    def of_matrix(cls, squares: Array) -> Gaps:
        """With all the others listed, and at their end the centre itself, at ∞."""
        others = squares + np.diag(np.full(len(squares), np.inf))
        ids = np.argsort(others, axis=1, kind="stable")
        listed = Nearest(ids, np.take_along_axis(others, ids, axis=1))
        return cls(lambda firsts, seconds: squares[firsts, seconds], listed)


def gaps_of(centers: Array, dtype: type = np.float64) -> Gaps:
    if len(centers) <= FEW_CENTERS:
        return Gaps.of_matrix(cdist(centers, centers, "sqeuclidean"))
    search = CodedSearch(centers, dtype=dtype, probes=NEARBY)
    return Gaps(search.between, other_centers(search, LISTED))


def other_centers(search: CodedSearch, count: int) -> Nearest:
    """Each centre's nearest others."""
    ids, squares = search.of_rows(coded_rows(search.centers, None, search.dtype), count + 1)
    # A centre is its own nearest, but may come after others that coincide with it, or not at all.
    others = ids != np.arange(len(ids))[:, None]
    others[others.all(axis=1), -1] = False
    return Nearest(ids[others].reshape(-1, count), squares[others].reshape(-1, count).astype(float))
