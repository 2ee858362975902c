"""Communities at every resolution, and the choice among them.

A *scale* is a resolution over the graph's volume, as Leiden takes it. A community's *inner cut* is
the normalised cut that it would take to split it in two: the weight that is cut, over the volume of
each half, summed over both.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evdist.communities.merging import cut_of_union
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import leiden, moved
from evdist.graph.partitions import adjusted_rands, numbered
from evdist.records import storable

# Resolutions are a factor of √2 apart, so that the number of clusters changes by about a quarter.
STEPS_AN_OCTAVE = 2
# Two entropies this close are those of the same partition, but for a few objects.
SAME_ENTROPY = 0.02
# A level's score is what a random walk of this length still tells of its start. Shorter walks
# favour finer levels. This length and the next three constants were chosen on the real sets.
# It is for lists of 15 neighbours.
WALK_STEPS, WALK_NEIGHBORS = 7, 15
# Groups that lose this share of their edges are no communities: Leiden finds such in pure noise.
MOST_LEAK = 2 / 3
# A partition is steady if it changes little from COARSER octaves below its resolution to FINER
# above it. See WALK_STEPS for how these were chosen.
COARSER, FINER = 2, 1
# A level counts as the right one in proportion to this power of its score: half, at 8% below.
CONFIDENCE = 8
# Levels whose expected ARI is within about this of the best share the choice, so none wins by luck.
NEAR_TIE = 0.05
# Up to this many weak communities are as likely to be the lumps of one class as its topics.
MANY_TOPICS = 32
# The topics of a part with this share of the volume are too many objects to leave as one cluster.
LARGE_SIDE = 1 / 3
# Topics that another group hides choose a resolution over this many times the whole graph's. An
# arbitrary half of the same topics chooses up to about twice it, by chance.
HIDDEN = 4
# Where data has no clusters, their number grows about as this power of the resolution.
PLAIN_GROWTH = 0.7
# Given the number of clusters, the search is for this many times as many, which are then merged.
# Leiden's own communities are of more unequal size than classes tend to be.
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


def walk_steps(n_neighbors: int) -> float:
    """The length of the random walk that scores a partition, for lists of ``n_neighbors``.

    Longer lists get shorter walks, since the weight that a community loses in a step grows about as
    the root of the lists' length.
    """
    return WALK_STEPS * math.sqrt(WALK_NEIGHBORS / n_neighbors)


def information(
    volumes: Array, cuts: Array, counted: Array, n_steps: float, wholes: Array | None = None
) -> float:
    """What a random walk still knows of its start after ``n_steps``, in nats.

    That is the sum of ``information_terms`` over the ``counted`` communities.
    """
    if cuts.sum() >= MOST_LEAK * (total := volumes.sum()):
        return 0.0
    return float(information_terms(volumes, cuts, total, n_steps, wholes)[counted].sum())


def information_terms(
    volumes: Array, cuts: Array, total: float, n_steps: float, wholes: Array | None = None
) -> Array:
    """Each community's part of ``information``, p λ^t log(1 / p), in a graph of volume ``total``.

    It has the share p of the volume and keeps the share q of its edges, of which
    λ = (q − p) / (1 − p) is more than chance would. One that is a piece of a homogeneous whole
    tells only of that whole: ``wholes`` has those volumes.
    """
    known = volumes if wholes is None else np.maximum(volumes, wholes)
    kept, terms = (volumes > 0) & (known < total * (1 - 1e-9)), np.zeros(len(volumes))
    shares, leaks = volumes[kept] / total, cuts[kept] / volumes[kept]
    stays = np.maximum(1 - leaks / (1 - shares), 0) ** n_steps
    terms[kept] = shares * stays * np.log(total / known[kept])
    return terms


@storable("GraphClustering.Profile")
class Profile(NamedTuple):
    """The communities at each resolution, from fine to coarse."""

    resolutions: Array
    entropies: Array
    informations: Array
    scores: Array
    n_steps: float = WALK_STEPS

    @classmethod
    def of(cls, finest: float, entropies: Array, informations: Array, n_steps: float) -> "Profile":
        """Score the levels from the resolution ``finest`` down, by entropy and information.

        The score is the information times the *steadiness*: the root of the effective number of
        clusters at a coarser resolution, over that at a finer one. Real clusters last over a range
        of resolutions, and arbitrary cuts do not.
        """
        octaves = np.arange(len(entropies)) / STEPS_AN_OCTAVE
        coarser = np.interp(octaves + COARSER, octaves, entropies)
        finer = np.interp(octaves - FINER, octaves, entropies)
        # Past either end, the number is taken to change as it does in data with no clusters. Else
        # the last split before a single cluster would look steady, for want of a coarser level.
        single = octaves[entropies < 1e-9].min(initial=np.inf)
        finer += PLAIN_GROWTH * np.log(2) * np.maximum(FINER - octaves, 0)
        coarser -= PLAIN_GROWTH * np.log(2) * np.maximum(octaves + COARSER - single, 0)
        scores = informations * np.exp((coarser - finer) / 2)
        # One giant with a few splinters is steady, and can outscore hundreds of weak topics. So a
        # level that tells less than an even split in two is discounted. If its giant is one cloud,
        # the pieces of a finer level are joined again.
        scores *= np.minimum(entropies / np.log(2), 1) ** 2
        return cls(finest * 2**-octaves, entropies, informations, scores, n_steps)

    def score_partition(self, entropy: float, information: float) -> tuple[float, float]:
        """The score and the resolution of a partition, from the best step with about its entropy.

        It loses the share of that step's information that it lacks. No resolution joins the
        separate parts of a graph, so a partition that does has the resolution NaN.
        """
        gaps = np.abs(self.entropies - entropy)
        at = np.argmax(np.where(gaps <= gaps.min() + SAME_ENTROPY, self.scores, -1))
        share = min(information / (self.informations[at] or np.inf), 1)
        joins_parts = entropy < self.entropies[-1] - SAME_ENTROPY
        return self.scores[at] * share, np.nan if joins_parts else self.resolutions[at]

    @property
    def likely(self) -> Array:
        """Which levels are at least half as likely to be right as the best."""
        return self.scores >= self.scores.max() * 0.5 ** (1 / CONFIDENCE)

    def octaves_of_doubt(self, resolution: float) -> float:
        """How many octaves below this resolution the coarsest of the ``likely`` levels lies."""
        return float(np.log2(resolution / self.resolutions[self.likely].min()))

    def nearest(self, resolution: float) -> int:
        """The position of the level that is fewest octaves from this resolution."""
        return int(np.abs(np.log(self.resolutions / resolution)).argmin())

    def resolution_for(self, entropy: float) -> float:
        """The lowest resolution that gives at least this entropy, or else the highest."""
        return float(self.resolutions[max(int(np.sum(self.entropies >= entropy)) - 1, 0)])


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
        """The request for ``count`` clusters, or a ``resolution``, or neither, among ``n_rows``.

        ``least`` is the smallest size of a cluster, which is chosen here if it is None. Raises
        ValueError if the rows are too few for such clusters.
        """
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


class Choice(NamedTuple):
    """The resolution to work at.

    For each node, ``labels`` has its community there, ``inner_cuts`` that community's, and
    ``finest`` its community at the highest resolution.
    """

    labels: Array
    inner_cuts: Array
    resolution: float
    profile: Profile
    finest: Array


class _Step(NamedTuple):
    """The communities at one resolution: each node's, their graph, cuts and inner cuts."""

    labels: Array
    graph: Adjacency
    cuts: Array
    inner_cuts: Array


