"""Coordinates that follow the dissimilarities, on which to test whether there are any clusters."""

import numpy as np

from evdist.belief import FocalSets
from evdist.centers.valleys import CLOUD_ROWS, flat_directions
from evdist.compiled.jit import Array

# Classical scaling takes its axes from this many objects.
LANDMARKS = 64
# A shell of more dimensions is like a cloud to the test for structure, with no flattening.
SHELL_AXES = 8
# A shell is thin if its radius varies by less than this share of its least spread along an axis.
THIN = 0.1


def clearest_clusters(focal: FocalSets, mass: Array) -> Array:
    """The cluster with most mass of its own for each object, or c if none has any."""
    own = mass[:, focal.narrowest]
    return np.where(own.any(axis=1), own.argmax(axis=1), focal.n_elements)


def coordinates(objects: Array, clusters: Array, dissimilarities: Array, c: int) -> Array:
    """Places for the ``objects`` of some pairs, whose partners are in these ``clusters``.

    An object's place is its mean squared dissimilarity to each cluster, less the mean of those.
    Under the Euclidean metric that is a linear projection onto the span of the clusters' centres,
    so it shows a gap between two clusters only if the objects have one.
    """
    finite = dissimilarities[np.isfinite(dissimilarities)]
    # The cap keeps a few far or infinite dissimilarities from making up a mean.
    squares = np.square(np.minimum(dissimilarities / (np.quantile(finite, 0.9) or finite.max()), 3))
    distinct, rows = np.unique(objects, return_inverse=True)
    cells, size = rows * (c + 1) + clusters, len(distinct) * (c + 1)
    sums, counts = (np.bincount(cells, own, size).reshape(-1, c + 1) for own in (squares, None))
    overall = sums.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), overall)[:, :c]
    return means - means.mean(axis=1, keepdims=True)


def flattened_shell(between: Array) -> Array | None:
    """The objects on a flat map, if their dissimilarities put them on a circle or a thin shell.

    Its hollow would look like a gap between clusters. Classical scaling gives the places: from the
    squares, as for distances, or else from the values themselves, as for cosine distances.
    """
    order = np.random.default_rng(0).permutation(len(between))
    values = between[np.ix_(order[: CLOUD_ROWS[1]], order[:LANDMARKS])].astype(float)
    if len(values) < CLOUD_ROWS[0] or not 0 < values.max() < np.inf:
        return None
    values /= values.max()
    for squares in values, values**2:
        centred = squares - squares.mean(axis=1, keepdims=True)
        centred -= centred[:LANDMARKS].mean(axis=0)
        variances, axes = (own[..., ::-1] for own in np.linalg.eigh(-centred[:LANDMARKS]))
        for count in range(2, SHELL_AXES + 1):
            if variances[count - 1] > 1e-6 * variances[0] > 0:
                places = centred @ (axes[:, :count] / np.sqrt(variances[:count]))
                if (rays := _from_center_of_shell(places)) is not None:
                    return flat_directions(rays)
    return None


def _from_center_of_shell(places: Array) -> Array | None:
    """The places as seen from the centre of the sphere that fits them, if it does so closely."""
    # On a sphere around c, |x|² = 2 c·x + a constant.
    terms = np.column_stack([2 * places, np.ones(len(places))])
    rays = places - np.linalg.lstsq(terms, np.square(places).sum(axis=1))[0][:-1]
    radii = np.linalg.norm(rays, axis=1)
    return rays if radii.std() < THIN * places.std(axis=0).min() and radii.all() else None
