"""``report``: check the arguments, describe each level, draw the sample, and write the page."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from evdist.base import Clusterer
from evdist.base.context import make_seed
from evdist.base.estimator import suggested_counts
from evdist.belief import CredalPartition, rows_of
from evdist.belief.reports import require_count
from evdist.blocks import some_rows
from evdist.description import Description
from evdist.intake.adapters.xarray_cube import on_cube
from evdist.preprocessing.wrappers import estimator_of
from evdist.reporting.coordinates import choose_placement, scale_to_page
from evdist.reporting.files import locate_page, require_free_page, write_page
from evdist.reporting.levels import MAX_DETAILED_CLUSTERS, Level
from evdist.reporting.page import embed_page, render_page, require_plotly
from evdist.reporting.table import ShownTable


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What ``report`` returns. A notebook shows it as the page.

    Attributes
    ----------
    html : str
        The whole page.
    description : Description
        What ``describe`` says of the model's own clusters, with the rows by their numbers.
    """

    html: str
    description: Description

    def __repr__(self) -> str:
        count, size = len(self.description.names), len(self.html.encode()) / 1e6
        return f"Report of {count:,} cluster{'s' * (count != 1)}, {size:.1f} MB"

    def _repr_html_(self) -> str:
        return embed_page(self.html)


def report(
    model: Any,
    table: Any,
    path: Any = None,
    *,
    columns: Any = None,
    names: Any = None,
    title: str = "Clusters",
    X: Any = None,
    coordinates: Any = None,
    sample_size: int = 20_000,
    random_state: Any = 0,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> Report:
    """Write one HTML file in which to explore the clusters, with no network and no server.

    It has a map, the clusters with their names and examples, a search, the most ambiguous rows and
    the outliers. Sizes, names and those lists come from all the rows. Of a lazy table, only the
    rows that the page shows come to this process. It needs plotly, the extra ``report``.

    Parameters
    ----------
    model : a fitted clusterer, a pipeline that ends in one, or a CredalPartition
        The page can switch between the levels that a ``GraphClustering`` suggests.
    table : dataframe, series or array
        A row for each object, in their order. It may have columns that were not clustered.
    path : str or path, optional
        A path or a URL that ends in ``.html``. The file appears only once it is whole.
    columns : list, optional
        The only columns whose values may appear, also in names and keywords. By default the index
        and all columns but vectors may, and a row lists 20, always with those of free text.
    names : Series, dict or list of str, optional
        Your names for some or all of the model's clusters. The rest are named by ``describe``.
    title : str
    X : optional
        What the model was fitted on, for the map. It is needed only if the model has no graph of
        neighbours and ``table`` lacks the fit's columns.
    coordinates : array or dataframe of shape (n, 2), optional
        A map of your own, in place of a ``NeighborMap``.
    sample_size : int
        The page holds so many random rows, and those that it lists as examples or extremes.
    random_state : int, RandomState, Generator or None
        For the sample and the map.
    overwrite : bool
        Replace a file at ``path``.
    storage_options : dict, optional
        For fsspec, such as an object store's keys.

    Examples
    --------
    >>> import pandas as pd
    >>> from evdist import FCM
    >>> pets = pd.DataFrame({"kg": [3, 5, 28, 32], "cm": [25, 23, 60, 57], "pet": list("ccdd")})
    >>> report(FCM(2, random_state=0).fit(pets[["kg", "cm"]]), pets, columns=["pet"])
    Report of 2 clusters, ... MB
    """
    require_plotly()
    require_count(sample_size, "sample_size")
    if not isinstance(title, str):
        raise TypeError(f"title must be text; got {title!r}.")
    place = None if path is None else locate_page(path, storage_options)
    if place is not None:
        require_free_page(place, overwrite)
    partition, seed = _partition_of(model), make_seed(random_state)
    if names is not None:
        partition.with_names(names)  # which refuses wrong ones before any work
    rows = rows_of(partition)
    table = on_cube(table, rows.cube)
    shown = ShownTable.of(table, columns, rows)
    if not (n_rows := shown.frames.n_rows):
        raise ValueError("table has no rows.")
    place_rows = choose_placement(model, table, X, coordinates, rows, random_state)

    numbered, estimator = shown.numbered(), estimator_of(model)
    own = Level.of(partition, numbered).renamed(names)
    counts = sorted({len(rows.frame), *suggested_counts(estimator)})
    levels = [
        own if count == len(rows.frame) else Level.of(estimator.cut(count).partition_, numbered)
        for count in counts
    ]
    sample = some_rows(n_rows, sample_size, seed)
    listed = [row for level in levels for row in level.listed_rows]
    positions = np.union1d(sample, np.array(listed, sample.dtype))
    titles, cells = shown.cells(positions, own.description.text_columns)
    x, y = scale_to_page(place_rows(positions))
    contents = {
        "n_rows": n_rows,
        "numbers": positions.tolist(),
        "columns": titles,
        "cells": cells,
        "x": x,
        "y": y,
        "levels": [level.contents(positions) for level in levels],
        "chosen": counts.index(len(rows.frame)),
        "notes": _note_limits(shown, len(sample), len(positions), x.count(None), counts[-1]),
    }
    page = render_page(title, contents)
    if place is not None:
        write_page(page, place, overwrite)
    return Report(page, own.description)


def _partition_of(model: Any) -> CredalPartition:
    if isinstance(model, CredalPartition):
        return model
    if not isinstance(estimator := estimator_of(model), Clusterer):
        raise TypeError(
            "model must be a clusterer of evdist, a pipeline from evdist.make_pipeline that ends "
            f"in one, or a CredalPartition; got {type(estimator).__name__}."
        )
    check_is_fitted(estimator)
    if not hasattr(estimator, "partition_"):
        raise ValueError(
            f"This {type(estimator).__name__} has no partition_, as after a load or a copy. Pass "
            "model.predict_mass(X) in its place."
        )
    return estimator.partition_


def _note_limits(
    shown: ShownTable, n_sampled: int, n_held: int, n_unplaced: int, n_clusters: int
) -> list[str]:
    """The sentences in which the page says what it holds, and what it leaves out."""
    n_rows = shown.frames.n_rows
    notes = [f"This page holds all {n_rows:,} rows."]
    if n_held < n_rows:
        notes = [
            f"This page holds {n_held:,} of the {n_rows:,} rows: a random sample of {n_sampled:,}, "
            "and the rows in its lists. The map and the search cover only those. Sizes, names and "
            "shares come from all the rows."
        ]
    if n_unplaced:
        notes.append(f"Rows with no place on the map: {n_unplaced:,}.")
    if (n_columns := shown.empty.shape[1]) > shown.n_listed:
        notes.append(f"A row lists {shown.n_listed} of its {n_columns:,} columns.")
    if n_clusters > MAX_DETAILED_CLUSTERS:
        notes.append(f"Only the {MAX_DETAILED_CLUSTERS:,} largest clusters have examples.")
    return notes
