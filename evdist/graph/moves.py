"""Leiden's two steps (Traag, Waltman and van Eck 2019), on a whole graph or on one block of it.

Modularity at resolution ρ is Σ (inner − ρ volume² / total) over the communities. So a node with
volume v gains w − ``scale`` · v · V by joining a community of volume V, to which its edges weigh
w, with ``scale`` = ρ / total.

Targets are positions in ``labels``. A block's own nodes are those from ``first`` on, and the
others stay where they are. Labels are positions in ``totals``, the communities' volumes.
"""

import numpy as np

from evdist.blocks import uniform_at
from evdist.compiled.jit import Array, inlined, inlined_loop, kernel
from evdist.compiled.packs import prefetch
from evdist.graph.adjacency import Adjacency

# Nodes are visited in runs of this many, whose edges lie together in memory: about 3 kB, which
# the processor reads as one stream.
RUN = 16
# A node's edges are fetched from memory about this many visits before its own, which take about as
# long as a read from memory does.
AHEAD = 5
# A move must gain this share of the terms that it is judged by: ten roundings of float32. Less
# could move a node back and forth for ever.
LEAST_GAIN = 1e-6


@inlined
def _shuffled(n_nodes: int, seed: int) -> Array:
    """The nodes in a random order. In a large graph, runs of ``RUN`` nodes stay together."""
    size = RUN if n_nodes > RUN**3 else 1
    runs, order, count = np.empty(-(-n_nodes // size), np.int32), np.empty(n_nodes, np.int32), 0
    for run in range(len(runs)):
        at = int(uniform_at(seed, run) * (run + 1))
        runs[run] = runs[at]
        runs[at] = run
    for run in range(len(runs)):
        first = int(runs[run]) * size
        for node in range(first, min(first + size, n_nodes)):
            order[count] = node
            count += 1
    return order


@inlined
def _room(graph: Adjacency) -> Array:
    """A buffer long enough for the communities of any one node's neighbours."""
    most = 0
    for node in range(len(graph.volumes)):
        most = max(most, graph.starts[node + 1] - graph.starts[node])
    return np.empty(most + 1, np.uint32)


@inlined_loop
def _fetch_ahead(graph: Adjacency, order: Array, at: int) -> None:
    """Fetch the edges of a node that comes soon in ``order``, and where a later one's start."""
    starts, targets, weights, volumes = graph
    last = len(order) - 1
    prefetch(starts, order[min(at + 2 * AHEAD, last)])
    node = order[min(at + AHEAD, last)]
    prefetch(volumes, node)
    for line in range(3):  # of 16 edges
        prefetch(targets, starts[node] + 16 * line)
        prefetch(weights, starts[node] + 16 * line)


@kernel
def move(
    graph: Adjacency,
    first: int,
    labels: Array,
    totals: Array,
    movable: Array,
    scale: float,
    seed: int,
    n_visits: int,
) -> int:
    """Move nodes to their best communities until none can gain, or ``n_visits`` are spent.

    This changes ``labels`` and ``totals``, and counts the moves. In a whole graph, a node may also
    found a community.
    """
    starts, targets, weights, volumes = graph
    n_nodes = len(volumes)
    queue, waiting = _shuffled(n_nodes, seed), np.ones(n_nodes, np.bool_)
    pulls, met = np.zeros(len(totals), np.float32), _room(graph)
    head, n_waiting, n_moves, vacant = 0, n_nodes, 0, 0 if len(labels) == n_nodes else len(totals)
    for _ in range(n_visits):
        if not n_waiting:
            break
        node = np.intp(queue[head])
        head, n_waiting, waiting[node] = head + 1 if head + 1 < n_nodes else 0, n_waiting - 1, False
        if not movable[node]:
            continue
        _fetch_ahead(graph, queue, head)
        edges, count = range(np.uintp(starts[node]), np.uintp(starts[node + 1])), np.uintp(0)
        for edge in edges:
            label = np.uint32(labels[np.uint32(targets[edge])])
            met[count] = label
            count += np.uintp(pulls[label] == 0)
            pulls[label] += weights[edge]
        old, cost = np.uint32(labels[first + node]), scale * volumes[node]
        totals[old] -= volumes[node]
        best, top = old, pulls[old] - cost * totals[old]
        top += LEAST_GAIN * (pulls[old] + cost * (abs(totals[old]) + volumes[node]))
        for label in met[:count]:
            pull, pulls[label] = pulls[label], 0
            if pull > top:  # which spares most reads of the totals
                gain = pull - cost * totals[label]
                best, top = (label, gain) if gain > top else (best, top)
        if top < 0:
            while vacant < len(totals) and totals[vacant] != 0:
                vacant += 1
            best = np.uint32(vacant) if vacant < len(totals) else best
        totals[best] += volumes[node]
        if best != old:
            labels[first + node] = best
            n_moves += 1
            for edge in edges:
                other = np.uintp(targets[edge] - first)
                if other < np.uintp(n_nodes) and not waiting[other]:  # noqa: SIM102
                    if labels[np.uint32(targets[edge])] != best:
                        tail = head + n_waiting
                        queue[tail - n_nodes if tail >= n_nodes else tail] = other
                        waiting[other], n_waiting = True, n_waiting + 1
    return n_moves


@kernel
def refine(
    graph: Adjacency,
    first: int,
    labels: Array,
    parts: Array,
    totals: Array,
    movable: Array,
    scale: float,
    loyalty: float,
    seed: int,
) -> int:
    """Let each node that is alone join the best part of its own community that it has an edge to.

    No node leaves a part that another has joined, so parts are connected. ``totals`` has the parts'
    volumes, and −1 for a node that is not to be joined, since its own block may be moving it. This
    changes ``parts`` and ``totals``, and returns the number of nodes that joined.

    With no ``labels`` all are of one community. A part must pull with more than the share
    ``loyalty`` of the node's heaviest edge there.
    """
    starts, targets, weights, volumes = graph
    pulls, met, n_moves = np.zeros(len(totals), np.float32), _room(graph), 0
    order = _shuffled(len(volumes), seed)
    for at, node in enumerate(order):
        _fetch_ahead(graph, order, at)
        old, count, least = np.uint32(parts[first + node]), np.uintp(0), 0.0
        if not movable[node] or totals[old] > volumes[node]:
            continue
        for edge in range(np.uintp(starts[node]), np.uintp(starts[node + 1])):
            other = np.uint32(targets[edge])
            if not len(labels) or labels[other] == labels[first + node]:
                least = max(least, loyalty * weights[edge])
                met[count] = part = np.uint32(parts[other])
                count += np.uintp(pulls[part] == 0)
                pulls[part] += weights[edge]
        best, top = old, 0.0
        for part in met[:count]:
            pull, pulls[part] = pulls[part], 0
            if pull > max(top, least) and totals[part] >= 0:
                gain = pull - scale * volumes[node] * totals[part]
                best, top = (part, gain) if gain > top else (best, top)
        if best != old:
            parts[first + node], n_moves = best, n_moves + 1
            # However little the node weighs, the part must no longer look like one node.
            totals[best] = np.nextafter(totals[best] + volumes[node], np.inf)
    return n_moves
