import pytest

from tests import fits


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    fits.shrink_blocks(monkeypatch)
