"""The bandwidth search: widen the density of a sample step by step, and watch its clusters."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import gmean

from evdist.belief.pairwise import adjusted_rand
from evdist.blocks import SILENT, Progress, Sample, uniforms
from evdist.compiled.jit import Array
from evdist.density.adaptive import Pilot, Widening, binned
from evdist.density.basins import climb, find_saddles
from evdist.density.layout import Axis, Runs, positions
from evdist.density.parzen import BINNING_VARIANCE, bin_objects, convolve, gaussian_taps
from evdist.density.peaks import join_peaks
from evdist.density.scales import balanced, column_scale
from evdist.density.significance import Noise, copies, significant
from evdist.density.sphere import NOISE

SAMPLE_SIZE = 2**17
WIDENING = 2**0.25
# In scales of the columns; the narrowest is further divided by n^(1/D), the objects' spacing.
WIDEST, NARROWEST = 1.5, 0.3
# How many bandwidths a grid reaches beyond the objects and its spare cells, by the number of
# dimensions. In four, wider margins would take nearly all the cells.
REACH = {1: 3.0, 2: 3.0, 3: 3.0, 4: 1.0}
# By the number of dimensions: cells to a bandwidth on a new grid, the steps before a coarser one
# takes over, and the most cells.
RESOLUTION = {1: 4.0, 2: 2.0, 3: 1.5, 4: 1.5}
STEPS_A_GRID = {1: 4, 2: 4, 3: 2, 4: 2}
MOST_CELLS = {1: 2**16, 2: 2**20, 3: 2**20, 4: 2**21}
STRAY_SHARE = 0.01
# In lengths of the densest half of a column: a bandwidth too wide to show a gap there, and the
# narrowest that a second search then tries.
BLURS_HALF, RESOLVES_HALF = 0.4, 0.1
# Each grid of that search covers the densest part of each column: the first of these that fits.
BULK_SHARES = (0.99, 0.97, 0.9, 0.8, 0.7, 0.6, 0.5)
N_WITNESSES, NEAR_STEPS, AS_GOOD = 1000, 2, 0.95
# A widened window is the same at the next step, so its object agrees for no reason. A step loses
# this share of its score if all are, and little if half are. Few widened ones count as none.
SAME, FEW_WIDENED = 0.6, 0.05
# Widened windows follow chance clumps, which then last through the steps and score up to this.
CHANCE = 0.4
# On grids that leave out the tails, chance clumps of a single cloud score up to about 0.6.
CHANCE_IN_TAILS = 0.8
# Normal samples reach scores of about 0.1, once in fifty.
FAINT = 0.12
# A score that chance gaps do not reach, and a ratio of principal variances that may cause them.
CONVINCING, SLANTED = 1.5, 5.0


class Step(NamedTuple):
    """What one bandwidth shows. ``labels`` are those of a few witness objects."""

    n_clusters: int
    evidence: float
    labels: Array
    widened: float


class Objects(NamedTuple):
    """A sample, with weights that sum to 1, and the number of independent objects it is worth."""

    values: Array
    weights: Array
    size: float


class Ladder(NamedTuple):
    """The k bandwidths (k, D) tried, their counts of clusters, scores and shares widened."""

    bandwidths: Array
    n_clusters: Array
    scores: Array
    widened: Array


def search_bandwidth(
    sample: Sample,
    scales: Array,
    least: Array,
    progress: Progress,
    *,
    pilot: Pilot | None,
    on_sphere: bool,
) -> tuple[Ladder, int]:
    """Try multiples of the columns' scales, raised where need be to ``least``, and choose a step.

    A bandwidth scores by how many clusters it shows and how surely, times how well the bandwidths
    around it agree with it on the objects. Chance splits are weak, and shift from step to step.
    """
    values, weights = sample.values, sample.weights / sample.weights.sum()
    size = worth(sample)
    size, units = (size / NOISE, scales) if on_sphere else (size, balanced(values.T, scales))
    objects = Objects(values, weights, size)
    climb_ladder = _climb_ladder if on_sphere else _climb_past_tails
    bandwidths, counts, scores, widened = climb_ladder(objects, units, least, progress, pilot)
    doubtful = scores.max() < CONVINCING and not on_sphere
    if scores.max() < FAINT or (doubtful and _is_one_slanted_blob(objects, scales)):
        scores[:] = 0
    if scores.any():
        # Scores level off, so take the middle of the steps that are about as good as the best.
        alike = (counts == counts[scores.argmax()]) & (scores >= AS_GOOD * scores.max())
        alike &= widened <= max(widened[alike].min(), FEW_WIDENED)
        chosen = np.flatnonzero(alike)[alike.sum() // 2]
    else:
        best_for_normal = scales / size ** (1 / (len(scales) + 4))
        distances = abs(np.log(bandwidths / best_for_normal)).sum(axis=1)
        chosen = np.lexsort((distances, counts))[0]
    return Ladder(bandwidths, counts, scores, widened), int(chosen)


def worth(sample: Sample) -> float:
    """The number of independent objects that a sample is worth."""
    return 1 / np.square(sample.weights / sample.weights.sum()).sum() / copies(sample.values)


def _climb_past_tails(
    objects: Objects, scales: Array, least: Array, progress: Progress, pilot: Pilot | None
) -> Ladder:
    """As ``_climb_ladder``, and again without the tails if they have taken most of the cells.

    The second search counts only if it scores more with more clusters, since the final grid must
    hold the tails, which is costly at a narrow bandwidth.
    """
    ladder, counts, scores, _ = found = _climb_ladder(objects, scales, least, progress, pilot)
    halves = np.array([np.ptp(_densest(np.sort(column), 0.5)) for column in objects.values.T])
    if not halves.all() or gmean(ladder[0] / halves) < BLURS_HALF:
        return found
    least = np.maximum(least, RESOLVES_HALF * gmean(halves / scales) * scales)
    if (ladder[0] < WIDENING * least).all():
        return found
    narrower = _climb_ladder(objects, scales, least, progress, pilot, BULK_SHARES)
    count = counts[scores.argmax()] if scores.max() >= FAINT else 1
    clearer = narrower.scores.max() > max(scores.max(), CHANCE_IN_TAILS)
    return narrower if clearer and narrower.n_clusters[narrower.scores.argmax()] > count else found


def _densest(ordered: Array, share: float) -> Array:
    """The shortest stretch of these sorted values that holds a share of them."""
    span = math.ceil(share * (len(ordered) - 1))
    start = (ordered[span:] - ordered[: len(ordered) - span]).argmin()
    return ordered[start : start + span + 1]


def _climb_ladder(
    objects: Objects,
    scales: Array,
    least: Array,
    progress: Progress,
    pilot: Pilot | None = None,
    bulk_shares: tuple[float, ...] = (),
) -> Ladder:
    """Score each of the bandwidths that the grid allows.

    A grid that would have too many cells covers only the densest part of each column: the first of
    the ``bulk_shares`` that fits.
    """
    (values, weights, size), n_axes = objects, len(scales)
    narrowest = NARROWEST / size ** (1 / max(n_axes, 2))
    n_steps = math.log(WIDEST / max(narrowest, min(least / scales)), WIDENING)
    factors = WIDEST / WIDENING ** np.arange(max(int(n_steps), 0), -1, -1)
    ladder = np.maximum(factors[:, None] * scales, least)

    bulks = [[_densest(np.sort(own), share) for own in values.T] for share in bulk_shares]
    covers = [list(map(Runs.of, columns, ladder[0])) for columns in (list(values.T), *bulks)]
    stride = STEPS_A_GRID[n_axes]
    most = min(MOST_CELLS[n_axes], max(2**18, 2000 * len(weights)))
    widenings = [Widening.of(pilot, size, bandwidth) for bandwidth in ladder]

    def axes_from(start: int) -> list[Axis]:
        for runs in covers:
            axes = _axes(runs, ladder[start : start + stride], widenings[start].most)
            if math.prod(axis.n_cells for axis in axes) <= most:
                break
        return axes

    while len(ladder) > 1 and math.prod(axis.n_cells for axis in axes_from(0)) > most:
        ladder, widenings = ladder[1:], widenings[1:]
    rough = pilot.at(values) if pilot and widenings[0].most > 1 else np.zeros(len(values))

    steps: list[Step] = []
    for start in range(0, len(ladder), stride):
        progress.show("bandwidth search", start / len(ladder) / 2)
        own = slice(start, start + stride)
        steps += _widen(objects, axes_from(start), ladder[own], widenings[own], rough)
    widened = np.array([step.widened for step in steps])
    scores = np.array([_score(steps, at) for at in range(len(steps))]) * (1 - SAME * widened**3)
    scores[scores < CHANCE * widened] = 0
    return Ladder(ladder, np.array([step.n_clusters for step in steps]), scores, widened)


def _is_one_slanted_blob(objects: Objects, units: Array) -> bool:
    """Whether correlated columns show one cluster along their principal axes.

    To a window that follows the columns, a slanted blob is a thin ridge with chance gaps.
    """
    values = objects.values / units
    values = values - np.median(values, axis=0)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(np.clip(values, -9, 9).T)))
    if variances[-1] < SLANTED * variances[0]:
        return False
    turned = values @ directions[:, variances > 1e-9 * variances[-1]]
    scales = np.array([column_scale(column, objects.weights) for column in turned.T])
    if not scales.all():
        return False

    def best_score(axes: slice) -> float:
        own, steps = turned[:, axes], balanced(turned.T[axes], scales[axes])
        return _climb_ladder(objects._replace(values=own), steps, 0 * steps, SILENT).scores.max()

    # A gap along the main axis shows best by itself, where the other axes do not thin the objects.
    return not (best_score(slice(-1, None)) > FAINT or best_score(slice(None)) > 0)


def _axes(runs: list[Runs], bandwidths: Array, widening: float) -> list[Axis]:
    """The rim of a widened window may be cut off, as long as a gap between two stays a gap."""
    resolution, reach = RESOLUTION[len(runs)], REACH[len(runs)]
    steps = bandwidths[0] / resolution
    reaches = np.maximum(reach * bandwidths[-1], widening * bandwidths[0])
    return [Axis.over(*axis, STRAY_SHARE) for axis in zip(runs, steps, reaches, strict=True)]


def _widen(
    objects: Objects, axes: list[Axis], bandwidths: Array, widenings: list[Widening], rough: Array
) -> Iterator[Step]:
    """``rough`` is the pilot's log density at each object."""
    values, weights, size = objects
    shape, sides = np.array([a.n_cells for a in axes]), np.array([a.step for a in axes])
    placed = positions(axes, values)
    # Witnesses are drawn at random, since the rows' order may have a pattern.
    witnesses = placed[uniforms(1, 0, len(placed)) < N_WITNESSES / len(placed)]
    # Strays count as lying on the grid's edge.
    witnesses = (np.nan_to_num(witnesses) + 0.5).astype(np.intp)
    widened = 0.0
    corner, whole = np.zeros_like(shape), [*map(range, shape)]
    widens, reached = widenings[0].most > 1, np.array(BINNING_VARIANCE)
    shares = np.empty(0) if widens else bin_objects(placed, weights, corner, shape)[0]
    for bandwidth, widening in zip(bandwidths, widenings, strict=True):
        widths = bandwidth / sides
        # Unless windows widen, each step is a small further convolution of the last.
        if widens:
            factors = widening.factors(rough)
            shares, _, windows = binned(placed, weights, factors, widths, corner, shape)
            widened = float(weights @ (factors > 1))
            shares = convolve(_taps(widths**2 - BINNING_VARIANCE), shares, whole) + windows
        else:
            shares, reached = convolve(_taps(widths**2 - reached), shares, whole), widths**2

        # Single precision halves the work, and a change of units rarely shows in it.
        climbed = climb(shares.astype(np.float32), 0.0)
        peaks, numbers = join_peaks(*climbed.summits(), find_saddles(*climbed[:2]), 0.0)
        significance = Noise.of(size, widths, np.ones(len(axes)), widening.most).significance(peaks)
        summits = significant(significance)
        owners = np.append(peaks.flood(summits)[0][numbers], -1)
        labels = owners[climbed.inside()[1][*witnesses.T]]
        evidence = (1 - significance[summits[1:]] ** -2.0).sum()
        yield Step(len(summits), evidence, labels, widened)


def _taps(variances: Array) -> list[Array]:
    return [gaussian_taps(own, math.ceil(4 * own**0.5)) for own in np.maximum(variances, 0)]


def _score(steps: list[Step], at: int) -> float:
    own, near = steps[at], steps[max(at - NEAR_STEPS, 0) : at + NEAR_STEPS + 1]
    others = [step for step in near if step.n_clusters > 1 and step is not own]
    if own.n_clusters == 1 or not others:
        return 0.0
    # Moving one chance cut along a ridge leaves an index near 0.8, which must count for little.
    support = 1 + sum(max(adjusted_rand(own.labels, step.labels), 0) ** 6 for step in others)
    return math.sqrt(own.evidence) * support / (2 * NEAR_STEPS + 1)