def choose(
    request: Request,
    n_steps: float,
    scale: float,
    graph: Adjacency,
    labels: Array,
    sizes: Array,
    seed: int,
) -> Choice:
    """Go from the finest communities, at ``scale``, to the coarsest, and choose a resolution.

    Leiden starts from ``labels``. ``sizes`` has each node's number of objects, and ``n_steps`` is
    the length of the random walk that scores a level.
    """
    finest, total = leiden(graph, scale, seed, labels), graph.volumes.sum()
    graph, sizes = graph.of_groups(finest), np.bincount(finest, sizes)
    steps = list(_sweep(graph, sizes, scale, seed))
    # The last level lasts to a resolution of 0, and is steady over the last few octaves.
    steps += steps[-1:] * (2 * COARSER * STEPS_AN_OCTAVE)
    large = [np.bincount(step.labels, sizes) >= request.min_size for step in steps]
    profile_of = partial(_profile, steps, large, graph.volumes, scale * (total or 1), n_steps)
    profile = profile_of(np.ones(graph.n_nodes, bool))

    resolutions = profile.resolutions
    if request.resolution is not None:
        resolution = request.resolution
    elif request.n_clusters is not None:
        counts = np.array(list(map(np.count_nonzero, large)))
        # Where a likely level has that many already, merging others could only lose it.
        if (exact := profile.likely & (counts == request.n_clusters)).any():
            resolution = resolutions[exact][profile.scores[exact].argmax()]
        else:
            counts = np.minimum(counts, SURPLUS * request.n_clusters)
            resolution = resolutions[counts == counts.max()][-1]
    else:
        resolution = _hedge(profile, [step.labels for step in steps], sizes)
        # A group that stands well apart, such as texts in another script, scores so well while it
        # is whole that it can hide the many topics of the other objects. Those then choose alone,
        # if they are the majority, or would be left as one cluster.
        for side in _distinct_sides(steps, n_steps):
            own = profile_of(side)
            unsplit = own.entropies[own.nearest(resolution)] < np.log(2)
            heard = unsplit or graph.volumes @ side > total / 2
            if heard and own.entropies[own.scores.argmax()] > np.log(MANY_TOPICS):
                finer = _hedge(own, [step.labels[side] for step in steps], sizes[side])
                if finer > HIDDEN * resolution:
                    resolution, profile = finer, profile._replace(scores=own.scores)
    # Leiden merges more readily than it splits, so a given resolution is reached from a finer one.
    step = steps[profile.nearest(2 * resolution if request.resolution else resolution)]
    labels = step.labels.take(finest)
    return Choice(labels, step.inner_cuts.take(labels), float(resolution), profile, finest)


