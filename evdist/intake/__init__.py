"""Users' data as blocks: one adapter for each container, and the checks that all share."""

from evdist.intake.columns import ROWS, Fences, warn_if_dominated
from evdist.intake.names import Names, brief, by_name, is_numbered, require_columns
from evdist.intake.source import read_rows
from evdist.intake.tables import (
    Table,
    Weights,
    read_column,
    read_labels,
    read_table,
    read_weights,
    vectors_as_table,
)
