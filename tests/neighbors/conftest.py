import pytest

from evdist.neighbors import cells


@pytest.fixture
def small_shards(monkeypatch):
    """Spread a few thousand objects over several shards, as millions would be."""
    monkeypatch.setattr(cells, "SHARD_ROWS", 500)
