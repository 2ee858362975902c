"""What a map takes from a model that was fitted on the neighbour graph."""

from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from evdist.base.gaps import Gaps
from evdist.belief import rows_of
from evdist.blocks import Blocks
from evdist.neighbors.edges import Edges
from evdist.neighbors.neighborhood import Neighborhood

# The attributes by which an estimator reads new objects as it read those of its fit.
READING = (
    *("n_features_in_", "feature_names_in_", "_numbered"),
    *("_completion", "_screen", "_directions"),
)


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
    name, state = type(model).__name__, vars(model)
    if isinstance(model, Pipeline):
        raise TypeError(
            "NeighborMap takes a pipeline's last step, pipeline[-1], if that has a graph of "
            "neighbours. Otherwise give it the objects, pipeline[:-1].transform(X)."
        )
    check_is_fitted(model)
    if not isinstance(neighborhood := state.get("_neighborhood"), Neighborhood):
        raise TypeError(
            f"{name} has no graph of neighbours, as a GraphClustering has. Give NeighborMap the "
            "objects instead."
        )
    objects, placed, gaps = state.get("_objects"), state.get("_placed"), state.get("_gaps")
    lists = (objects.distances, objects.ids) if hasattr(objects, "ids") else None
    lost_rows = (state.get("_places_rows") and not placed) or (state.get("_had_holes") and not gaps)
    if lost_rows or not (lists or neighborhood.index):
        raise ValueError(
            f"This {name} has not kept the neighbours of all its rows. Give NeighborMap the "
            "objects instead."
        )
    masses = state.get("partition_", state.get("masses_"))
    row_lengths = None if masses is None else rows_of(masses).index.blocks.lengths
    reading = {key: state[key] for key in READING if key in state}
    return FittedGraph(neighborhood, lists, placed, gaps, row_lengths, reading)
