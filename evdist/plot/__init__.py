"""Plots on matplotlib. Each draws on ``ax``, or on a new figure, and returns the axes."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evdist.plot.evidence import ambiguity, masses
    from evdist.plot.fits import (
        bandwidth_search,
        belief_peaks,
        convergence,
        levels,
        nonspecificity,
        shepard,
    )
    from evdist.plot.maps import map
    from evdist.plot.objects import approximations, partition
    from evdist.plot.peaks import density, merge_tree
    from evdist.plot.promises import reliability
    from evdist.plot.regions import decision_regions, mass_regions

__all__ = [
    "ambiguity",
    "approximations",
    "bandwidth_search",
    "belief_peaks",
    "convergence",
    "decision_regions",
    "density",
    "levels",
    "map",
    "mass_regions",
    "masses",
    "merge_tree",
    "nonspecificity",
    "partition",
    "reliability",
    "shepard",
]

# Names are imported on first use: workers load the modules that draw nothing without matplotlib.
_NAMES = {
    "evidence": ["ambiguity", "masses"],
    "maps": ["map"],
    "objects": ["approximations", "partition"],
    "fits": [
        "bandwidth_search",
        "belief_peaks",
        "convergence",
        "levels",
        "nonspecificity",
        "shepard",
    ],
    "regions": ["decision_regions", "mass_regions"],
    "peaks": ["density", "merge_tree"],
    "promises": ["reliability"],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evdist.plot' has no attribute {name!r}")
    if find_spec("matplotlib") is None:
        raise ImportError(
            "evdist.plot needs matplotlib, which is evdist's extra 'plot': pip install matplotlib"
        )
    return getattr(import_module(f"evdist.plot.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
