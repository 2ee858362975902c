"""Which persisted blocks a cluster keeps twice.

Dask computes a lost block again from what it was made of. After a shuffle that is every block of
the step before, and after a sweep every sweep so far. So such blocks get a second copy, on another
worker. The others are made straight from the input, and losing one costs only its own work.
"""

from __future__ import annotations

from collections.abc import Hashable

import dask

from evdist.blocks.scheduling import Graph

# The names of keys start with these actions.
ONCE, TWICE = "persist", "kept"
_COSTLY = tuple(f"evdist-{action}-" for action in (ONCE, TWICE, "receive"))


def needs_copies(graph: Graph) -> bool:
    """Whether the persisted results of this graph are too costly to keep only once."""
    wanted = dask.config.get("evdist.second-copy", True)
    return bool(wanted) and any(_named(key, _COSTLY) for key in graph)


def is_kept_twice(key: Hashable) -> bool:
    return _named(key, f"evdist-{TWICE}-")


def _named(key: Hashable, starts: str | tuple[str, ...]) -> bool:
    return type(key) is tuple and type(key[0]) is str and key[0].startswith(starts)
