"""The classes that a store may hold, and the state of each. Loading builds these and no others."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from evdist.compat import FORMAT
from evdist.compat.states import renewed_state, upgraded_state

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


def record_name(value: Any) -> str | None:
    """The name under which a store holds this value's class, if it can."""
    return next((name for name, known in RECORDS.items() if known is type(value)), None)


def stored(*attributes: str, **private: str) -> dict[str, str]:
    """Declare attributes by their names in a store. A private one is given a lasting name."""
    return {name: name for name in attributes} | private


class Stored:
    """Pickles and stores hold what ``_stored`` declares, here and in the bases, by lasting names.

    A dataclass declares its fields. Parameters, and whatever a user or a subclass has attached, are
    held apart under their own names. Cached properties and the ``_not_stored`` are left out.
    """

    _stored: ClassVar[dict[str, str]] = {}
    _not_stored: ClassVar[tuple[str, ...]] = ()

    def _to_store(self) -> dict[str, Any]:
        """The attributes, in forms that outlive a cluster."""
        cls = type(self)
        cached = {name for name in vars(self) if type(getattr(cls, name, 0)) is cached_property}
        left_out = cached.union(self._not_stored)
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __getstate__(self) -> dict[str, Any]:
        others, names = self._to_store(), declared(type(self)).items()
        state = {name: others.pop(own) for name, own in names if own in others}
        return {"format": FORMAT, "state": state, "attributes": others}

    def __setstate__(self, found: dict[str, Any]) -> None:
        names = declared(type(self))
        if found.keys() == {"format", "state", "attributes"}:
            others = found["attributes"]
            state = renewed_state(type(self), found["state"], others)
        else:
            state, others = upgraded_state(type(self), found, names)
        vars(self).update(others | {names[name]: value for name, value in state.items()})


def declared(cls: Any) -> dict[str, str]:
    names = stored(*(own.name for own in fields(cls))) if is_dataclass(cls) else {}
    for base in cls.__mro__:
        names |= vars(base).get("_stored", {})
    return names
