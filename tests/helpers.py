from contextlib import contextmanager
from itertools import pairwise

import dask
from hypothesis import strategies as st


def chunkings(n_rows):
    """Lengths of chunks that add up to n_rows, with empty and one-row chunks among them."""
    cuts = st.lists(st.integers(0, n_rows), max_size=8)
    return cuts.map(lambda at: tuple(b - a for a, b in pairwise([0, *sorted(at), n_rows])))


@contextmanager
def nothing_computed():
    """Fail if Dask is asked to compute."""

    def refuse(*_, **__):
        raise AssertionError("A lazy result was computed.")

    with dask.config.set(scheduler=refuse):
        yield
