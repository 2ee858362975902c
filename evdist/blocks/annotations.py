"""What ``dask.annotate`` says of the input's tasks, such as the workers that can load it.

Dask keeps annotations on layers, which its optimiser drops, as does a plain graph. So each task
carries its own, and ``annotator.py`` applies them when the task reaches the scheduler.
"""

from dataclasses import dataclass
from typing import Any

from dask.blockwise import optimize_blockwise
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from evdist.blocks.scheduling import Unfused, active_client
from evdist.upstream import as_tasks

# The annotations that decide where a task runs, or whether it fails.
KEPT = ("resources", "workers", "allow_other_workers", "retries")


@dataclass(frozen=True, eq=False)
class Annotated:
    """The function of such a task. It passes on the result of the task inside."""

    dask_annotations: dict[str, Any]

    def __call__(self, result: Any) -> Any:
        return result


def is_annotated(graph: HighLevelGraph) -> bool:
    """A persisted array's futures do not count, as they have nothing left to run."""
    return any(
        _annotations_of(layer) and not all(isinstance(own, TaskRef) for own in layer.values())
        for layer in graph.layers.values()
    )


def keeping_annotations(graph: HighLevelGraph, keys: list[Any]) -> dict[Any, Any]:
    """The plain graph for these keys."""
    if client := active_client():
        from evdist.blocks.annotator import Annotator  # imports distributed, which is slow

        Annotator.install(client)
    graph = optimize_blockwise(graph, list(flatten(keys)))  # which joins the annotations too
    plain = dict(graph)
    tasks = as_tasks(plain)
    for layer in graph.layers.values():
        for key in layer if (given := _annotations_of(layer)) else ():
            # A shuffle's barrier, which blocks fusion, must stay as it is.
            if isinstance(task := tasks.get(key), Task) and not task.block_fusion:
                own = {name: how(key) if callable(how) else how for name, how in given.items()}
                plain[key] = Unfused(key, Annotated(own), task)
    return plain


def _annotations_of(layer: Any) -> dict[str, Any]:
    return {name: value for name, value in (layer.annotations or {}).items() if name in KEPT}
