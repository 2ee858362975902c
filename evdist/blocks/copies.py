"""Which persisted blocks a cluster keeps twice.

Dask computes a lost block again from what it was made of. After a shuffle that is every block of
the step before, and after a sweep every sweep so far. So such blocks get a second copy, on another
worker. The others are made straight from the input, and losing one costs only its own work.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING
from weakref import WeakSet

import dask

from evdist.blocks.scheduling import Graph

if TYPE_CHECKING:
    from distributed import Client

# The names of keys start with these actions.
ONCE, TWICE = "persist", "kept"
_COSTLY = tuple(f"evdist-{action}-" for action in (ONCE, TWICE, "receive"))
_PREPARED: WeakSet[Client] = WeakSet()


def persist_action(client: Client, graph: Graph) -> str:
    """What to name the persisted results of this graph. The name says whether they are copied."""
    if not dask.config.get("evdist.second-copy", True) or not any(
        _named(key, _COSTLY) for key in graph
    ):
        return ONCE
    if client not in _PREPARED:
        from evdist.blocks.copier import Copier  # imports distributed, which is slow

        client.register_plugin(Copier())
        _PREPARED.add(client)
    return TWICE


def is_kept_twice(key: Hashable) -> bool:
    return _named(key, f"evdist-{TWICE}-")


def _named(key: Hashable, starts: str | tuple[str, ...]) -> bool:
    return type(key) is tuple and type(key[0]) is str and key[0].startswith(starts)
