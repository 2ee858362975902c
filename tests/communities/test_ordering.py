import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evdist.communities import merging, ordering
from tests.graph.test_leiden import adjacency, random_weights


def unions_of(n_leaves, links):
    """The set of leaves that each merge makes, and its two children."""
    sets = [frozenset([leaf]) for leaf in range(n_leaves)]
    for one, other in links:
        children = sets[one], sets[other]
        union = children[0] | children[1]
        sets = [union if own in children else own for own in sets]
        yield union, frozenset(children)


def test_a_small_cluster_of_two_groups_splits_before_a_large_even_one():
    weights = np.zeros((6, 6))
    weights[:4, :4] = 100 + 200 * np.eye(4)
    weights[4:, 4:] = [[30, 0.5], [0.5, 30]]
    weights[3, 4] = weights[4, 3] = 0.1
    clusters = np.array([0, 0, 0, 0, 1, 1])
    graph = adjacency(weights - np.diag(weights.diagonal()))._replace(volumes=weights.sum(axis=1))
    links = ordering.order_links(graph, np.arange(6), clusters, 7, 1 / weights.sum(), 0)
    assert merging.linked(6, links[:4]).tolist() == [0, 0, 0, 0, 1, 1]
    assert merging.linked(6, links[:3]).tolist() == [0, 0, 0, 0, 1, 2]


@given(st.integers(0, 2**32), st.integers(2, 20))
def test_the_new_order_builds_the_same_tree_and_loses_information_last(seed, n):
    weights = random_weights(seed, n, 0.3) * np.random.default_rng(seed).random((n, n))
    weights += weights.T + np.diag(np.random.default_rng(seed).uniform(1, 100, n))
    volumes = weights.sum(axis=1)
    graph = adjacency(weights - np.diag(weights.diagonal()))._replace(volumes=volumes)
    links, ties = merging.merge_order(graph)
    merges = dict(unions_of(n, links[ordering._put_real_splits_last(graph, links, ties, 7)]))
    assert merges == dict(unions_of(n, links))

    def told(leaves):
        inside = list(leaves)
        p = volumes[inside].sum() / volumes.sum()
        q = weights[np.ix_(inside, inside)].sum() / volumes[inside].sum()
        return 0 if len(inside) == n else -p * np.log(p) * max((q - p) / (1 - p), 0) ** 7

    losses = {union: sum(map(told, children)) - told(union) for union, children in merges.items()}
    worst = [max(0, *(losses[own] for own in losses if own <= union)) for union in merges]
    assert (np.diff(worst) > -1e-6).all()
