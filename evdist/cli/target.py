"""The classes in the column of ``--target``, as they are written."""

import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from evdist.belief.construction import distinct_labels
from evdist.blocks import Blocks, warn
from evdist.cli.columns import listed
from evdist.cli.dialect import ANY_NUMBER, MISSING
from evdist.cli.inputs import Columns, Input
from evdist.compiled.jit import Array
from evdist.intake.kinds import are_categories

# As programs write them, among empty cells too. 007 is a code, and stays text.
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)([.,]0+)?")
_FRACTIONS = "The target has fractions, and a classifier needs classes."


def read_target(source: Input, name: str, *, from_csv: bool) -> tuple[Blocks, int]:
    """The labels, and how many rows have none, which is None."""
    labels = source.kept.map(partial(_cells, name), width=1).persist()
    found = [own for own in distinct_labels(labels) if not pd.isna(own)]
    labels = labels.map(partial(_translated, _meanings(found, labels.n_rows, from_csv=from_csv)))
    n_unknown = int(labels.map(pd.isna).reduce(np.sum))
    if n_unknown == labels.n_rows:
        raise ValueError(f"The target, {name!r}, is empty in every row.")
    return labels, n_unknown


def _cells(name: str, kept: Columns) -> Array:
    """Whole numbers with a hole among them stay whole."""
    return kept.arrow[name].to_pandas(integer_object_nulls=True).to_numpy(object)


def _meanings(found: list[Any], n_rows: int, *, from_csv: bool) -> dict[Any, Any]:
    """The class that each distinct cell stands for, or None."""
    if all(isinstance(own, float) for own in found):
        if not all(own.is_integer() for own in found):
            raise ValueError(f"{_FRACTIONS} If those are its classes, store them as text.")
        return {own: int(own) for own in found}
    if not all(isinstance(own, str) for own in found):
        return {own: own for own in found}
    texts = {own: own.strip() if from_csv else own for own in found if own.strip()}
    filled = {own: text for own, text in texts.items() if text.lower() not in MISSING}
    if from_csv and all(map(ANY_NUMBER.fullmatch, filled.values())):
        return _of_numbers(filled, n_rows)
    if from_csv and (doubtful := sorted({texts[own] for own in texts.keys() - filled})):
        warn(f"The target's {listed(doubtful)} counts as a class. Empty a cell that has no label.")
    return texts


def _of_numbers(texts: dict[str, str], n_rows: int) -> dict[str, Any]:
    """Among numbers, a word such as NA can only mark a hole, and is left out already."""
    whole = {own: _WHOLE_NUMBER.fullmatch(text) for own, text in texts.items()}
    if all(match and abs(int(match[1])) < 2**63 for match in whole.values()):
        return {own: int(match[1]) for own, match in whole.items() if match}
    if any(re.search(r"[.,]\d*[1-9]", text) for text in texts.values()):
        if not are_categories(len(texts), n_rows):
            raise ValueError(_FRACTIONS)
        warn(f"The target has fractions. Each of the {len(texts):,} is a class, as it is written.")
    return dict(texts)


def _translated(meanings: dict[Any, Any], cells: Array) -> Array:
    codes, found = pd.factorize(cells)
    return np.fromiter([*map(meanings.get, found), None], object)[codes]
