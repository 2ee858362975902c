"""Relational ECM (Masson and Denœux 2009): coordinates for objects known by their distances alone.

RECM is ECM on the inner products −½ Q D² Q. Their eigenvectors give coordinates with those inner
products, on which the ordinary fit then runs. Among many objects only some landmarks are
decomposed, and the others are placed by their distances to these (de Silva and Tenenbaum 2004).
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.base import FitContext
from evdist.blocks import Blocks
from evdist.compiled.jit import Array, frozen
from evdist.intake import Table
from evdist.pairwise.objects import Matrix, Precomputed
from evdist.pairwise.values import similarities_error
from evdist.records import storable

# The number of landmarks, kept low because their eigenvectors cost its cube. With many clusters
# there are more, so that each cluster is likely to hold several.
LANDMARKS, LANDMARKS_A_CLUSTER = 1000, 20
# An eigenvalue below this share of the largest is rounding, for distances of 4 and of 8 bytes.
ROUNDING = {4: 1e-7, 8: 1e-12}
# A landmark is dropped if it is this many times farther from the others than 98% are. Its squared
# distances are then about a thousand times theirs, as much as all the landmarks' together.
ISOLATION = 30
# The fit warns if more than this share of the distances' spread has no coordinates, since the
# clusters may then differ. The share is a judgement.
MOST_LOST = 0.1


@storable("ECM.Embedding")
class Embedding(NamedTuple):
    """Turns the distances from the ``landmarks``, which are columns, into coordinates.

    Attributes
    ----------
    unit
        What the distances are divided by, so that their squares stay in range.
    means
        Each landmark's mean squared distance from them all.
    axes, n_positive
        The eigenvectors over the roots of their eigenvalues, the positive ones first.
    lost
        What the negative eigenvalues and any asymmetry amount to, beside the positive ones.
    """

    landmarks: Array
    unit: float
    means: Array
    axes: Array
    n_positive: int
    lost: float
    rounding: float

    @classmethod
    def of(cls, landmarks: Array, between: Array, rounding: float) -> Embedding:
        """Classical scaling of the square matrix of distances ``between`` the landmarks."""
        isolation = np.median(_finite(between), axis=1)
        usual = isolation <= (ISOLATION * np.quantile(isolation, 0.98, method="lower") or np.inf)
        landmarks, between = landmarks[usual], between[np.ix_(usual, usual)]
        unit = float(between.max()) or 1.0
        if (largest := between.diagonal().max()) > 1e-3 * unit:
            raise similarities_error(largest)
        given = np.square(between / unit)
        squares = (given + given.T) / 2
        means = squares.mean(axis=0)
        values, axes = np.linalg.eigh((means + means[:, None] - means.mean() - squares) / 2)
        values, axes = values[::-1], axes[:, ::-1]
        kept = np.abs(values) > rounding * max(values[0], 1e-300)
        values, axes = values[kept], axes[:, kept]
        axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(values))])
        lost = -values[values < 0].sum() + np.abs(given - squares).sum() / (2 * len(given))
        share = float(lost / max(values[values > 0].sum(), 1e-300))
        axes, n_positive = axes / np.sqrt(np.abs(values)), int(sum(values > 0))
        return cls(landmarks, unit, means, axes, n_positive, share, rounding)

    def coordinates(self, distances: Array) -> Array:
        """The coordinates of objects, from their n × m distances to the m landmarks.

        The last coordinate is how far an object lies outside the space that the landmarks span.
        """
        squares = np.square(np.minimum(_finite(distances) / self.unit, 1e50))
        inside, negative = np.split((self.means - squares) @ self.axes / 2, [self.n_positive], 1)
        norms = squares.mean(axis=1) - self.means.mean() / 2
        rest = norms - np.square(inside).sum(axis=1) + np.square(negative).sum(axis=1)
        outside = np.sqrt(np.where(rest > self.rounding * len(self.means), rest, 0))
        return frozen(self.unit * np.column_stack([inside, outside]))

    def placed(self, matrix: Any) -> Table:
        """The coordinates of the objects whose distances are these rows, not yet computed."""
        return _table(self, matrix, Precomputed(matrix).against(self.landmarks)[0])

    def problems(self) -> list[str]:
        """A message if the distances are too far from Euclidean for these coordinates, or none."""
        message = (
            f"These distances are not Euclidean: {self.lost:.0%} of their spread fits no "
            "coordinates, and ECM leaves it out. They must be symmetric, and not squared. EVCLUS "
            "takes any dissimilarities as they are."
        )
        return [message] * (self.lost > MOST_LOST)


def embedded(
    matrix: Matrix, n_clusters: int, context: FitContext, **bound: Any
) -> tuple[Embedding, Table]:
    """The embedding of a square matrix of distances, and its objects' coordinates.

    The matrix is read once, and is not kept. ``bound`` is the rest of what a checkpoint knows the
    fit by.
    """
    n_rows, generator = matrix.values.n_rows, np.random.default_rng(context.seed)
    count = min(n_rows, max(LANDMARKS, LANDMARKS_A_CLUSTER * n_clusters))
    landmarks = np.sort(generator.choice(n_rows, count, replace=False))
    context.progress.show("reading the landmarks' distances")
    distances = Precomputed(matrix).against(landmarks)[0].persist()
    context.bind(X=distances, **bound)

    def decompose() -> Embedding:
        between = distances.take(landmarks).compute()
        return Embedding.of(landmarks, between, ROUNDING[matrix.dtype.itemsize])

    embedding = (context / "embedding").once(decompose)
    used = np.isin(landmarks, embedding.landmarks)
    table = _table(embedding, matrix, distances.map(partial(np.compress, used, axis=1)))
    return embedding, replace(table, values=table.values.persist())


def _table(embedding: Embedding, matrix: Matrix, distances: Blocks) -> Table:
    """The coordinates of the rows of ``matrix``, from their ``distances`` to the landmarks."""
    values = distances.map(embedding.coordinates, width=embedding.n_positive + 1)
    return Table(values, np.dtype(np.float64), matrix.index, None)


def _finite(distances: Array) -> Array:
    if np.isinf(distances.max(initial=0)):
        raise ValueError("ECM cannot place objects at an infinite distance. EVCLUS can.")
    return distances
