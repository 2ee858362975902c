"""Saving and loading, in the format that docs/storage.md describes."""

from evdist.storage.versions import load, save

__all__ = ["load", "save"]
