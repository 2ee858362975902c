"""Plugins that stay on a scheduler only while a client needs them."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client, Scheduler, SchedulerPlugin

# By connection, since the scheduler forgets a client that has to connect again.
_INSTALLED: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


class ClientsPlugin(SchedulerPlugin):
    """The last of its clients to leave removes it, so a shared scheduler is left as it was."""

    name: str

    def __init__(self) -> None:
        self.clients: set[str] = set()

    @classmethod
    def install(cls, client: Client) -> None:
        installed = _INSTALLED.setdefault(client.scheduler_comm or client, set())
        if cls.name not in installed:
            client.run_on_scheduler(_add_client, cls, client.id)
            installed.add(cls.name)

    def start(self, scheduler: Scheduler) -> None:
        """Called before the plugin is added."""

    def stop(self, scheduler: Scheduler) -> None:
        """Called once it is removed, to undo ``start``."""

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self.clients.discard(client)
        if not self.clients:
            scheduler.remove_plugin(self.name)
            self.stop(scheduler)


def _add_client(cls: type[ClientsPlugin], client: str, dask_scheduler: Scheduler) -> None:
    if cls.name not in dask_scheduler.plugins:
        plugin = cls()
        plugin.start(dask_scheduler)
        dask_scheduler.add_plugin(plugin)
    dask_scheduler.plugins[cls.name].clients.add(client)
