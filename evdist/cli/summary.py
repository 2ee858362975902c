"""What a command prints when it has finished."""

from typing import Any

import pandas as pd

from evdist.base import Classifier
from evdist.belief.reports import STATUS
from evdist.cli.columns import listed
from evdist.cli.inputs import Input
from evdist.cli.results import DECISIONS
from evdist.density import DensityClustering

MOST_LABELS, MOST_COORDINATES = 30, 8


def summary(model: Any, scaling: Any, source: Input, counts: pd.Series, *, fitted: bool) -> str:
    """``counts`` has the number of rows of each label and status.

    Prototypes are shown only beside the rows that they were ``fitted`` on, whose means they are.
    """
    classifier = isinstance(model, Classifier)
    statuses = DECISIONS if classifier else list(STATUS.categories)
    table = counts.unstack(fill_value=0).reindex(columns=statuses, fill_value=0)
    table.insert(0, "rows", table.sum(axis=1))
    total, choice = table["rows"].sum(), source.choice
    shares = ", ".join(f"{table[status].sum() / total:.1%} {status}" for status in statuses)
    found = f"{len(model.classes_)} classes" if classifier else _clusters(model)
    only_kept = [name for name in choice.kept if name not in choice.used]
    lines = [
        f"{type(model).__name__}, {found}, {total:,} rows: {shares}",
        f"Columns{', standardized' if scaling else ''}: {listed(choice.used)}",
        *[f"Kept, not used: {listed(only_kept)}"] * bool(only_kept),
        *[f"Left out: {listed(choice.left_out)}"] * bool(choice.left_out),
        *source.notes,
    ]
    shown = table.nlargest(MOST_LABELS, "rows").sort_index().map("{:,}".format)
    if fitted and hasattr(model, "cluster_centers_") and len(choice.used) <= MOST_COORDINATES:
        mean, scale = scaling or (0, 1)
        centers = pd.DataFrame(mean + scale * model.cluster_centers_, columns=choice.used)
        shown = pd.concat([shown, centers.loc[shown.index].map("{:.5g}".format)], axis=1)
    lines += ["", shown.rename_axis(columns="label").to_string()]
    if len(table) > len(shown):
        lines.append(f"and {len(table) - len(shown):,} smaller ones")
    if isinstance(model, DensityClustering):
        lines.append("Outliers are on a cluster's fringe, or in the background, whose label is -1.")
    return "\n".join(lines)


def _clusters(model: Any) -> str:
    count = model.n_clusters_ if hasattr(model, "n_clusters_") else model.n_clusters
    return f"{count:,} cluster{'s' * (count != 1)}"
