"""What each cluster is, in the user's own columns: its traits, its keywords and a name."""

from evdist.description.driver import describe
from evdist.description.result import Description

__all__ = ["Description", "describe"]
