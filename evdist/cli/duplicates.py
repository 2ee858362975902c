"""``evdist dedupe``."""

from argparse import Namespace

import numpy as np
import pandas as pd

from evdist.cli.job import Job
from evdist.cli.reading import read_to_fit
from evdist.cli.summary import columns_summary
from evdist.curation import near_duplicates
from evdist.curation.marking import as_columns
from evdist.intake import read_labels


def dedupe(options: Namespace) -> str:
    job = Job(options)
    settings = {name: getattr(options, name) for name in ("within", "metric", "recall")}
    near_duplicates(np.ones((1, 1)), **settings)  # which checks those before INPUT is read
    with job.running():
        source = read_to_fit(job, options.metric)
        with job.progress("Comparing") as progress:
            progress.show("reading")
            source = job.held_input(source)
            progress.show("searching")
            kept = read_labels(near_duplicates(source.table, **settings), "kept")[0]
        rows = kept.align(source.values.lengths).map(_frame, source.values.positions())
        count, n_rows = rows.reduce(lambda frame: frame["duplicate"].sum()), source.values.n_rows
        job.write(rows, source, without="duplicate" if options.drop else None)
        job.publish()
    title = (
        f"{n_rows:,} rows: {count:,} ({count / n_rows:.1%}) are within {options.within:g} of an "
        f"earlier one, and {n_rows - count:,} are kept"
    )
    return "\n".join([title, *columns_summary(None, source, "Not compared"), "", job.epilogue()])


def _frame(kept: np.ndarray, rows: pd.RangeIndex) -> pd.DataFrame:
    return as_columns(kept, rows).set_axis(rows)
