"""What a fit is expected to cost, and what it did cost."""

import math
import time
from dataclasses import asdict, dataclass, field

from dml.engine.display import facts_html


@dataclass(frozen=True)
class Plan:
    """An estimate made without reading the data. `memory` is working memory per process, in bytes.

    `tasks` are those of the main pass, which can all run at once.
    """

    solver: str
    passes: int
    memory: int
    tasks: int = 0

    def _repr_html_(self) -> str:
        return facts_html("dml.Plan", asdict(self))


@dataclass(frozen=True)
class SolverPlan(Plan):
    """With what the engine needs to know beyond the user's figures."""

    # Those of `passes` that a kept copy of X cannot count on serving: they read what the solver wrote to
    # scratch space, or the solver often ends before them.
    unserved_passes: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class Report:
    """Counted during a fit.

    `passes` is rounded up, and includes copies into scratch space. `bytes_read` is after decompression.
    `absent_chunks` counts reads of chunks that were not stored and took the fill value.
    They describe the whole fit; `bytes_resumed` is the part of `bytes_read` that a checkpoint spared.
    `bytes_from_copy` is the part that came from the fit's kept copy, and so not from the store.
    """

    solver: str
    passes: int
    bytes_read: int
    seconds: float
    error_estimate: float | None = None
    absent_chunks: int = 0
    bytes_resumed: int | None = None
    bytes_from_copy: int = 0

    def _repr_html_(self) -> str:
        return facts_html("dml.Report", asdict(self))


@dataclass(frozen=True)
class Reads:
    """The reading done by some tasks. `share` is in passes."""

    share: float = 0.0
    bytes_read: int = 0
    absent_chunks: int = 0
    bytes_resumed: int = 0
    bytes_from_copy: int = 0

    def __add__(self, other: "Reads") -> "Reads":
        return Reads(
            self.share + other.share,
            self.bytes_read + other.bytes_read,
            self.absent_chunks + other.absent_chunks,
            self.bytes_resumed + other.bytes_resumed,
            self.bytes_from_copy + other.bytes_from_copy,
        )


@dataclass
class Meter:
    """The reading done since it was made."""

    reads: Reads = field(default_factory=Reads)
    started: float = field(default_factory=time.perf_counter)

    @property
    def passes(self) -> int:
        return whole_passes(self.reads.share)

    def report(self, solver: str, error_estimate: float | None = None) -> Report:
        seconds = time.perf_counter() - self.started
        reads = self.reads
        counts = reads.absent_chunks, reads.bytes_resumed or None, reads.bytes_from_copy
        return Report(solver, self.passes, reads.bytes_read, seconds, error_estimate, *counts)


def whole_passes(share: float) -> int:
    return math.ceil(share - 1e-9)
