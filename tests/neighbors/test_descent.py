"""Every test that needs pynndescent, which takes minutes to compile: one metric, one file."""

import dask.array as da
import numpy as np
import pytest

from evdist.neighbors import descent, neighbor_graph
from tests.neighbors.checks import all_distances, checked_recall, cloud

pytestmark = pytest.mark.slow  # pynndescent takes minutes to compile

OPTIONS = {"algorithm": "pynndescent", "cell_size": 300, "random_state": 0}


@pytest.fixture
def descents(monkeypatch):
    """The sizes of the cells that were given to pynndescent."""
    sizes, descend = [], descent._descend

    def counted(points, *rest):
        sizes.append(len(points))
        return descend(points, *rest)

    monkeypatch.setattr(descent, "_descend", counted)
    return sizes


@pytest.mark.usefixtures("small_shards")
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: X,
        lambda X: X + 1e8,
        lambda X: X + 1e8 * (np.arange(len(X)) % 50 == 0)[:, None],
        lambda X: np.where(np.arange(len(X))[:, None] % 4, X[1], X),
    ],
    ids=["plain", "offset", "some offset", "mostly identical"],
)
def test_overlapping_cells_on_threads(descents, spoil):
    X = spoil(cloud(3000, 8))
    graph = neighbor_graph(da.from_array(X, (700, -1)), 10, **OPTIONS)
    assert descents
    assert checked_recall(graph, all_distances(None, X)) > 0.97
    assert checked_recall(graph.index.query(X[:300]), all_distances(X[:300], X)) > 0.97
    assert graph.estimate_recall(X) > 0.97


def test_objects_that_float32_cannot_tell_apart_are_searched_exactly(descents):
    X = cloud(1000) + 1e9 * (np.arange(1000) % 3)[:, None]
    graph = neighbor_graph(X, 10, algorithm="pynndescent")
    assert descents == [1000]
    assert checked_recall(graph, all_distances(None, X)) == 1
