"""The classes that a store may hold. Loading builds these and no others."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

RECORDS: dict[str, type] = {}


def storable(name: str) -> Callable[[Class], Class]:
    """Let ``evdist.save`` store a named tuple's fields, or what ``__getstate__`` returns.

    The name and the fields become part of the format. A name such as "density.Tree" starts with
    the public subpackage that defines it, which ``evdist.load`` then imports.
    """

    def register(cls: Class) -> Class:
        RECORDS[name] = cls
        return cls

    return register
