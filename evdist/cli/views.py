"""What ``evdist cluster`` gives for people to look at: a description, a map and a report."""

from argparse import Namespace
from typing import Any

import numpy as np

import evdist
from evdist.blocks import Blocks
from evdist.cli.columns import as_spelled, listed
from evdist.cli.inputs import Input
from evdist.cli.job import Job
from evdist.cli.results import UNNAMED_INDEXES
from evdist.intake import read_table
from evdist.intake.vectors import is_vector_type
from evdist.preprocessing.wrappers import estimator_of
from evdist.reporting import report
from evdist.reporting.coordinates import has_graph, map_like


def shown_columns(options: Namespace, source: Input, model: Any) -> list[str]:
    """The columns to describe: those of ``--show``, or else the used ones.

    Names and a report also get the kept ones, since the text of an embedding is only kept.
    """
    choice = source.choice
    kept = [field.name for field in source.schema if not is_vector_type(field.type)]
    kept = kept if options.names or options.report else []
    used = [] if getattr(model, "metric", None) == "precomputed" else choice.used
    readable = list(dict.fromkeys(name for name in [*kept, *used] if name not in choice.widths))
    if not options.show:
        return [name for name in readable if name not in UNNAMED_INDEXES]
    shown = list(dict.fromkeys(as_spelled(options.show, readable)))
    if others := [name for name in shown if name not in readable]:
        raise ValueError(
            f"--show names {listed(others)}, but can show only used or kept columns that hold no "
            f"vectors: {listed(readable) or 'there are none'}. Add others with --keep."
        )
    return shown


def map_rows(job: Job, model: Any, X: Any, source: Input) -> Blocks:
    """Two coordinates for each row, in blocks like INPUT's. ``X`` is what the model took."""
    layout = map_like(model, _seed_of(model), job.verbose)
    places = read_table(layout.fit_transform(model if has_graph(model) else X)).values
    return job.held(places.align(source.values.lengths), 4)


def describe_clusters(
    job: Job, saved: Any, source: Input, shown: list[str], places: Blocks | None
) -> Any:
    """The ``Description`` to print, if there is one. With ``--report``, also draft the report."""
    options, model = job.options, estimator_of(saved)
    if not (shown or options.names or options.report):
        return None
    table = source.select_columns(shown)
    with job.progress("Reporting" if options.report else "Describing"):
        if not options.report:
            return evdist.describe(model.partition_, table)
        return report(
            saved,
            table,
            str(job.report_draft),
            columns=list(table.columns) if options.show else None,
            X=None if places or has_graph(model) else source.as_given(),
            coordinates=places and places.result(np.float32, (2,)),
            random_state=_seed_of(model),
        ).description


def _seed_of(model: Any) -> int:
    return getattr(model, "random_state", 0)
