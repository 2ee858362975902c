"""What turns a block of a method's own values into masses, and the shortcuts that it may offer.

A decoder is any function from matching blocks to a ``MassBlock``. It must treat each row on its
own, and accept no rows. One that is an object may also follow these protocols, whose methods take
whole blocks and make no masses.
"""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from evdist.compiled.jit import Array


@runtime_checkable
class GivesLabels(Protocol):
    def labels(self, *blocks: Any) -> Array:
        """Each row's most plausible element."""


@runtime_checkable
class GivesVerdicts(Protocol):
    def verdicts(self, block: Any) -> tuple[Array, ...]:
        """The fields of ``reports.Verdicts``."""


@runtime_checkable
class Compacts(Protocol):
    def compact(self) -> tuple[Callable[[Any], Array], Any, int] | None:
        """How to store the rows in fewer floats than their masses, or None if there is no way.

        That is a function from a block to those floats, their storable decoder, and their number.
        """
