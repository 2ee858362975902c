"""Nested communities at every resolution, and the score that chooses among them."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from evdist.communities.leiden import coarsened, leiden
from evdist.communities.merging import cut_of_union
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.records import storable

STEPS_AN_OCTAVE = 4
WALK_STEPS = 7
# A partition is steady if it changes little between these multiples of its resolution.
COARSER, FINER = 1 / 4, 2
# Scores are averaged over about this many octaves, so that no lucky step decides.
SMOOTHING = 0.5
# Where data has no clusters, their number grows about as this power of the resolution.
PLAIN_GROWTH = 0.7
# Given the number of clusters, the search is for this many times as many, which are then merged.
SURPLUS = 1.7
MOST_FINEST = 2**14


def finest_resolution(n_objects: int, n_neighbors: int) -> float:
    """That whose communities are about half a neighbourhood, or a few thousandths of large data."""
    return min(max(n_objects / (2 * n_neighbors), 4), MOST_FINEST)


def entropy(volumes: Array) -> float:
    """The logarithm of the effective number of communities."""
    shares = volumes[volumes > 0] / volumes.sum()
    return float(-shares @ np.log(shares))


def information(communities: Adjacency, counted: Array, wholes: Array | None = None) -> float:
    """What a random walk still knows of its start after some steps, in nats.

    That is Σ p q^t log(1 / p), for communities with the share p of the volume, which keep the
    share q of their edges. One that is a piece of a homogeneous whole tells only of that whole:
    ``wholes`` has those volumes. Where most edges leave, there are no communities at all.
    """
    volumes, cuts, total = communities.volumes, communities.cuts, communities.volumes.sum()
    if 2 * cuts.sum() >= total:
        return 0.0
    kept = counted & (volumes > 0)
    known = np.log(total / (volumes if wholes is None else np.maximum(volumes, wholes))[kept])
    stays = (1 - cuts[kept] / volumes[kept]) ** WALK_STEPS
    return float(np.sum(volumes[kept] * stays * known, where=known > 1e-9) / total)


@storable("GraphClustering.Profile")
class Profile(NamedTuple):
    """The entropy of the communities at each resolution, from coarse to fine."""

    resolutions: Array
    entropies: Array

    def steadiness(self, resolutions: Array) -> Array:
        """The root of the effective number of clusters at a coarser resolution over a finer one."""
        logs = np.log(self.resolutions)

        def entropies(factor: float) -> Array:
            wanted = np.log(resolutions * factor)
            beyond = PLAIN_GROWTH * np.maximum(wanted - logs[-1], 0)
            return np.interp(wanted, logs, self.entropies) + beyond

        return np.exp((entropies(COARSER) - entropies(FINER)) / 2)

    def resolution_at(self, entropies: Array) -> Array:
        """The steadiest resolution among those whose entropy is nearest to each of these."""
        gaps = np.abs(self.entropies - entropies[:, None])
        nearest = gaps <= gaps.min(axis=1, keepdims=True) + 0.02
        return self.resolutions[(nearest * self.steadiness(self.resolutions)).argmax(axis=1)]


class Request(NamedTuple):
    """What the user has fixed."""

    n_clusters: int | None
    resolution: float | None
    min_size: int


@storable("GraphClustering.Choice")
class Choice(NamedTuple):
    """The resolution to work at, and for each of its communities the normalised cut within it."""

    resolution: float
    inner_cuts: Array
    profile: Profile


def choose(
    request: Request, scale: float, seed: int, graph: Adjacency, labels: Array, sizes: Array
) -> tuple[Array, Choice]:
    """Go from the finest communities to the coarsest. Gives each node's at the chosen resolution."""
    finest = leiden(graph, scale, seed, labels)
    graph, sizes, total = graph.of_groups(finest), np.bincount(finest, sizes), graph.volumes.sum()
    # What a cut through one of the finest communities would cost is about what it costs to leave.
    inner = np.full(graph.n_nodes, max(graph.cuts.sum() / (total or 1), 1e-9))
    steps, levels = [finest], [_Level.of(graph, sizes >= request.min_size, inner)]
    for groups, coarser in coarsened(graph, scale, 2 ** (1 / STEPS_AN_OCTAVE), seed):
        steps.append(groups)
        if coarser is not graph:
            inner, sizes = _inner_cuts(graph, groups, coarser, inner), np.bincount(groups, sizes)
        same, graph = coarser is graph, coarser
        levels.append(levels[-1] if same else _Level.of(graph, sizes >= request.min_size, inner))

    # The last level lasts to a resolution of 0, and is steady over the last few octaves.
    levels += levels[-1:] * (4 * STEPS_AN_OCTAVE)
    resolutions = scale * (total or 1) * 2 ** (-np.arange(len(levels)) / STEPS_AN_OCTAVE)
    counts, entropies, informations, inner_cuts = zip(*levels, strict=True)
    profile = Profile(resolutions[::-1], np.array(entropies[::-1]))
    if request.resolution is not None:
        at = max(np.count_nonzero(resolutions >= 2 * request.resolution) - 1, 0)
    elif request.n_clusters is not None:
        at = _last_best(np.minimum(counts, SURPLUS * request.n_clusters))
    else:
        scores = informations * profile.steadiness(resolutions)
        at = _last_best(gaussian_filter1d(scores, SMOOTHING * STEPS_AN_OCTAVE, mode="nearest"))
    for groups in steps[1 : at + 1]:
        finest = groups.take(finest)
    return finest, Choice(float(request.resolution or resolutions[at]), inner_cuts[at], profile)


class _Level(NamedTuple):
    n_large: int
    entropy: float
    information: float
    inner_cuts: Array

    @classmethod
    def of(cls, graph: Adjacency, large: Array, inner_cuts: Array) -> "_Level":
        return cls(int(large.sum()), entropy(graph.volumes), information(graph, large), inner_cuts)


def _inner_cuts(fine: Adjacency, groups: Array, coarse: Adjacency, inner: Array) -> Array:
    tiny = np.finfo(np.float32).tiny
    shares = (fine.volumes + tiny) / (coarse.volumes.take(groups) + tiny)
    mixing = np.maximum(1 - np.bincount(groups, shares**2), 0)
    joining = np.maximum(np.bincount(groups, fine.cuts) - coarse.cuts, tiny)
    own = np.exp(np.bincount(groups, shares * np.log(inner)))
    return cut_of_union(own, joining / (coarse.volumes * mixing + tiny), np.minimum(2 * mixing, 1))


def _last_best(scores: Array) -> int:
    return len(scores) - 1 - int(np.argmax(scores[::-1]))
