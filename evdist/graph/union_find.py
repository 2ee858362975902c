"""Disjoint sets, as an array of each member's parent."""

from evdist.compiled.jit import Array, inlined


@inlined
def find_root(parents: Array, member: int) -> int:
    """The representative of a member's set in a union-find forest."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member
