"""The plugin with which the scheduler applies the annotations that ``annotations.py`` kept."""

from typing import Any

from distributed import Scheduler

from evdist.blocks.plugins import ClientsPlugin
from evdist.upstream import annotate_on_scheduler


class Annotator(ClientsPlugin):
    name = "evdist-annotator"

    def update_graph(self, scheduler: Scheduler, *, tasks: Any, **_: Any) -> None:
        for key in tasks:
            function = getattr(scheduler.tasks[key].run_spec, "func", None)
            if annotations := getattr(function, "dask_annotations", None):
                annotate_on_scheduler(scheduler, key, annotations)
