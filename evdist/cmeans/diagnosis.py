"""Ways in which a fit fails silently, found on the sample, and what to change."""

from collections.abc import Iterator

import numpy as np

from evdist.advice import term
from evdist.blocks import Sample, spaced_rows, weighted_quantile
from evdist.blocks.sparse import signatures
from evdist.centers import Scaling, gaps_of
from evdist.centers.valleys import CLOUD_ROWS, flat_directions, warn_if_one_cloud
from evdist.cmeans.model import KMeansModel, Model, ScaledModel
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.search import CMeansSettings
from evdist.cmeans.shape_search import shapes_explain
from evdist.compiled.jit import Array
from evdist.intake import Table, columns

# Prototypes have merged if their ``separations`` are below this, a quarter of what k-means gives.
MERGED = 0.25
# A smaller batch may be mostly outliers by chance. If a tenth of all objects are, one batch of ten
# in 7,000 is.
FEW_OBJECTS = 10


def of_fit(
    fit: ScaledModel, sample: ScaledSample, table: Table, settings: CMeansSettings, metric: str
) -> list[str]:
    """A message for each thing that is wrong with a fit. ``settings`` are in the units of X."""
    model, (origin, scale), counts = fit
    known = model.n_nearest or (isinstance(model, KMeansModel) and np.all(counts))
    found = list(problems(model, sample, counts if known else None))
    # Where no object may be an outlier, a wild value drags a prototype away, or takes one.
    if model.delta == np.inf and metric != "cosine" and not sample.sparse:
        few = sample.thinned(columns.ROWS, 0).values * np.float64(scale) + origin
        fences = columns.Fences.around(few)
        # A distant cluster is no fault: it has many objects, and they differ.
        far = few[fences.are_wild(few)]
        few_far = 0 < len(np.unique(far)) <= max(few.size / 100, few.shape[1])
        if (found or few_far) and (wild := fences.describe_wildest(table)):
            found = [f"{wild} Or use {term('ECM')}, which calls them outliers."]
    elif settings.delta is not None and (share := outlying_share(model, sample)) > 0.5:
        enough = sample.threshold(sample.least_costs(model), 0.01) * scale
        message = (
            f"{share:.0%} of the objects are outliers under delta={settings.delta:g}, a distance "
            f"in the units of X. Raise it: about {enough:.3g} would leave 1%."
        )
        found.insert(0, message)
    return found


def warn_if_no_structure(fit: ScaledModel, sample: ScaledSample, metric: str) -> None:
    """Warn if the clusters are mere parts of one cloud, as ``centers/valleys.py`` defines it.

    That test is for round clusters, so rows and prototypes are first mapped to where the clusters'
    mean shape is round. Clusters that cross leave no gap even there, but their shapes show them.
    Under the cosine they are mapped from their sphere to a plane.
    """
    model, (origin, scale), _ = fit
    values, weights, centers = sample.values, sample.weights, model.centers
    scaling = None
    if metric == "cosine":
        few = spaced_rows(len(values), CLOUD_ROWS[1])  # all that the test reads
        points = np.vstack([values[few], centers]) * scale + origin
        directed = points.any(axis=1)  # the mean of opposite directions has none
        points[directed] = flat_directions(points[directed])
        (values, centers), weights = np.split(points, [-len(centers)]), weights[few]
    elif model.shapes is not None:
        rounding, nearest = np.linalg.cholesky(model.shapes.mean(axis=0)), sample.nearest_of(model)
        values, centers = values @ rounding, centers @ rounding
        inside = nearest.first_square <= model.ceiling
        if shapes_explain(values[inside], weights[inside], nearest.first[inside]):
            return
    else:
        scaling = Scaling(np.zeros(len(origin)), 1.0)  # the sample is scaled already
    warn_if_one_cloud(Sample.of(values)._replace(weights=weights), len(centers), centers, scaling)


def of_batch(model: Model, batch: ScaledSample) -> list[str]:
    """A message if a batch lies mostly where a model that cannot search again has no cluster."""
    if len(batch.values) < FEW_OBJECTS or outlying_share(model, batch) <= 0.5:
        return []
    return [
        "Most objects of this batch are outliers, which move no prototype. If the data has "
        "changed, fit again. A model that starts with partial_fit looks for new clusters."
    ]


def separations(model: Model, objects: ScaledSample, nearest: Array) -> tuple[Array, Array]:
    """How far each prototype is from its nearest one, and which that is.

    The unit is twice the median distance of their objects from the midpoint, along the line that
    joins them. k-means gives 1 or a little more in any dimension, and merged prototypes 0.

    ``nearest`` has each object's nearest prototype.
    """
    centers, listed = model.centers, gaps_of(model.centers).nearest
    others, gaps, result = listed.first, np.sqrt(listed.first_square), np.zeros(len(centers))
    for one, other in enumerate(others):
        own = (nearest == one) | (nearest == other)
        if one == other or not own.any():
            result[one] = 1
        elif gaps[one] > 1e-7:
            axis = (centers[one] - centers[other]) / gaps[one]
            along = np.abs(objects.values[own] @ axis - (centers[one] + centers[other]) / 2 @ axis)
            reach = weighted_quantile(along, objects.weights[own], 0.5)
            result[one] = gaps[one] / max(2 * reach, gaps[one])
    return result, others


def decisiveness(model: Model, objects: ScaledSample) -> float:
    """By how much the median object's largest mass is above an even share."""
    n_sets = np.count_nonzero(model.focal.sizes)
    masses = objects.map_masses(model.but(delta=np.inf), lambda block, _: block.mass.max(axis=1))
    largest = weighted_quantile(np.concatenate(list(masses)), objects.weights, 0.5)
    return largest - 1 / n_sets if n_sets > 1 else 1.0


def problems(model: Model, objects: ScaledSample, sizes: Array | None) -> Iterator[str]:
    """The first of these faults: too few distinct rows, merged or idle prototypes, flat masses.

    ``sizes`` has the weight of the objects that are nearest to each prototype, if that is known.
    """
    n_clusters, by_kmeans = len(model.centers), isinstance(model, KMeansModel)
    # k-means cannot merge its prototypes, nor does an automatic β leave its masses flat.
    apart, others = np.ones(n_clusters), np.arange(n_clusters)
    if sizes is None:
        nearest = objects.nearest_of(model).first
        sizes = np.bincount(nearest, minlength=n_clusters)
        apart, others = (apart, others) if by_kmeans else separations(model, objects, nearest)
    idle = np.flatnonzero(sizes == 0)
    # Too few distinct rows always leave a prototype idle, so only then are they counted.
    distinct = _count_distinct(signatures(objects.values), n_clusters) if len(idle) else n_clusters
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
    elif len(idle):
        yield f"Prototype {idle[0]} is the nearest to no object. Change init or n_clusters."
    elif not by_kmeans and decisiveness(model, objects) < min(0.1, 1 / len(model.focal)):
        yield f"The masses are nearly flat: no focal set stands out. {lower_beta}."


def outlying_share(model: Model, objects: ScaledSample) -> float:
    """The share of the objects for which ∅ is the cheapest set."""
    return float(objects.weights[np.sqrt(objects.least_costs(model)) > model.delta].sum())


def _count_distinct(values: Array, enough: int) -> int:
    """The number of distinct rows, or any number from ``enough`` up."""
    found = len({row.tobytes() for row in values[: 4 * enough] + 0.0})
    return found if found >= enough else len(np.unique(values, axis=0))