def averaged(choices: list[Choice]) -> Choice:
    """The first of several choices, at the geometric mean of their resolutions."""
    resolutions = [own.resolution for own in choices]
    mean = np.exp(np.mean(np.log(resolutions))) if np.ptp(resolutions) else resolutions[0]
    return choices[0]._replace(resolution=float(mean))


def _sweep(graph: Adjacency, sizes: Array, scale: float, seed: int) -> Iterator[_Step]:
    """Lower the scale until no edge is left. Communities merge, and then nodes may change sides.

    Yields the communities at each scale, starting with one for each node of ``graph``. ``sizes``
    has each node's number of objects.
    """
    # A cut through one of the finest communities costs about what it does to leave one, and at
    # least what it does on a line.
    leak = max((cuts := graph.cuts).sum() / (graph.volumes.sum() or 1), 1e-9)
    step = _Step(np.arange(graph.n_nodes), graph, cuts, np.clip(LINE_CUT / sizes, leak, 1))
    yield step
    while len(step.graph.targets):
        scale, seed = scale / 2 ** (1 / STEPS_AN_OCTAVE), seed + 64
        groups = leiden(step.graph, scale, seed)
        if groups.max() + 1 < step.graph.n_nodes:
            merged = groups.take(step.labels)
            logs = np.log(_inner_cuts(step, groups)).take(merged)
            labels = numbered(moved(graph, merged, scale, seed))
            inner = np.exp(np.bincount(labels, sizes * logs) / np.bincount(labels, sizes))
            coarse = graph.of_groups(labels)
            step = _Step(labels, coarse, coarse.cuts, inner)
        yield step


