"""A worker preload that leaves a file in the working directory once the worker has computed a task."""

from pathlib import Path

from distributed import WorkerPlugin


class MarkWork(WorkerPlugin):
    def setup(self, worker):
        self.mark = Path(f"{worker.name}.worked")

    def transition(self, key, start, finish, **_):
        if (start, finish) == ("executing", "memory"):
            self.mark.touch()


async def dask_setup(worker):
    await worker.plugin_add(MarkWork(), name="mark-work")
