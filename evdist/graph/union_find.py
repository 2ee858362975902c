"""Disjoint sets, as an array of each member's parent."""

import numpy as np

from evdist.compiled.jit import Array, inlined, kernel


@inlined
def find_root(parents: Array, member: int) -> int:
    """The representative of a member's set in a union-find forest."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@kernel
def connected_parts(starts: Array, targets: Array, groups: Array) -> Array:
    """For each node of a graph, the first node that edges within its group connect it to."""
    parents = np.arange(len(groups))
    for node in range(len(groups)):
        for other in targets[starts[node] : starts[node + 1]]:
            if other < node and groups[other] == groups[node]:
                one, two = find_root(parents, node), find_root(parents, int(other))
                parents[max(one, two)] = min(one, two)
    for node in range(len(groups)):
        parents[node] = parents[parents[node]]
    return parents
