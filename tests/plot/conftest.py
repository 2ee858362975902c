import numpy as np
import pytest
from matplotlib.figure import Figure


@pytest.fixture
def new_axes():
    return lambda: Figure().subplots()


@pytest.fixture
def ax(new_axes):
    return new_axes()


@pytest.fixture(scope="session")
def blobs():
    """12,000 objects in three clusters, and their classes."""
    generator = np.random.default_rng(0)
    truth = generator.integers(3, size=12_000)
    return np.array([[0, 0], [5, 0], [1, 9]])[truth] + generator.normal(size=(12_000, 2)), truth
