"""The names by which a message's advice calls a parameter or a remedy, in each interface."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

# A parameter that is not listed goes by its own name.
_IN_PYTHON = {
    "scaling": "scale the columns first, for example with TableEncoder or dask-ml's StandardScaler",
    "leaving out": "Leave it out",
    "ignoring holes": "missing='ignore'",
}
_TERMS: ContextVar[Mapping[str, str]] = ContextVar("terms", default=_IN_PYTHON)


def term(name: str) -> str:
    """What the user of the interface that is running would write for this."""
    return _TERMS.get().get(name, name)


@contextmanager
def advising_in(terms: Mapping[str, str]) -> Iterator[None]:
    """Have the messages of this thread use another interface's terms."""
    token = _TERMS.set({**_IN_PYTHON, **terms})
    try:
        yield
    finally:
        _TERMS.reset(token)
