"""What a command prints when it has finished."""

from typing import Any

import pandas as pd

from evdist.base import Classifier
from evdist.base.estimator import suggested_counts
from evdist.belief.reports import STATUS, suggestion
from evdist.cli.columns import listed
from evdist.cli.inputs import Input
from evdist.cli.results import DECISIONS, NO_LABEL
from evdist.density import DensityClustering
from evdist.preprocessing.encoder import TableEncoder
from evdist.preprocessing.pipeline import Pipeline
from evdist.preprocessing.standardized import Scaling
from evdist.preprocessing.wrappers import estimator_of

MOST_LABELS, MOST_COORDINATES = 30, 8


def first_step(saved: Any) -> Any:
    return saved[0] if isinstance(saved, Pipeline) else saved


def encoder_of(saved: Any) -> TableEncoder | None:
    return first if isinstance(first := first_step(saved), TableEncoder) else None


def training_summary(
    saved: Any, source: Input, target: str, n_unknown: int, calibrated: Any = None
) -> str:
    model = estimator_of(saved)
    unknown = f", of which {n_unknown:,} have no label" * bool(n_unknown)
    title = f"{type(model).__name__}, {len(model.classes_)} classes, {source.values.n_rows:,} rows"
    classes = f"Classes: {listed(list(map(str, model.classes_)))}"
    lines = [title + unknown, classes, *columns_summary(saved, source, "Not used", target)]
    if calibrated:
        count, share = calibrated.class_counts_.sum(), calibrated.accepted_share_
        lines.append(f"Held back {count:,} rows, of which {share:.1%} are accepted.")
        lines.append(_promise(calibrated))
    return "\n".join(lines)


def _promise(calibrated: Any) -> str:
    return (
        f"With a confidence of {100 * calibrated.confidence:g}%, at most "
        f"{100 * calibrated.error:g}% of the accepted rows are wrong, among rows like the checked."
    )


def summary(
    saved: Any, source: Input, counts: pd.Series, *, fitted: bool, calibrated: Any = None
) -> str:
    """``counts`` has the number of rows of each label and status.

    Prototypes are shown only beside the rows that they were ``fitted`` on, whose means they are.
    """
    model = estimator_of(saved)
    classifier = isinstance(model, Classifier)
    accepts = calibrated and calibrated.promise == "accepted"
    statuses = DECISIONS if classifier and not calibrated else list(STATUS.categories)
    statuses = DECISIONS[:2] if accepts else statuses
    table = counts.unstack(fill_value=0).reindex(columns=statuses, fill_value=0)
    table.insert(0, "rows", table.sum(axis=1))
    total, choice = table["rows"].sum(), source.choice
    shares = ", ".join(f"{table[status].sum() / total:.1%} {status}" for status in statuses)
    if calibrated:
        found = f"calibrated at error {calibrated.error:g}, {len(calibrated.classes_)} classes"
    else:
        found = f"{len(model.classes_)} classes" if classifier else _clusters(model)
    title = f"{type(model).__name__}, {found}, {total:,} rows: {shares}"
    lines = [title, *columns_summary(saved, source, "Kept, not used")]
    shown = table.nlargest(MOST_LABELS, "rows").map("{:,}".format)
    shown = shown.reindex(sorted(shown.index, key=lambda label: (label == NO_LABEL, label)))
    stability = pd.Series(getattr(model, "stability_", []), dtype=float).dropna()
    if len(stability) and not calibrated:
        shown["stability"] = stability.map("{:.2f}".format).reindex(shown.index, fill_value="")
    plain = fitted and not encoder_of(saved) and len(choice.expanded) <= MOST_COORDINATES
    means = getattr(model, "cluster_centers_", getattr(model, "means_", None))
    if plain and means is not None and getattr(model, "metric", None) != "precomputed":
        means = means if saved is model else saved[0].inverse_transform(means)
        centers = pd.DataFrame(means, columns=choice.expanded).reindex(shown.index)
        shown = pd.concat([shown, centers.map("{:.5g}".format, "ignore").fillna("")], axis=1)
    lines += ["", shown.rename_axis(columns="label").to_string()]
    if len(table) > len(shown):
        lines.append(f"and {len(table) - len(shown):,} smaller ones")
    if fitted:
        lines += suggestion(suggested_counts(model))
    if fitted and len(broken := getattr(model, "violated_", [])):
        lines.append(f"Hints that do not hold: {len(broken):,}, such as rows {broken[0].tolist()}.")
    if accepts:
        lines.append(_promise(calibrated))
    elif calibrated:
        lines.append("A sure row has one class in its set, an ambiguous one more, an outlier none.")
    elif isinstance(model, DensityClustering):
        lines.append("Outliers are on a cluster's fringe, or in the background, whose label is -1.")
    return "\n".join(lines)


def changes_summary(changes: pd.DataFrame) -> str:
    """The clusters that an update has added, and the old ones that differ most from before."""
    counts = changes["change"].value_counts()
    title = ", ".join(f"{counts.get(own, 0):,} {own}" for own in ("new", "grew", "shrank"))
    changed = changes[changes["change"] != "same"]
    gaps = (changed["size"] - changed["expected"]).abs()
    shown = changed.loc[gaps.nlargest(MOST_LABELS).index].sort_index()
    table = f"\n{shown.rename_axis(index=None, columns='label').to_string()}" * bool(len(shown))
    return f"Clusters: {title}.{table}"


def columns_summary(saved: Any, source: Input, kept: str, *target: str) -> list[str]:
    choice = source.choice
    how, used = ", standardized" * isinstance(first_step(saved), Scaling), choice.used
    if (encoder := encoder_of(saved)) and len(encoder.report_) == len(used):
        counts = zip(used, encoder.report_["outputs"], strict=True)
        how, used = ", encoded", [name for name, count in counts if count]
    only_kept = [name for name in choice.kept if name not in (*choice.used, *target)]
    return [
        f"Columns{how}: {listed(used)}",
        *[f"{kept}: {listed(only_kept)}"] * bool(only_kept),
        *[f"Left out: {listed(choice.left_out)}"] * bool(choice.left_out),
        *source.notes,
    ]


def _clusters(model: Any) -> str:
    count = model.n_clusters_ if hasattr(model, "n_clusters_") else model.n_clusters
    return f"{count:,} cluster{'s' * (count != 1)}"
