"""How many tasks a pass is cut into. The live workers play no part, so results do not depend on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.engine.cost import read_seconds
from dml.engine.reduction import Work
from dml.engine.view import Form
from dml.numerics import costs
from dml.storage.source import Source

FEWEST_TASKS, MOST_TASKS = 8, 4096
# One task for each thread of a hundred workers with eight.
FULL_CLUSTER = 800
# A task works for this many times what it costs to start it, and to make, send and merge its states.
_WORK_PER_START, _WORK_PER_STATE = 30, 8
# Splitting a task for its arithmetic, or in a cluster that is full already, pays only if it is this long.
_LONG_SECONDS = 3
# So long a task leaves threads idle, which is worth more of its time than usual.
_LONG_WORK_PER_STATE = 6


@dataclass(frozen=True)
class Effort:
    """One thread's time for a pass, and the states that a task makes."""

    source: Source
    bytes_read: float
    arithmetic_seconds: float
    # The states of all the works, and of those that have any one row in common.
    state_bytes: int
    state_bytes_a_task: int
    # How many such passes run side by side.
    bands: int = 1

    @staticmethod
    def of(works: Sequence[Work], bytes_read: float, bands: int = 1) -> "Effort":
        states = [work.reduction.state_bytes(work.view.form) for work in works]
        arithmetic = sum(work.arithmetic_seconds for work in works)
        spans = [work.span for work in works]
        changes = sorted(
            change
            for span, size in zip(spans, states, strict=True)
            for change in ((span.start, size), (span.stop, -size))
        )
        most = int(np.cumsum([size for _, size in changes]).max())
        return Effort(works[0].view.source, bytes_read, arithmetic, sum(states), most, bands)

    @property
    def seconds(self) -> float:
        return read_seconds(self.source, self.bytes_read) + self.arithmetic_seconds

    @property
    def long_tasks(self) -> float:
        """As many as fill a cluster, if the reading and the arithmetic make each of them long."""
        states = _LONG_WORK_PER_STATE * costs.STATE_BYTE_SECONDS * self.state_bytes_a_task
        return min(self.seconds / max(_LONG_SECONDS, states), FULL_CLUSTER / self.bands)

    def tasks(self, regions: int) -> int:
        # Where threads wait for bytes, short tasks balance them. A remote task first waits one round trip.
        start = _WORK_PER_START * costs.TASK_SECONDS * (1 + self.source.is_remote)
        states = _WORK_PER_STATE * costs.STATE_BYTE_SECONDS * self.state_bytes
        short = self.bytes_read * costs.STORED_BYTE_SECONDS / max(start, states)
        # One scheduler starts them all, so more short tasks than fill the cluster only make it wait.
        short = min(short, max(FULL_CLUSTER / self.bands, self.seconds / _LONG_SECONDS))
        # A multiple of four keeps the usual numbers of threads busy to the end.
        tasks = max(4 * math.ceil(max(short, self.long_tasks) / 4), FEWEST_TASKS)
        tasks = min(tasks, MOST_TASKS // self.bands)
        return regions if regions < 1.5 * tasks else tasks


def fills_a_cluster(tasks: int, seconds: float) -> bool:
    """Whether a pass that takes one thread so long would gain nothing from more tasks."""
    return tasks >= min(FULL_CLUSTER, seconds / _LONG_SECONDS)


def most_tasks(form: Form, arithmetic_seconds: float) -> int:
    """About how many tasks a pass with small states has at most."""
    short = form.nbytes * costs.STORED_BYTE_SECONDS / (_WORK_PER_START * costs.TASK_SECONDS)
    return int(np.clip(2 * (short + arithmetic_seconds / _LONG_SECONDS), FEWEST_TASKS, MOST_TASKS))
