"""The client's side of one fit's kept copy: which sources are kept, by whom, and until when."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import numpy as np

from dml.engine import settings
from dml.engine.budget import Budget, cluster_for
from dml.engine.kept import processes
from dml.engine.kept.policy import can_pay, pays, room_beside
from dml.engine.kept.source import KeptSource
from dml.engine.log import log, silenced, size
from dml.engine.report import Plan, Reads
from dml.engine.tasks.planner import PassPlan
from dml.numerics.arrays import Array
from dml.storage.fs.paths import FsPath
from dml.storage.region import Region, tiles_in
from dml.storage.source import Source


@dataclass
class _Use:
    """What is known of one source."""

    number: int
    passes: float = 0.0
    # The passes that a solver has said will follow.
    promised: int = 0
    is_kept: bool = False
    # None if the workers must be asked.
    holders: dict[str, Array] | None = field(default_factory=dict)


class KeptCopy:
    """It starts with the pass after which enough others are expected, and ends with `close`.

    They are expected from the fit's plan or a solver's word and, failing those, from the passes so far.
    """

    def __init__(self, source: Source, budget: Budget, plan: Callable[[], Plan] | None = None) -> None:
        self._budget, self._client = budget, cluster_for(source)
        self._token, self._numbers = f"dml-kept-{uuid4().hex}", count()
        # A source that the solver has let go may hold an array, or a scratch folder.
        self._uses = WeakKeyDictionary[Source, _Use]()
        self._is_started, self._lease = False, None
        # Without a plan that counts the copy, the solver may need all the memory, which leaves the disk.
        self._passes, self._reserved = 0, budget.limit
        if plan is not None and can_pay(source):
            # What cannot be planned is for the solver to refuse, in its own words.
            with suppress(Exception), silenced():
                expected = plan()
                self._passes = expected.passes - getattr(expected, "unserved_passes", 0)
                self._reserved = expected.memory if pays(source, expected.passes - 1) else budget.limit

    def promise(self, source: Source, passes: int) -> None:
        """So many passes over `source` will follow the next."""
        self._use(source).promised = passes

    def make_room(self, memory: int) -> None:
        """Call before work that takes so many bytes in each process. Tiles in its way go to disk."""
        if memory <= self._reserved:
            return
        before, self._reserved = room_beside(self._reserved, self._budget).memory, memory
        if self._is_started and before:
            room = room_beside(memory, self._budget).memory
            if self._client is None:
                processes.shrink(self._token, room)
            else:
                self._on_workers(processes.shrink_on_worker, room)

    def reader(self, source: Source, passes_done: int) -> KeptSource | None:
        """What the next pass should load `source` through, if it is kept."""
        use = self._use(source)
        # Many fits end with their third pass, which a local store should not pay for with a copy.
        so_far = round(use.passes) - (not source.is_remote)
        rereads = max(self._passes - passes_done - 1, use.promised, so_far)
        if not (use.is_kept or pays(source, rereads)) or cluster_for(source) is not self._client:
            return None
        room = room_beside(self._reserved, self._budget)
        if not use.is_kept:
            log.info("A copy is kept for later passes, in up to %s a process and on disk", size(room.memory))
            use.is_kept = self._is_started = True
        if self._client is None:
            return KeptSource(source, processes.Terms(self._token, room, _local_folder()), use.number, {})
        self._lease = self._lease or self._client.submit(int, key=self._token)
        if use.holders is None:
            use.holders = self._on_workers(processes.held_tiles, use.number)
        alive = self._client.nthreads()
        holders = {address: held for address, held in use.holders.items() if address in alive and len(held)}
        return KeptSource(source, processes.Terms(self._token, room, None), use.number, holders)

    def homes(self, reader: KeptSource | None, plan: PassPlan) -> dict[Region, str]:
        """On a cluster, the worker for the task that starts with each region: the one with most of its tiles.

        Other tasks are dealt out in stretches, so that a pass that is cut otherwise finds most tiles at hand.
        """
        if reader is None or self._client is None:
            return {}
        threads = [address for address, each in sorted(self._client.nthreads().items()) for _ in range(each)]
        if not threads or (plan.bands > 1 and len(plan.runs) < len(threads)):
            # The bands of one run must spread out, or workers would be idle.
            return {}
        homes = {}
        for position, run in enumerate(plan.runs):
            held = reader.holders_of([tile for region in run for tile in tiles_in(reader, region)])
            dealt = threads[position * len(threads) // len(plan.runs)]
            homes[run[0]] = list(held)[np.argmax([*map(len, held.values())])] if held else dealt
        return homes

    def note_pass(self, source: Source, reads: Reads) -> None:
        use = self._use(source)
        use.passes += reads.share
        if use.is_kept and (reads.bytes_read > reads.bytes_from_copy or not source.counted):
            use.holders = None

    def close(self) -> None:
        if self._client is None:
            processes.drop(self._token)
        elif self._lease is not None:
            try:
                # If the scheduler is gone, asking would wait for a timeout. The workers then notice.
                if self._client.status == "running" and not self._lease.cancelled():
                    with suppress(OSError):
                        self._on_workers(processes.drop)
            finally:
                self._lease.release()

    def _use(self, source: Source) -> _Use:
        return self._uses.setdefault(source, _Use(next(self._numbers)))

    def _on_workers(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """A worker that has just died gives no answer."""
        return self._client.run(function, self._token, *arguments, on_error="ignore")


def _local_folder() -> str:
    scratch = FsPath.parse(settings.scratch())
    return scratch.path if scratch.is_local else tempfile.gettempdir()
