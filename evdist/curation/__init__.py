"""Preparing a corpus: finding the rows that nearly repeat others."""

from evdist.curation.duplicates import near_duplicates
from evdist.curation.marking import mark_duplicates

__all__ = ["mark_duplicates", "near_duplicates"]
