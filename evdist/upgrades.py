"""What earlier releases stored or pickled, in today's terms. No other module knows former names.

``import evdist`` imports this, so it imports the rest only when an old object needs it.
"""

import math
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any, cast

FORMAT = 4
RECORD_NAMES = {
    "Family": "FocalSets",
    "EVCLUS.Panel": "EVCLUS.PartnerWeights",
    "neighbors.Space": "neighbors.Distance",
}
# What was done by default, for parameters that are newer or have another default now.
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "ECM": {"metric": "euclidean", "alpha": 1, "outlier_share": 0.01, "tol": 1e-4},
    "FCM": {"metric": "euclidean"},
    "EVCLUS": {"focal_sets": "simple"},
    "EKNNClus": {"sample_size": 5000},
}
# The releases whose checkpoints were made with those defaults. 0.1 did not record its version.
_FORMER_UNTIL = {"ECM": (None,), "FCM": (None,)} | dict.fromkeys(
    ("EVCLUS", "EKNNClus"), (None, "0.2.0")
)
# Format 1 held attributes by their own names. The others of them only lose their underscore.
_FIELDS = {"family": "focal", "_family": "focal", "_panel": "partner_weights", "_space": "distance"}
_FIELDS |= {"_alpha": "alpha_", "_n_neighbors": "fitted_n_neighbors"}
_UNDERSCORED = """among_themselves axes cells commonest cut decay decisions distances evidence floor
    forced gradient grid ids index labels mass n_fitted n_rows names numbers origin peaks points
    rows scale seed significance sizes starts table"""
_FIELDS |= {f"_{name}": name for name in _UNDERSCORED.split()}
# The modules in which pickles look for a name in vain, and where to look instead.
_MODULES = {
    "belief.family": "belief.focal_sets",
    "blocks.gather": "blocks.location",
    "blocks.intake": "intake.tables",
    "cmeans.kernels": "upgrades",
    "cmeans.model": "upgrades",
    "cmeans.sparse": "cmeans.evaluation",
    "density.grid": "blocks.grid",
    "communities.estimator": "communities.graph_clustering",
    "eknn.clusterer": "communities.eknnclus",
    "eknn.decay": "communities.decay",
    "eknn.sweeps": "communities.decay",
    "graph.communities": "communities",
    **{
        f"graph.communities.{name}": f"communities.{name}"
        for name in ("evidence", "hierarchy", "resolution", "sparseness", "walks")
    },
    "evclus.objects": "pairwise.objects",
    "evclus.pool": "evclus.pool",
    "neighbors.space": "neighbors.distance",
    "preprocessing.pipeline": "preprocessing.saved",
    "standardized": "base.standardized",
}
_CLASSES = {"Family": "FocalSets", "Panel": "PartnerWeights", "Space": "Distance"}
_CLASSES |= {"Layout": "Operands", "_Step": "SavedStep"}


def former_defaults(estimator: str, version: str | None) -> dict[str, Any]:
    """The defaults of this release that have changed since."""
    return FORMER_DEFAULTS[estimator] if version in _FORMER_UNTIL.get(estimator, ()) else {}


def renamed(fields: dict[str, Any]) -> dict[str, Any]:
    return {_FIELDS.get(name, name): value for name, value in fields.items()}


def upgraded_state(cls: type, fields: dict[str, Any], declared: Any) -> tuple[Any, Any]:
    """Of an object of format 1, the state that its class now declares, and the other attributes."""
    kinds, now = {base.__name__ for base in cls.__mro__}, renamed(fields)
    if "NeighborIndex" in kinds:
        return {"cell_index": _find("neighbors.cell_index", "CellIndex")(**now)}, {}
    if "NeighborGraph" in kinds:
        return {"index": now.pop("index"), "edges": _find("neighbors.edges", "Edges")(**now)}, {}
    if "MergeTree" in kinds:
        return {"tree": _find("density.tree", "PeakTree")(**now)}, {}
    if "Evaluator" in kinds:
        return _evaluator_state(fields), {}
    if cls.__name__ == "Model" and cls.__module__.endswith("cmeans.model"):
        return {name: value for name, value in now.items() if name in declared}, {}
    on_graph = "neighborhood" in declared
    declared = [*declared, "index", "n_fitted"] if on_graph else declared
    own = {name for name in fields if _FIELDS.get(name) in declared}
    own -= {"family"} if "BaseEstimator" in kinds else set()  # which is then a user's
    state = renamed({name: fields[name] for name in own})
    if "CMeans" in kinds and state:
        state |= {"fitted_metric": "euclidean", "kmeans": False, "fixed_parameters": {}}
        state |= {"counts": None, "reservoir": None}
    if on_graph and state:
        state |= {"index": upgraded_stage(state["index"]), "places": None}
    others = {name: value for name, value in fields.items() if name not in own}
    if "CMeans" in kinds and state:
        state |= {"focal_sets_": others.pop("focal_sets_")}
    return renewed_state(cls, state, others), others


