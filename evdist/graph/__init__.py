"""Algorithms on graphs, which know no estimator: Leiden, coarsening, and votes of neighbours.

Words that these modules share:

volume, cut
    The weight of all the edges of a node or a group of nodes, and of those that leave it.
scale
    Modularity's resolution, divided by the graph's total volume.
part
    A connected subset of a community, from Leiden's refinement. It becomes one node of the next,
    smaller graph.
pull
    The total weight of a node's edges to a community or a part.
seed
    A step uses its seed and the next few, so those of two steps are kept 32 or more apart.
table, places
    The values that a block needs from other blocks, and where each neighbour's is among them: the
    neighbours' values are ``table[places]``.
"""
