"""The sample that a fit on the neighbour graph takes in place of very many objects."""

from functools import partial
from numbers import Integral

from evdist.advice import term
from evdist.blocks import uniforms
from evdist.blocks.repeats import Selection
from evdist.compiled.jit import Array
from evdist.intake import Table
from evdist.neighbors.edges import Edges
from evdist.upstream import Interval

# What the parameter sample_size may be, besides "auto". A smaller sample would hold only a few
# lists of neighbours, and a smaller number is more likely a share or a slip.
LEAST_SAMPLE = 100
SAMPLE_SIZE = Interval(Integral, LEAST_SAMPLE, None, closed="left"), None
# Up to this many objects, whose graph takes minutes, the default fit takes them all. Beyond, it
# takes a sample whose graph fits in one task, and whose rows hold at most 512 MiB of float32.
MOST_OBJECTS, SAMPLE_ROWS, SAMPLE_VALUES = 2**21, 2**19, 2**27


def rows_to_sample(
    objects: Table | Edges, size: int | str | None, metric: str, most_values: int = SAMPLE_VALUES
) -> int | None:
    """How many rows to draw for the parameter ``sample_size``, here ``size``; or None for all.

    "auto" samples only very many dense rows, and then at most ``most_values`` numbers.
    """
    n_rows, dense = objects.values.n_rows, type(objects) is Table and metric != "precomputed"
    if isinstance(size, str):
        many = dense and n_rows > MOST_OBJECTS
        size = min(SAMPLE_ROWS, most_values // objects.n_columns) if many else None
    if size is None or size >= n_rows:
        return None
    if not dense:
        raise ValueError(f"{term('sample_size')} needs dense rows. Without them, give None.")
    return int(size)


def draw_rows(table: Table, size: int, seed: int) -> Table:
    """The rows that ``draw_sample`` would take, but kept on the cluster if the table is there."""
    share, values = size / table.values.n_rows, table.finite()
    kept = Selection.where(values.positions().map(partial(_is_drawn, share, seed)))
    return table.of_other_rows(kept.of(values).persist())


def _is_drawn(share: float, seed: int, rows: range) -> Array:
    """A mask that takes each of these rows with the chance ``share``, whatever the blocks."""
    return uniforms(seed, rows.start, len(rows)) < share
