"""Freeing what a failed job made.

Futures and temporary stores go with their last reference. But a notebook keeps the last traceback,
and with it all the variables of a fit that failed or was interrupted.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol
from weakref import WeakSet


class Releasable(Protocol):
    def release(self) -> None: ...


_MADE: ContextVar[tuple[WeakSet[Releasable], ...]] = ContextVar("made", default=())


def made(*things: Releasable) -> None:
    """Have these released if the job that is running fails. This does not keep them alive."""
    for job in _MADE.get():
        job.update(things)


@contextmanager
def freed_on_failure() -> Iterator[None]:
    things: WeakSet[Releasable] = WeakSet()
    token = _MADE.set((*_MADE.get(), things))
    try:
        yield
    except BaseException:
        for thing in list(things):
            thing.release()
        raise
    finally:
        _MADE.reset(token)


@contextmanager
def dropping_futures() -> Iterator[None]:
    """For a call that sends tasks. Ctrl-C can come after they have left, and before it returns.

    Only the client's own variables then hold their futures, so the traceback must let go of those.
    """
    try:
        yield
    except KeyboardInterrupt as interrupt:
        traceback.clear_frames(interrupt.__traceback__)
        raise
