"""k-means on a sample, which places the prototypes that every fit starts from.

Lloyd's iteration cannot carry a prototype from a crowded region to a bare one. Restarts do that by
luck. Here a few prototypes are added where the error is large, and as many are removed where they
are least missed, for as long as such a swap lowers the criterion. Distances count up to the
model's δ.
"""

import numpy as np

from evdist.blocks.sparse import as_dense
from evdist.cmeans.model import Model, squared_gaps
from evdist.cmeans.sample import ScaledSample
from evdist.compiled.jit import Array
from evdist.optimize.kmeans import spread_seeds

# A swap is judged after at most this many iterations, or when they gain less than this.
SWAP_ITERATIONS, SWAP_GAIN = 10, 1e-3
MOST_SWAPS, MOST_FAILURES = 12, 4
# The objects that are tried as new prototypes in one swap, at the least.
TRIES = 16


def seeded(objects: ScaledSample, model: Model, seed: int) -> Model:
    """A few of Lloyd's iterations from greedy k-means++ seeds."""
    count, reach = model.focal.n_elements, model.delta * model.delta
    rows = spread_seeds(objects.values, objects.weights, count, seed, min(reach, 1e30))
    return _descended(objects, model, as_dense(objects.values[rows]))


def swapped(objects: ScaledSample, model: Model, seed: int) -> Model:
    """Swap √c prototypes at a time, and half as many after each swap that gains little."""
    count, failures = round(len(model.centers) ** 0.5), 0
    errors = _errors(objects, model)
    for turn in range(MOST_SWAPS):
        before = objects.weights @ errors
        if failures == MOST_FAILURES or not before:
            break
        # Every other turn favours the farthest objects, so that small clusters are tried too.
        weights = objects.weights * errors if turn % 2 else objects.weights
        tries = max(4, TRIES // count)
        rows = spread_seeds(objects.values, weights, count, seed + turn, errors, tries)
        more = _descended(
            objects, model, np.vstack([model.centers, as_dense(objects.values[rows])])
        )
        trial = _descended(objects, model, _reduced(objects, more, count))
        found = _errors(objects, trial)
        gain = 1 - objects.weights @ found / before
        if gain > 1e-5:  # more than rounding, so that units do not decide
            model, errors = trial, found
        if gain < 2 * SWAP_GAIN:
            count, failures = -(-count // 2), failures + 1
    return model


def _descended(objects: ScaledSample, model: Model, centers: Array) -> Model:
    return objects.descend(model.but(centers=centers.astype(float)), SWAP_ITERATIONS, SWAP_GAIN)


def _errors(objects: ScaledSample, model: Model) -> Array:
    return np.minimum(objects.nearest(model).first_square, model.delta * model.delta)


def _reduced(objects: ScaledSample, model: Model, count: int) -> Array:
    """``count`` prototypes fewer: each time, merge two or drop one, whichever costs least."""
    centers, nearest = model.centers.copy(), objects.nearest(model)
    c, ceiling = len(centers), model.delta * model.delta
    sizes = np.bincount(nearest.first, objects.weights * (nearest.first_square <= ceiling), c)
    sizes = np.maximum(sizes, 1e-100)
    rises = np.minimum(nearest.second_square, ceiling) - np.minimum(nearest.first_square, ceiling)
    dropping = np.bincount(nearest.first, objects.weights * rises, c)
    merging = squared_gaps(centers) / (1 / sizes[:, None] + 1 / sizes)  # Ward's cost
    np.fill_diagonal(merging, np.inf)
    kept = np.ones(c, bool)
    for _ in range(count):
        heir, gone = divmod(merging.argmin(), c)
        if dropping.min() < merging[heir, gone]:
            gone = dropping.argmin()
            heir = merging[gone].argmin()
        else:
            sizes[heir] += sizes[gone]
            centers[heir] += (centers[gone] - centers[heir]) * (sizes[gone] / sizes[heir])
        kept[gone] = False
        costs = ((centers - centers[heir]) ** 2).sum(axis=1) / (1 / sizes + 1 / sizes[heir])
        merging[heir] = merging[:, heir] = np.where(kept, costs, np.inf)
        merging[heir, heir] = merging[gone] = merging[:, gone] = dropping[[heir, gone]] = np.inf
    return centers[kept]
