"""Nested communities at every resolution, and the score that chooses among them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from evdist.communities.merging import cut_of_union
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import coarsened, leiden
from evdist.records import storable

STEPS_AN_OCTAVE = 4
WALK_STEPS = 7
# A partition is steady if it changes little over this many octaves of the resolution.
COARSER, FINER = 2, 1
# Scores are averaged over about this many octaves, so that no lucky step decides.
SMOOTHING = 0.5
# Where data has no clusters, their number grows about as this power of the resolution.
PLAIN_GROWTH = 0.7
# Given the number of clusters, the search is for this many times as many, which are then merged.
SURPLUS = 1.7
# The normalised cut through m objects on a line is about this over m.
LINE_CUT = 4
# The highest resolution that is tried: small data can afford the first, and none needs more than
# the second.
AMPLE_FINEST, MOST_FINEST = 2**7, 2**10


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
    """The communities at each resolution, from fine to coarse."""

    resolutions: Array
    entropies: Array
    informations: Array
    scores: Array

    @classmethod
    def of(cls, finest: float, entropies: Array, informations: Array) -> "Profile":
        """The score is the information times the *steadiness*.

        That is the root of the effective number of clusters at a coarser resolution, over that at
        a finer one. Real clusters last over a range of resolutions, and arbitrary cuts do not.
        """
        octaves = np.arange(len(entropies)) / STEPS_AN_OCTAVE
        coarser = np.interp(octaves + COARSER, octaves, entropies)
        finer = np.interp(octaves - FINER, octaves, entropies)
        finer += PLAIN_GROWTH * np.log(2) * np.maximum(FINER - octaves, 0)
        scores = informations * np.exp((coarser - finer) / 2)
        scores = gaussian_filter1d(scores, SMOOTHING * STEPS_AN_OCTAVE, mode="nearest")
        return cls(finest * 2**-octaves, entropies, informations, scores)

    def score_partition(self, entropy: float, information: float) -> tuple[float, float]:
        """The score and the resolution of a partition, from the best step with about its entropy.

        It loses the share of that step's information that it lacks. No resolution joins the
        separate parts of a graph, so a partition that does has the resolution NaN.
        """
        gaps = np.abs(self.entropies - entropy)
        at = np.argmax(np.where(gaps <= gaps.min() + 0.02, self.scores, -1))
        share = min(information / (self.informations[at] or np.inf), 1)
        joins_parts = entropy < self.entropies[-1] - 0.02
        return self.scores[at] * share, np.nan if joins_parts else self.resolutions[at]


class Request(NamedTuple):
    """What the user has fixed."""

    n_clusters: int | None
    resolution: float | None
    min_size: int

    @classmethod
    def of(
        cls,
        n_rows: int,
        n_neighbors: int,
        count: int | None = None,
        resolution: float | None = None,
        least: int | None = None,
    ) -> "Request":
        """What is not given is automatic."""
        if least is None:
            least = min(max(min(math.isqrt(n_rows) // 4, n_neighbors), 2), n_rows)
            least = max(min(least, n_rows // (4 * count)), 1) if count else least
            least = 1 if resolution else least
        if least * (count or 1) > n_rows:
            given = f"n_clusters={count}" * bool(count), f"min_cluster_size={least}" * (least > 1)
            raise ValueError(
                f"{' with '.join(filter(None, given))} needs {least * (count or 1):,} distinct "
                f"objects or more, but n_samples = {n_rows}."
            )
        return cls(count, resolution, int(least))

    def finest_resolution(self, n_objects: int, n_neighbors: int) -> float:
        """The highest resolution to try: its communities hold about half a list of neighbours.

        In large data they are larger, which bounds the number of levels.
        """
        neighborhoods = n_objects / n_neighbors
        own = min(max(neighborhoods / 2, min(2 * neighborhoods, AMPLE_FINEST), 4), MOST_FINEST)
        return max(own, 4 * (self.n_clusters or 0), 2 * (self.resolution or 0))


@storable("GraphClustering.Choice")
class Choice(NamedTuple):
    """The resolution to work at, and for each of its communities the normalised cut within it."""

    resolution: float
    inner_cuts: Array
    profile: Profile


def choose(
    request: Request, scale: float, seed: int, graph: Adjacency, labels: Array, sizes: Array
) -> tuple[Array, Choice]:
    """Go from the finest communities to the coarsest, and give each node's at the chosen level."""
    finest = leiden(graph, scale, seed, labels)
    graph, sizes, total = graph.of_groups(finest), np.bincount(finest, sizes), graph.volumes.sum()
    # A cut through one of the finest communities costs about what it does to leave one, and at
    # least what it does on a line.
    inner = np.clip(LINE_CUT / sizes, max(graph.cuts.sum() / (total or 1), 1e-9), 1)
    steps, levels = [finest], [_Level.of(graph, sizes >= request.min_size, inner)]
    for groups, coarser in coarsened(graph, scale, 2 ** (1 / STEPS_AN_OCTAVE), seed):
        steps.append(groups)
        if coarser is not graph:
            inner, sizes = _inner_cuts(graph, groups, coarser, inner), np.bincount(groups, sizes)
        same, graph = coarser is graph, coarser
        levels.append(levels[-1] if same else _Level.of(graph, sizes >= request.min_size, inner))

    # The last level lasts to a resolution of 0, and is steady over the last few octaves.
    levels += levels[-1:] * (4 * STEPS_AN_OCTAVE)
    counts, entropies, informations, inner_cuts = zip(*levels, strict=True)
    profile = Profile.of(scale * (total or 1), np.array(entropies), np.array(informations))
    resolutions = profile.resolutions
    if request.resolution is not None:
        at = max(int(np.sum(resolutions >= 2 * request.resolution)) - 1, 0)
    elif request.n_clusters is not None:
        at = _last_best(np.minimum(counts, SURPLUS * request.n_clusters))
    else:
        at = _last_best(profile.scores)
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
    """The inner cuts of the ``coarse`` communities, from those of their ``fine`` parts."""
    tiny = np.finfo(np.float32).tiny
    shares = (fine.volumes + tiny) / (coarse.volumes.take(groups) + tiny)
    mixing = np.maximum(1 - np.bincount(groups, shares**2), 0)
    joining = np.maximum(np.bincount(groups, fine.cuts) - coarse.cuts, tiny)
    own = np.exp(np.bincount(groups, shares * np.log(inner)))
    return cut_of_union(own, joining / (coarse.volumes * mixing + tiny), np.minimum(2 * mixing, 1))


def _last_best(scores: Array) -> int:
    """The coarsest of the levels with the highest score."""
    return len(scores) - 1 - int(np.argmax(scores[::-1]))
