"""Ways in which a fit fails silently, found on the sample, and what to change."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from evdist.blocks.sampling import weighted_quantile
from evdist.cmeans.model import Model
from evdist.cmeans.sample import Objects
from evdist.compiled.jit import Array

# The separation below which prototypes have merged.
MERGED = 0.25


def separations(model: Model, objects: Objects, nearest: Array) -> tuple[Array, Array]:
    """How far each prototype is from its nearest one, and which that is.

    The unit is twice the median distance of their objects from the midpoint, along the line that
    joins them. k-means gives 1 or a little more in any dimension, and merged prototypes 0.
    """
    centers = model.centers
    gaps = cdist(centers, centers) + np.diag(np.full(len(centers), np.inf))
    others, result = gaps.argmin(axis=1), np.zeros(len(centers))
    for one, other in enumerate(others):
        own = (nearest == one) | (nearest == other)
        if one == other or not own.any():
            result[one] = 1
        elif gaps[one, other] > 1e-7:
            axis = (centers[one] - centers[other]) / gaps[one, other]
            along = np.abs((objects.values[own] - (centers[one] + centers[other]) / 2) @ axis)
            reach = weighted_quantile(along, objects.weights[own], 0.5)
            result[one] = gaps[one, other] / max(2 * reach, gaps[one, other])
    return result, others


def decisiveness(model: Model, objects: Objects) -> float:
    """By how much the median object's largest mass is above an even share."""
    n_sets = np.count_nonzero(model.family.sizes)
    masses = objects.map_masses(model.but(delta=np.inf), lambda block, _: block.mass.max(axis=1))
    largest = weighted_quantile(np.concatenate(list(masses)), objects.weights, 0.5)
    return largest - 1 / n_sets if n_sets > 1 else 1.0


def problems(model: Model, objects: Objects) -> Iterator[str]:
    """A message for each thing that is wrong with a fit."""
    n_clusters = len(model.centers)
    distinct = _count_distinct(objects.values, n_clusters)
    nearest = objects.nearest(model).first
    # k-means cannot merge its prototypes, nor does an automatic β leave its masses flat.
    apart, others = np.ones((2, 1)) if model.kmeans else separations(model, objects, nearest)
    lower_beta = f"Use a beta below {model.beta:.3g}, nearer to 1"
    if distinct < n_clusters:
        yield (
            f"Only {distinct} distinct objects are among the {len(objects.values):,} sampled, "
            f"fewer than n_clusters={n_clusters}, so some prototypes coincide or have no objects. "
            "Lower n_clusters."
        )
    elif apart.min() < MERGED:
        first, second = sorted((apart.argmin(), others[apart.argmin()]))
        yield (
            f"{(apart < MERGED).sum()} of the {n_clusters} prototypes have merged with another, "
            f"such as {first} and {second}. {lower_beta}, or fewer clusters."
        )
    elif len(idle := np.setdiff1d(range(n_clusters), nearest)):
        yield f"Prototype {idle[0]} is the nearest to no object. Change init or n_clusters."
    elif not model.kmeans and decisiveness(model, objects) < min(0.1, 1 / len(model.family)):
        yield f"The masses are nearly flat: no focal set stands out. {lower_beta}."


def dominant_column(objects: Objects) -> tuple[int, float] | None:
    """A column over ten times as wide as any other, and its share of the variance.

    The farthest 1% of the objects are left out: scaling is no remedy for a few wild values.
    """
    objects = objects.thinned(4096, 0)
    near = np.linalg.norm(objects.values, axis=1) <= objects.radius(0.01)
    values, weights = objects.values[near], objects.weights[near]
    variances = weights @ (values - np.average(values, 0, weights)) ** 2
    rest = np.sort(variances)[:-1]
    if rest.max(initial=0) > 1e-25 and variances.max() > max(100 * rest.max(), 19 * rest.sum()):
        return int(variances.argmax()), float(variances.max() / variances.sum())
    return None


def outlying_share(model: Model, objects: Objects) -> float:
    return float(objects.weights[np.sqrt(objects.least_costs(model)) > model.delta].sum())


def _count_distinct(values: Array, enough: int) -> int:
    """The number of distinct rows, or any number from ``enough`` up."""
    found = len({row.tobytes() for row in values[: 4 * enough] + 0.0})
    return found if found >= enough else len(np.unique(values, axis=0))
