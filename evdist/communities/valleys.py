"""Joining clusters between which the density does not fall.

Sweeps come to rest on any straight cut through a cluster that is many times larger than K, since
each side holds the majority on its own side. The automatic K cannot know the clusters' sizes, so
such cuts are undone afterwards.
"""

import numpy as np

from evdist.compiled.jit import Array

# A valley must lie this many standard errors of the log density below the lower of its two peaks.
# More would cut even density less often, but would join overlapping clusters of a hundred objects.
DEPTH = 2.5
# Two clusters touch where an object of one has a member of the other among so many nearest.
# The whole list, of 3√n, would reach across real gaps.
TOUCHING = 5


def merge_shallow_valleys(labels: Array, distances: Array, ids: Array) -> Array:
    """The labels, with clusters merged where the density hardly falls between them.

    ``labels`` are numbered from 0, and ``distances`` and ``ids`` list each object's neighbours,
    nearest first. The densest borders are judged first.
    """
    k = distances.shape[1] // 3
    radii = distances[:, [k // 2, k]].astype(np.float64)
    apart = radii[:, 0] > 0
    if k < 2 * TOUCHING or apart.mean() < 0.5:  # too few, or mostly duplicates: no density
        return labels
    # The distance to the k-th neighbour, and its growth with k, give the density and the dimension.
    radii = np.log(np.maximum(radii, radii[apart].min()))
    growth = np.mean(np.diff(radii[apart])) / np.log((k + 1) / (k // 2 + 1))
    heights, tolerance = -radii[:, 1], DEPTH * growth / np.sqrt(k)
    peaks = np.full(labels.max() + 1, -np.inf)
    np.maximum.at(peaks, labels, heights)

    rows, places = np.nonzero(labels[ids[:, :TOUCHING]] != labels[:, None])
    others, owners = ids[rows, places], np.arange(len(peaks))
    passes = np.minimum(heights[rows], heights[others])
    for edge in np.argsort(-passes, kind="stable"):
        low, high = sorted(owners[labels[[rows[edge], others[edge]]]], key=peaks.__getitem__)
        if peaks[low] - passes[edge] < tolerance:
            owners[owners == low] = high
    return owners[labels]
