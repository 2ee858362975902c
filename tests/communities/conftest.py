import pytest

from evdist.blocks import gather
from evdist.graph import coarsening, undirected


@pytest.fixture
def in_blocks(monkeypatch):
    """Make a few thousand objects take the path that millions do."""
    monkeypatch.setattr(coarsening, "MOST_EDGES_AT_ONCE", 2**12)
    monkeypatch.setattr(coarsening, "PARTS", 2**6)
    monkeypatch.setattr(undirected, "BLOCK_EDGES", 2**14)
    monkeypatch.setattr(gather, "KEYED_ROWS", 900)