def renewed_state(cls: type, state: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """A declared state of format 2 or 3, as format 4 has it."""
    state, kinds = dict(state), {base.__name__ for base in cls.__mro__}
    if "focal_sets_" in state and "CMeans" in kinds:
        matrix = state.pop("focal_sets_")
        state["focal"] = _find("belief.focal_sets", "FocalSets").from_matrix(matrix)
    if "n_fitted" in state and "Estimator" in kinds:
        parts = (state.pop(name, None) for name in ("index", "n_fitted", "places"))
        neighborhood = _find("neighbors.neighborhood", "Neighborhood")
        state["neighborhood"] = neighborhood(attributes["metric"], *parts)
    return state


def _evaluator_state(fields: dict[str, Any]) -> dict[str, Any]:
    """Until format 3, a pickled partition of ECM held all that its evaluator had prepared."""
    scaling, model = _find("centers", "Scaling"), cast(Any, fields.get("_model"))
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
        model = _find("cmeans.model", "Model")(
            centers, focal, alpha, 1 + 1 / costs.power, fields["_delta"]
        )
    return {"model": model, "scaling": scaling(origin[: centers.shape[1]], 1 / inverse_scale)}


def upgraded_stage(value: Any) -> Any:
    """The result of a stage of a fit, which a checkpoint of format 1 may hold."""
    if type(value).__name__ == "NeighborIndex":
        return _find("neighbors.cell_index", "cell_index_of")(value)
    if type(value).__name__ == "NeighborGraph":
        return _find("neighbors.graph", "edges_of")(value)
    return renamed(value) if isinstance(value, dict) else value


class Operands(tuple[Any, ...]):
    """The arguments of ``block_masses``."""

    def __new__(cls, *fields: Any) -> "Operands":
        return super().__new__(cls, fields)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)


def block_masses(operands: Operands, block: Any) -> Any:
    """What a pickled partition of ECM or FCM calls for its masses."""
    kernels = import_module("evdist.cmeans.kernels")
    origin, inverse_scale, centers, _, offsets, *rest, tiny = operands
    prototypes = kernels.Prototypes(origin, inverse_scale, centers, centers[:0], tiny**-0.5)
    costs = kernels.Costs(len(centers), kernels.SetOffsets(*offsets), *rest, tiny)
    block = _find("compiled.jit", "frozen")(block, float)
    found = kernels.masses(block, prototypes, costs, -1, 0.0, True)
    return _find("belief.rows", "MassBlock")(found[0])


def _find(module: str, name: str) -> Any:
    return getattr(import_module(f"evdist.{module}"), name)


class _FormerModules:
    """Lets pickle import the modules that are gone, and find the names that have left others."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("evdist.") or name.removeprefix("evdist.") not in _MODULES:
            return None
        gone: Any = SimpleNamespace(exec_module=lambda _: None)
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, gone, is_package=True)
        vars(spec.loader)["create_module"] = self._create_module
        return spec

    def _create_module(self, spec: ModuleSpec) -> ModuleType:
        def moved(name: str) -> Any:
            home = None if name.startswith("__") else _MODULES.get(spec.name[len("evdist.") :])
            names = vars(import_module(f"evdist.{home}")) if home else {}
            if (found := names.get(_CLASSES.get(name, name))) is None:
                raise AttributeError(f"module {spec.name!r} has no attribute {name!r}")
            return found

        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = moved
        return module


sys.meta_path.insert(0, _FormerModules())
