"""What a map takes from a model that was fitted on the neighbour graph."""

from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from evdist.base import Estimator
from evdist.base.gaps import Gaps
from evdist.belief import rows_of
from evdist.blocks import Blocks
from evdist.neighbors.edges import Edges
from evdist.neighbors.neighborhood import Neighborhood
from evdist.records import declared

# The attributes by which an estimator reads new objects as it read those of its fit: all that every
# estimator stores, but for the record of its iterations.
READING = set(declared(Estimator).values()) - {"n_iter_", "convergence_"}


class FittedGraph(NamedTuple):
    """The nodes of a model's graph, and how its rows relate to them.

    Attributes
    ----------
    lists
        The lengths and the ids of the nodes' neighbours, if the model has kept them.
    placed
        The rows' neighbours among the nodes, if the model placed them like new objects.
    row_lengths
        The rows in each block of the model's results, if it still has those.
    reading
        The model's values of the attributes in ``READING``.
    """

    neighborhood: Neighborhood
    lists: tuple[Blocks, Blocks] | None
    placed: Edges | None
    gaps: Gaps | None
    row_lengths: tuple[int, ...] | None
    reading: dict[str, Any]


def fitted_graph_of(model: Any) -> FittedGraph:
    if isinstance(model, Pipeline):
        raise TypeError(
            "NeighborMap takes a pipeline's last step, pipeline[-1], if that has a graph of "
            "neighbours. Otherwise give it the objects, pipeline[:-1].transform(X)."
        )
    check_is_fitted(model)
    # What a model stores is read by its lasting names, which no renaming changes.
    name, own = type(model).__name__, vars(model)
    state = {key: own[attr] for key, attr in declared(type(model)).items() if attr in own}
    if not isinstance(neighborhood := state.get("neighborhood"), Neighborhood):
        raise TypeError(
            f"{name} has no graph of neighbours, as a GraphClustering has. Give NeighborMap the "
            "objects instead."
        )
    objects, placed, gaps = state.get("objects", ()), own.get("_placed"), own.get("_gaps")
    lists = (objects.distances, objects.ids) if hasattr(objects, "ids") else None
    lost_rows = (state.get("places_rows") and not placed) or (state.get("had_holes") and not gaps)
    if lost_rows or not (lists or neighborhood.index):
        raise ValueError(
            f"This {name} has not kept the neighbours of all its rows. Give NeighborMap the "
            "objects instead."
        )
    masses = own.get("partition_", own.get("masses_"))
    row_lengths = None if masses is None else rows_of(masses).index.blocks.lengths
    reading = {key: own[key] for key in READING if key in own}
    return FittedGraph(neighborhood, lists, placed, gaps, row_lengths, reading)
