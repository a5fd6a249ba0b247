"""A cluster that lives as long as a `with` block."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed import Client, Future, Scheduler, Security, SpecCluster
from fsspec.core import split_protocol, strip_protocol

from dml.engine.cluster.worker_checks import WorkerError
from dml.launch.cluster_folder import HTTP_ADDRESS, ClusterFolder, private_folder
from dml.launch.launchers import Launcher, Local, Mpi, Srun
from dml.launch.slurm_jobs import SlurmJobs

_LAUNCHERS: dict[str, type[Launcher]] = {"local": Local, "slurm": SlurmJobs, "srun": Srun, "mpi": Mpi}
# After the first worker has joined, work starts without those that take longer than this.
_STRAGGLER_SECONDS = 10
_TICK_SECONDS, _LONGEST_POLL_SECONDS = 0.2, 30


@contextmanager
def start_cluster(
    kind: str = "local",
    workers: int | None = None,
    *,
    cores: int | None = None,
    memory: int | str | None = None,
    interface: str | None = None,
    **options: Any,
) -> Iterator[Client]:
    """Run the `with` block on new workers, and stop them however it ends. Gives the `distributed.Client`.

    The scheduler runs in this process. Every connection needs a key that is made for this cluster alone.

    Parameters
    ----------
    kind : {"local", "slurm", "srun", "mpi"}
        Processes on this machine, one new Slurm job a worker, the tasks of the Slurm job that this
        process is in, or ranks started by `mpiexec`.
    workers : int, optional
        Processes. By default, what fills this machine or the Slurm job; one for "slurm".
    cores, memory : int, and bytes or a size such as "16GB", optional
        Of each worker. "slurm" needs both, here or in dask-jobqueue's configuration.
    interface : str, optional
        The network interface to use on every node, such as "ib0".
    **options
        `local_directory`, where workers spill. For "srun" and "mpi", `launcher`: the command with any
        arguments. For "slurm", those of `dask_jobqueue.SLURMCluster`'s jobs, such as `queue` and `walltime`.

    Raises
    ------
    OSError
        If the workers cannot start or have all ended, with the end of their log.
    """
    if kind not in _LAUNCHERS:
        raise ValueError(f"kind must be one of {', '.join(map(repr, _LAUNCHERS))}, not {kind!r}.")
    size = None if memory is None else parse_bytes(memory)
    for name, count in (("workers", workers), ("cores", cores), ("memory", size)):
        if count is not None and (count != int(count) or count < 1):
            raise ValueError(f"{name} must be a positive whole number, not {count!r}.")
    launcher = _LAUNCHERS[kind](workers, cores, size, interface, options)
    with ExitStack() as stack:
        home = stack.enter_context(private_folder(None if kind == "local" else _shared_folder()))
        if kind != "local" and not dask.config.get("dml.scratch", None):
            # The temporary folder is seldom shared between nodes.
            stack.enter_context(dask.config.set({"dml.scratch": str(home.path)}))
        cluster = stack.enter_context(_scheduler(home, launcher.host, launcher.interface))
        stack.callback(launcher.stop)
        launcher.start(cluster.scheduler_address, home)
        client = stack.enter_context(Client(cluster))
        ended = stack.enter_context(_watching(launcher, client, home))
        # Slurm's jobs may queue for hours. Not waiting here lets bad input fail at once.
        if kind != "slurm":
            _await_workers(cluster.scheduler, launcher.workers or 1, ended)
        yield client


def _shared_folder() -> str:
    """The folder that workers on other nodes are most sure to see."""
    scratch = str(dask.config.get("dml.scratch", None) or "")
    if not scratch or split_protocol(scratch)[0] not in (None, "file"):
        return os.getcwd()
    os.makedirs(folder := strip_protocol(scratch), exist_ok=True)
    return folder


def _scheduler(home: ClusterFolder, host: str | None, interface: str | None) -> SpecCluster:
    with dask.config.set(home.settings):
        security = Security()
        options = {"protocol": "tls", "security": security, "host": host, "interface": interface, "port": 0}
        options |= {"dashboard": False, "dashboard_address": HTTP_ADDRESS}
        return SpecCluster(
            scheduler={"cls": Scheduler, "options": options}, security=security, silence_logs=logging.CRITICAL
        )


def _await_workers(scheduler: Scheduler, count: int, ended: threading.Event) -> None:
    first = None
    while len(scheduler.running) < count:
        if ended.wait(0.02):
            raise WorkerError
        if scheduler.running:
            first = first or time.monotonic()
            if time.monotonic() - first > _STRAGGLER_SECONDS:
                return


@contextmanager
def _watching(launcher: Launcher, client: Client, home: ClusterFolder) -> Iterator[threading.Event]:
    """Replace workers that end. Once no more can start, cancel all futures: Dask would wait for ever."""
    ended, done, reason = threading.Event(), threading.Event(), "dml-workers-ended"

    def watch() -> None:
        pause, due, seen = _TICK_SECONDS, 0.0, set[str]()
        while not done.wait(_TICK_SECONDS):
            if (workers := set(client.cluster.scheduler.workers)) != seen:
                pause, due, seen = _TICK_SECONDS, min(due, time.monotonic() + 1), workers
            if not ended.is_set() and time.monotonic() >= due:
                if not launcher.maintain(client) and not workers:
                    ended.set()
                # Ask less and less often, since all of a site's users share Slurm's controller.
                pause = min(1.2 * pause, _LONGEST_POLL_SECONDS)
                due = time.monotonic() + pause
            if ended.is_set():
                client.cancel([Future(key, client) for key in list(client.futures)], reason=reason)

    watcher = threading.Thread(target=watch, name="dml-watch", daemon=True)
    watcher.start()
    try:
        yield ended
    except Exception as error:
        if not ended.is_set() or not (
            isinstance(error, WorkerError) or getattr(error, "reason", "") == reason
        ):
            raise
        raise WorkerError(f"All workers have ended. {home.log_summary()}") from None
    finally:
        done.set()
        watcher.join()
