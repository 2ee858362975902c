"""The plugin with which the scheduler keeps the second copies that ``copies.py`` asks for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Generator, Hashable
from time import time
from typing import Any

from distributed import Scheduler
from distributed.active_memory_manager import ReduceReplicas
from tornado.ioloop import PeriodicCallback

from evdist.blocks.copies import is_kept_twice
from evdist.blocks.plugins import ClientsPlugin

NAME = "evdist-copier"
INTERVAL_MS = 100


class Copier(ClientsPlugin):
    """Has each such block copied as soon as it is made, and again if a copy is lost.

    Until new blocks have their copies, it holds on to the blocks that they were made from, like a
    client. So whenever one worker is lost, at most its share of one step is lost with it.
    """

    name = NAME

    def start(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.restart(scheduler)
        _swap_policy(scheduler, ReduceReplicas, _ReduceOtherReplicas)
        # No hook tells of a copy's arrival.
        scheduler.periodic_callbacks[NAME] = PeriodicCallback(self._review, INTERVAL_MS)
        scheduler.periodic_callbacks[NAME].start()

    def stop(self, scheduler: Scheduler) -> None:
        scheduler.periodic_callbacks.pop(NAME).stop()
        _swap_policy(scheduler, _ReduceOtherReplicas, ReduceReplicas)
        if NAME in scheduler.clients:
            scheduler.remove_client(NAME)

    def restart(self, scheduler: Scheduler) -> None:
        # Blocks with one copy, and the worker that was asked to fetch the other.
        self.single: dict[Hashable, Any] = {}
        # Steps: their blocks that have no second copy yet, and the blocks that they are made from.
        self.steps: list[tuple[list[Hashable], list[Hashable]]] = []
        self.held: Counter[Hashable] = Counter()

    def update_graph(self, scheduler: Scheduler, *, keys: Any, tasks: Any, **_: Any) -> None:
        if made := [key for key in keys if is_kept_twice(key)]:
            sources = [key for key in tasks if key not in keys and is_kept_twice(key)]
            scheduler.client_desires_keys([key for key in sources if key not in self.held], NAME)
            self.held.update(sources)
            self.steps.append((made, sources))

    def transition(self, key: Hashable, start: str, finish: str, *_: Any, **__: Any) -> None:
        if finish == "memory" and is_kept_twice(key):
            self.single[key] = None
            self._copy([key])
        elif start == "memory":
            self.single.pop(key, None)

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        kept = (key for key, task in scheduler.tasks.items() if is_kept_twice(key) and task.who_has)
        self.single = dict.fromkeys(kept)
        self._review()

    def _review(self) -> None:
        self._copy(self.single)
        unneeded = []
        for made, sources in self.steps:
            while made and self._is_settled(made[-1]):
                made.pop()
            if not made:
                self.held -= Counter(sources)  # which forgets the blocks that no step needs
                unneeded += [key for key in sources if key not in self.held]
        self.steps = [step for step in self.steps if step[0]]
        if unneeded:
            self.scheduler.client_releases_keys(unneeded, NAME)

    def _copy(self, keys: Collection[Hashable]) -> None:
        if len(self.scheduler.running) < 2 or not keys:
            return
        # Halfway round the sorted addresses lies another host, unless one has most of the workers.
        ring = sorted(self.scheduler.running, key=lambda worker: worker.address)
        half = len(ring) // 2
        partners = dict(zip(ring, ring[half:] + ring[:half], strict=True))
        wanted: dict[str, list[Hashable]] = {}
        for key in list(keys):
            holders = getattr(self.scheduler.tasks.get(key), "who_has", None) or ()
            if len(holders) != 1:
                del self.single[key]
            elif self.single[key] not in partners:
                self.single[key] = partner = partners.get(next(iter(holders)), ring[0])
                wanted.setdefault(partner.address, []).append(key)
        for address, own in wanted.items():
            self.scheduler.request_acquire_replicas(address, own, stimulus_id=f"{NAME}-{time()}")

    def _is_settled(self, key: Hashable) -> bool:
        """Whether a block has its copies, or never will."""
        task = self.scheduler.tasks.get(key)
        if task is None or task.state in ("released", "erred"):
            return True
        return len(task.who_has or ()) >= (2 if len(self.scheduler.running) > 1 else 1)


def _swap_policy(scheduler: Scheduler, old: type, new: type) -> None:
    if manager := scheduler.extensions.get("amm"):
        for policy in [own for own in manager.policies if type(own) is old]:
            manager.policies.remove(policy)
            manager.add_policy(new())


class _ReduceOtherReplicas(ReduceReplicas):
    """Dask's policy, which drops all copies but one every two seconds, leaving two of ours."""

    def run(self) -> Generator[Any, Any, None]:
        for suggestion in super().run():
            task = suggestion.ts
            if is_kept_twice(task.key):
                _, dropped = self.manager.pending.get(task, ((), ()))
                if len(task.who_has) - len(dropped) <= 2:
                    continue
            yield suggestion
