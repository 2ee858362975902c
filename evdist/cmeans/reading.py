"""The kind of blocks that a model meets, and the code that suits them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from evdist.belief import FocalSets
from evdist.belief.rows import FEW_MASSES
from evdist.centers import FEW_CENTERS, Scaling, Search, Sums, expansion_serves, search_for
from evdist.cmeans.evaluation import ByProducts, Compiled, Plain, Shaped, Sparse
from evdist.cmeans.model import KMeansModel, Model
from evdist.cmeans.shapes import ShapedSearch
from evdist.cmeans.truncation import Truncated

# With few masses, and up to this many multiplications for them, numpy ends a whole fit long
# before the compiler would: they are milliseconds of work, and compiling takes seconds.
SMALL_PRODUCT = 2**24
# From this many columns on, matrix products are most of numpy's work, and are as quick as a kernel.
WIDE = 32
# A fit by k-means needs its masses only at the end, so with rows of hundreds of columns numpy keeps
# up with the kernels until there are this many.
EMBEDDING_COLUMNS, EMBEDDING_MASSES = 256, 2**22


def is_small(n_rows: int, n_columns: int, focal: FocalSets, *, by_kmeans: bool = False) -> bool:
    """Whether numpy is quick enough for these rows, so that the user waits for no compiler."""
    n_masses = n_rows * max(len(focal), 4 * focal.n_elements)  # pairs may yet be added
    if by_kmeans and n_columns >= EMBEDDING_COLUMNS and focal.n_elements <= FEW_CENTERS:
        return n_rows * 4 * focal.n_elements <= EMBEDDING_MASSES and n_rows * n_columns <= 2**24
    return n_masses <= FEW_MASSES and n_masses * n_columns <= SMALL_PRODUCT


class Reading(NamedTuple):
    """Blocks of a ``dtype``, which ``scaling``, if there is one, brings to the model's units.

    ``small`` is what ``is_small`` says of all the blocks together.
    """

    small: bool
    scaling: Scaling | None = None
    dtype: Any = np.float64
    sparse: bool = False

    def evaluator(self, model: Model) -> Any:
        """The quickest ``Evaluator`` that is accurate for this model and these blocks."""
        given = model.soft(), self.scaling, self.dtype
        if self.sparse:
            return Sparse(*given)
        if model.shapes is not None:
            return Shaped(*given)
        if model.n_nearest:
            return Truncated(model.soft().at(model.centers.astype(self.dtype)), *given[1:])
        if not self.small:
            return Compiled(*given)
        # With β above 2, a root would magnify the rounding of a distance near zero.
        wide = model.centers.shape[1] >= WIDE and model.beta <= 2
        precise = wide and expansion_serves(model.centers, float, model.ceiling)
        return ByProducts(*given) if precise else Plain(*given)

    def search(self, model: Model, *, quick: bool = False) -> Search:
        """The search for the nearest prototypes. Among thousands, a ``quick`` one misses a few."""
        if model.shapes is not None:
            return ShapedSearch(model.centers, self.scaling, float, model.ceiling, model.shapes)
        given = model.centers, self.scaling, self.dtype, model.ceiling
        return search_for(*given, small=self.small, sparse=self.sparse, quick=quick)

    def sums(self, model: Model, *, quick: bool = False) -> Callable[..., Sums]:
        """The function from a block, and any weights, to the sums of the model's iteration."""
        if isinstance(model, KMeansModel):
            return self.search(model, quick=quick).sums
        return self.evaluator(model).sums
