"""The modules and names that pickles of earlier releases ask for."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

from evdist.compat.states import find

# The modules in which pickles look for a name in vain, and where to look instead.
_MODULES = {
    "base.standardized": "preprocessing.standardized",
    "belief.family": "belief.focal_sets",
    "blocks.gather": "blocks.location",
    "blocks.intake": "intake.tables",
    "cmeans.kernels": "compat.pickles",
    "cmeans.model": "compat.pickles",
    "cmeans.sparse": "cmeans.evaluation",
    "density.grid": "blocks.grid",
    "communities.estimator": "communities.graph_clustering",
    "eknn.clusterer": "communities.eknnclus",
    "eknn.decay": "communities.decay",
    "eknn.sweeps": "communities.decay",
    "enn.fingerprint": "base.fingerprint",
    "graph.communities": "communities",
    **{
        f"graph.communities.{name}": f"communities.{name}"
        for name in ("evidence", "hierarchy", "resolution", "sparseness", "walks")
    },
    "evclus.objects": "pairwise.objects",
    "evclus.pool": "evclus.pool",
    "neighbors.calibration": "compat.pickles",
    "neighbors.space": "neighbors.distance",
    "preprocessing.pipeline": "preprocessing.saved",
    "standardized": "preprocessing.standardized",
    "upgrades": "compat.pickles",
}
_CLASSES = {"Family": "FocalSets", "Panel": "PartnerWeights", "Space": "Distance"}
_CLASSES |= {"Layout": "Operands", "Calibration": "Operands", "_Step": "SavedStep"}


class Operands(tuple[Any, ...]):
    """The fields of a named tuple that is gone, such as the arguments of ``block_masses``.

    It keeps the name of the first such tuple, which the pickles of format 1 hold.
    """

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
    block = find("compiled.jit", "frozen")(block, float)
    found = kernels.masses(block, prototypes, costs, -1, 0.0, True)
    return find("belief.rows", "MassBlock")(found[0])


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
