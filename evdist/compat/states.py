"""The states of objects in earlier formats, as their classes declare them today."""

import math
from importlib import import_module
from typing import Any, cast

RECORD_NAMES = {
    "Family": "FocalSets",
    "EVCLUS.Panel": "EVCLUS.PartnerWeights",
    "neighbors.Space": "neighbors.Distance",
}
# Format 3 kept a record of how to refine an index's graph. Its cells give that recall without it.
DROPPED_RECORDS = {"neighbors.Calibration"}
# Format 1 held attributes by their own names. The others of them only lose their underscore.
_FIELDS = {"family": "focal", "_family": "focal", "_panel": "partner_weights", "_space": "distance"}
_FIELDS |= {"_alpha": "alpha_", "_n_neighbors": "fitted_n_neighbors"}
_UNDERSCORED = """among_themselves axes cells commonest cut decay decisions distances evidence floor
    forced gradient grid ids index labels mass n_fitted n_rows names numbers origin peaks points
    rows scale seed significance sizes starts table"""
_FIELDS |= {f"_{name}": name for name in _UNDERSCORED.split()}


def renamed(fields: dict[str, Any]) -> dict[str, Any]:
    return {_FIELDS.get(name, name): value for name, value in fields.items()}


def upgraded_state(cls: type, fields: dict[str, Any], declared: Any) -> tuple[Any, Any]:
    """Of an object of format 1, the state that its class now declares, and the other attributes."""
    kinds, now = {base.__name__ for base in cls.__mro__}, renamed(fields)
    if "NeighborIndex" in kinds:
        return {"cell_index": find("neighbors.cell_index", "CellIndex")(**now)}, {}
    if "NeighborGraph" in kinds:
        return {"index": now.pop("index"), "edges": find("neighbors.edges", "Edges")(**now)}, {}
    if "MergeTree" in kinds:
        return {"tree": find("density.tree", "PeakTree")(**now)}, {}
    if "Evaluator" in kinds:
        return _evaluator_state(fields), {}
    if cls.__name__ == "Model" and cls.__module__.endswith("cmeans.model"):
        return {name: value for name, value in now.items() if name in declared}, {}
    on_graph = "neighborhood" in declared
    declared = [*declared, "index", "n_fitted"] if on_graph else declared
    own = {name for name in fields if _FIELDS.get(name) in declared}
    own -= {"family"} if "BaseEstimator" in kinds else set()  # which is then a user's
    state = renamed({name: fields[name] for name in own})
    others = {name: value for name, value in fields.items() if name not in own}
    if "CMeans" in kinds and state:
        state |= {"fitted_metric": "euclidean", "kmeans": False, "fixed_parameters": {}}
        state |= {"counts": None, "reservoir": None, "focal_sets_": others.pop("focal_sets_")}
    if on_graph and state:
        state |= {"index": upgraded_stage(state["index"]), "places": None}
    return renewed_state(cls, state, others), others


def renewed_state(cls: type, state: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """A declared state of format 2 or 3, as format 4 has it."""
    state, kinds = dict(state), {base.__name__ for base in cls.__mro__}
    if "focal_sets_" in state and "CMeans" in kinds:
        matrix = state.pop("focal_sets_")
        state["focal"] = find("belief.focal_sets", "FocalSets").from_matrix(matrix)
    if "CellIndex" in kinds:
        state.pop("calibration", None)
    if "n_fitted" in state and "Estimator" in kinds:
        parts = (state.pop(name, None) for name in ("index", "n_fitted", "places"))
        neighborhood = find("neighbors.neighborhood", "Neighborhood")
        state["neighborhood"] = neighborhood(attributes["metric"], *parts)
    return state


def _evaluator_state(fields: dict[str, Any]) -> dict[str, Any]:
    """Until format 3, a pickled partition of ECM held all that its evaluator had prepared."""
    scaling, model = find("centers", "Scaling"), cast(Any, fields.get("_model"))
    if "_columns" in fields:  # for sparse rows, with the origin added to the prototypes
        origin = (fields["_columns"][:, 0] - model.centers[0]) * fields["_scale"]
        return {"model": model, "scaling": scaling(origin, fields["_scale"])}
    if "_prototypes" not in fields:
        return {"model": model, "scaling": fields["_scaling"]}
    (origin, inverse_scale, centers, *_), focal = fields["_prototypes"], fields["focal"]
    if model is None:  # format 2 has only the terms of the kernels, among them |A|^(α − 1)
        costs, largest = fields["_costs"], focal.sizes.argmax()
        size = focal.sizes[largest]
        alpha = 1 + math.log(costs.pull[largest], size) if size > 1 else 0.0
        model = find("cmeans.model", "Model")(
            centers, focal, alpha, 1 + 1 / costs.power, fields["_delta"]
        )
    return {"model": model, "scaling": scaling(origin[: centers.shape[1]], 1 / inverse_scale)}


def upgraded_stage(value: Any) -> Any:
    """The result of a stage of a fit, which a checkpoint of format 1 may hold."""
    if type(value).__name__ == "NeighborIndex":
        return find("neighbors.cell_index", "cell_index_of")(value)
    if type(value).__name__ == "NeighborGraph":
        return find("neighbors.graph", "edges_of")(value)
    return renamed(value) if isinstance(value, dict) else value


def find(module: str, name: str) -> Any:
    return getattr(import_module(f"evdist.{module}"), name)
