"""How much memory, and how many threads, a pass may use in one process."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import dask
import distributed
import psutil
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from dml.engine import settings
from dml.engine.cluster.worker_checks import workers_of
from dml.engine.log import size
from dml.storage.source import Source

# The interpreter and its libraries. A constant, so that plans and results repeat.
_LIBRARIES = 250_000_000
_DEFAULT_SHARE = 0.5
_LEAST_DEFAULT = 32_000_000
# Machines of one model report slightly different amounts of memory.
_ALIKE = 0.05
_steady: ContextVar[tuple[dict[str, "Budget"], dict[str, int]]] = ContextVar("budgets")


class MemoryLimitError(MemoryError):
    """A job that cannot fit, found before any reading."""

    def __init__(self, what: str, needed: int, limit: int) -> None:
        super().__init__(what, needed, limit)
        self.what, self.needed, self.limit = what, needed, limit

    def __str__(self) -> str:
        return (
            f"{self.what} needs {size(self.needed)} of memory, but the limit is {size(self.limit)}; "
            "raise dml.memory-limit (--memory-limit)"
        )


@dataclass(frozen=True)
class Budget:
    limit: int
    threads: int
    # A cluster's workers put results that wait on disk when memory is short.
    on_cluster: bool = False

    @property
    def shared_limit(self) -> int:
        """For what both the workers and the client must hold."""
        return min(self.limit, Budget.here().limit) if self.on_cluster else self.limit

    @staticmethod
    def of(source: Source) -> "Budget":
        """The budget of the processes that will read `source`: the smallest worker's, or this one's."""
        return Budget._of_cluster(cluster_for(source))

    @staticmethod
    def here() -> "Budget":
        """The budget of this process, whatever cluster there is."""
        return Budget._of_cluster(None)

    @staticmethod
    def _of_cluster(client: Any) -> "Budget":
        (budgets, defaults), where = _steady.get(({}, {})), "cluster" if client else "here"
        if where not in budgets:
            allowed, threads = Budget._resources(client)
            default = max(int(_DEFAULT_SHARE * (allowed - _LIBRARIES)), _LEAST_DEFAULT)
            if abs(defaults.get(where, 0) - default) > _ALIKE * default:
                defaults[where] = default
            limit = settings.memory_limit() or defaults[where]
            if client is None and active_cluster() is not None:
                # The setting may be meant for workers that are larger than this process.
                limit = min(limit, 2 * defaults[where])
            budgets[where] = Budget(limit, threads, bool(client))
        return budgets[where]

    @staticmethod
    def _resources(client: Any) -> tuple[int, int]:
        workers = workers_of(client) if client else []
        allowed = min((worker["memory_limit"] or MEMORY_LIMIT for worker in workers), default=allowed_here())
        threads = max((worker["nthreads"] for worker in workers), default=local_threads())
        return allowed, threads

    def require(self, needed: int, what: str) -> None:
        """Refuse what the readers or the client cannot hold. For the client alone, use `Budget.here()`."""
        if needed > self.limit:
            on_client = not self.on_cluster and active_cluster() is not None
            raise MemoryLimitError(what + " on the client" * on_client, needed, self.limit)
        if self.on_cluster:
            Budget.here().require(needed, what)


@contextmanager
def steady_budgets(defaults: dict[str, int]) -> Iterator[None]:
    """Inside, a budget is found once, so workers that come or go change no plan.

    `defaults` gets the default memory limits. One that it has already is kept if it is about the same.
    """
    token = _steady.set(({}, defaults))
    try:
        yield
    finally:
        _steady.reset(token)


def local_threads() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


def cluster_for(source: Source) -> Any:
    """The active `distributed.Client`, unless there is none or the data is already here."""
    return None if source.in_memory else active_cluster()


def active_cluster() -> Any:
    """The `distributed.Client` that work may be sent to, if there is one."""
    if _inside_a_task():
        return None
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, distributed.Client) else None


def _inside_a_task() -> bool:
    # A task that submits tasks can deadlock its cluster.
    try:
        return bool(distributed.get_worker())
    except ValueError:
        return False


@cache
def allowed_here() -> int:
    """The memory that this process may use."""
    limits = [MEMORY_LIMIT, *_cgroup_limits()]
    if hasattr(psutil, "RLIMIT_DATA"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_DATA)[0])
    return min(limit for limit in limits if limit > 0)


def _cgroup_limits() -> list[int]:
    """Dask reads the root cgroup only; Slurm and systemd put a job in a nested one."""
    membership, limits = Path("/proc/self/cgroup"), []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        if controllers and "memory" not in controllers.split(","):
            continue
        for folder in (Path(group), *Path(group).parents):
            file = Path("/sys/fs/cgroup", mount, *folder.parts[1:], name)
            if file.exists() and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return limits
