"""The classes that a store may hold, and the state of each. Loading builds these and no others."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar, TypeVar

from evdist.upgrades import FORMAT, upgraded_state

Class = TypeVar("Class", bound=type)

RECORDS: dict[str, type] = {}


def storable(name: str) -> Callable[[Class], Class]:
    """Let ``evdist.save`` store a named tuple's fields, or the state of a ``Stored`` class.

    The name and the fields become part of the format. A name such as "density.Tree" starts with
    the public subpackage that defines it, which ``evdist.load`` then imports.
    """

    def register(cls: Class) -> Class:
        RECORDS[name] = cls
        return cls

    return register


def stored(*attributes: str, **private: str) -> dict[str, str]:
    """Declare attributes by their names in a store. A private one is given a lasting name."""
    return {name: name for name in attributes} | private


class Stored:
    """Pickles and stores hold what ``_stored`` declares here and in the bases, and no cache.

    A dataclass declares its fields.
    """

    _stored: ClassVar[dict[str, str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        own, names = vars(self), declared(type(self)).items()
        return {"format": FORMAT} | {name: own[known] for name, known in names if known in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format") != FORMAT:
            state = upgraded_state(type(self), state)
        names = declared(type(self))
        vars(self).update({names.get(key, key): state[key] for key in state if key != "format"})


def declared(cls: Any) -> dict[str, str]:
    names = stored(*(own.name for own in fields(cls))) if is_dataclass(cls) else {}
    for base in cls.__mro__:
        names |= vars(base).get("_stored", {})
    return names
