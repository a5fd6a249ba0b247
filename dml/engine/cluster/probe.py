"""What a worker or scheduler finds out about itself.

This file is sent as text and imports nothing of dml, so it runs where dml is absent or Python differs.
"""

import asyncio
import hashlib
import socket
import sys
from typing import Any

from distributed import WorkerPlugin
from distributed.core import Status

PREFIX = "dml-probe-"
# The subject of a problem that is not about one store.
SOFTWARE = ""
_SAMPLE_BYTES = 65_536
# Time for the client to stop its pass before an unfit newcomer is given a task.
_HOLD_SECONDS = 2


def digest(path: str) -> str:
    """Of a file's size and start. Times and inodes differ between true copies."""
    with open(path, "rb") as file:
        return f"{hashlib.sha256(file.read(_SAMPLE_BYTES)).hexdigest()}-{file.seek(0, 2)}"


def software_problem(who: str, version: str) -> str | None:
    try:
        import dml

        found = dml.__version__
    except (ImportError, AttributeError):
        return f"{who} lacks dml. Install dml {version} for its Python, {sys.executable}."
    if found != version:
        return f"{who} has dml {found}, but the client has {version}. Install the same version on both."
    return None


def data_problem(who: str, location: str, digests: dict[str, str]) -> str | None:
    advice = "Data, and dml.scratch (--scratch), must be on storage that the client and all workers share."
    for path, expected in digests.items():
        try:
            if digest(path) != expected:
                return f"{who} sees other data at {location} than the client does: {path} differs. {advice}"
        except OSError as error:
            return f"{who} cannot see {location} ({error.strerror}: {path}). {advice}"
    return None


def scheduler_problem(version: str, dask_scheduler: Any) -> str | None:
    """Also drops the probes of clients that have gone, which would pile up on a standing cluster."""
    for name in list(dask_scheduler.worker_plugins):
        if name.startswith(PREFIX) and name.removeprefix(PREFIX) not in dask_scheduler.clients:
            del dask_scheduler.worker_plugins[name]
    return software_problem(f"The scheduler on {socket.gethostname()}", version)


class Probe(WorkerPlugin):
    """Runs on each worker, and on a later one before its first task. Problems go to the event `topic`."""

    def __init__(self, topic: str, edition: int, version: str, samples: dict[str, dict[str, str]]) -> None:
        self.topic, self.edition, self.version, self.samples = topic, edition, version, samples

    async def setup(self, worker: Any) -> None:
        who = f"The worker {worker.address} on {socket.gethostname()}"
        if problems := await asyncio.to_thread(self._problems, who):
            await worker.scheduler.log_event(topic=self.topic, msg=(self.edition, problems))
            if worker.status not in (Status.running, Status.paused):
                await asyncio.sleep(_HOLD_SECONDS)

    def _problems(self, who: str) -> dict[str, str]:
        found = {place: data_problem(who, place, digests) for place, digests in self.samples.items()}
        found[SOFTWARE] = software_problem(who, self.version)
        return {subject: problem for subject, problem in found.items() if problem}