def _profile(
    steps: list[_Step],
    large: list[Array],
    volumes: Array,
    finest: float,
    n_steps: float,
    among: Array,
) -> Profile:
    """The ``Profile`` of a sweep's communities that lie mostly ``among`` the marked nodes.

    They are scored as if they were alone. ``large`` marks, for each step, the communities that are
    large enough to count. ``volumes`` are the nodes', and ``finest`` is the first step's
    resolution.
    """
    found, inside = [], volumes * among
    for step, counted in zip(steps, large, strict=True):
        own = np.bincount(step.labels, inside) >= step.graph.volumes / 2
        communities = step.graph.volumes[own], step.cuts[own], counted[own]
        found.append((entropy(communities[0]), information(*communities, n_steps)))
    entropies, informations = np.array(found).T
    return Profile.of(finest, entropies, informations, n_steps)


def _distinct_sides(steps: list[_Step], n_steps: float) -> list[Array]:
    """The nodes in and outside the large community that is most distinct from the rest.

    A community, and a side, is large if it has over ``LARGE_SIDE`` of the volume.
    """
    found, told = [], 0.0
    for step in steps:
        largest, total = step.graph.volumes.argmax(), step.graph.volumes.sum()
        if (volume := step.graph.volumes[largest]) > LARGE_SIDE * total:
            sides, cuts = np.array([volume, total - volume]), step.cuts[[largest] * 2]
            if (own := information(sides, cuts, np.ones(2, bool), n_steps)) > told:
                inside, told = step.labels == largest, own
                found = [inside, ~inside] if sides[1] > LARGE_SIDE * total else [inside]
    return found


def _hedge(profile: Profile, levels: list[Array], sizes: Array) -> float:
    """The resolution whose level agrees best with those that may be the right one.

    The top score alone can flip between two far-apart levels that nearly tie.

    ``levels`` has the nodes' labels at each resolution of the profile, and ``sizes`` their objects.
    """
    if not profile.scores.max() > 0:
        return profile.resolutions[-1]
    chances = (profile.scores / profile.scores.max()) ** CONFIDENCE
    [likely] = np.nonzero(chances > 0.01)
    # A level that lasts over several resolutions is compared once.
    changed = np.array([True, *(levels[a] is not levels[b] for a, b in pairwise(likely))])
    distinct = np.cumsum(changed) - 1
    agreement = adjusted_rands([levels[at] for at in likely[changed]], sizes)
    agreement = agreement[np.ix_(distinct, distinct)]
    expected = agreement @ chances[likely] / chances[likely].sum()
    shares = chances[likely] * np.exp((expected - expected.max()) / NEAR_TIE)
    # A mean with a far-off level that also nearly ties would be like neither.
    shares *= agreement[expected.argmax()] > 0.5
    return np.exp(np.average(np.log(profile.resolutions[likely]), weights=shares))


def _inner_cuts(step: _Step, groups: Array) -> Array:
    """For each group of a step's communities, the normalised cut that would split it in two.

    That is estimated from the weight that joins its communities, and from the cuts within those.
    """
    _, fine, cuts, inner = step
    tiny, coarse = np.finfo(np.float32).tiny, fine.of_groups(groups)
    shares = (fine.volumes + tiny) / (coarse.volumes.take(groups) + tiny)
    # The chance that two random ends of edges in a group lie in different parts of it.
    mixing = np.maximum(1 - np.bincount(groups, shares**2), 0)
    joining = np.maximum(np.bincount(groups, cuts) - coarse.cuts, tiny)
    own = np.exp(np.bincount(groups, shares * np.log(inner)))
    return cut_of_union(own, joining / (coarse.volumes * mixing + tiny), np.minimum(2 * mixing, 1))
