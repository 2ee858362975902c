"""Values and traits as people read them."""

from typing import Any

import numpy as np
import pandas as pd


def plain(value: Any, digits: int = 4) -> str:
    """On one line, and with nothing that a terminal would obey."""
    if isinstance(value, float | np.floating):
        whole = 10 ** (digits - 1) <= abs(float(value)) < 1e15
        return f"{value:,.0f}" if whole else f"{value:.{digits}g}"
    joiners = "\u200c\u200d"  # which Persian and Indic scripts have within words
    return "".join(own if own.isprintable() or own in joiners else " " for own in str(value))


def column_title(column: Any) -> str:
    return plain(column) if isinstance(column, str) else f"column {column}"


def trait_sentence(column: Any, category: Any, inside: Any, overall: Any) -> str:
    title = column_title(column)
    if not pd.isna(category):
        return f"{title} is {plain(category)} in {inside:.0%} (overall {overall:.0%})"
    if isinstance(overall, float) and abs(overall) < 1e-6 * abs(inside):
        overall = 0.0  # the mean of a centred column, which is only float32's rounding
    digits = next((k for k in range(4, 12) if plain(inside, k) != plain(overall, k)), 4)
    return f"{title} averages {plain(inside, digits)} (overall {plain(overall, digits)})"
