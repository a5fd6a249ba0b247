"""The method: which runs a benchmark takes, and in what order."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.definitions import Benchmark, Side, Threads
from benchmarks.process import Measurement, RunError, environment, measure
from benchmarks.stores import Store


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    repeats: int
    scale: float
    slow_seconds: float
    quick: bool = False  # no trial runs: peers take their first thread setting, and dml the usual numba cache


@dataclass
class Row:
    """All that was measured of one side."""

    side: str
    shape: tuple[int, int] | None
    threads: Threads | None = None
    first_run: Measurement | None = None
    runs: list[Measurement] = field(default_factory=list)
    failure: str | None = None

    def summary(self) -> Measurement | None:
        """The median time, with the worst memory, passes and error."""
        if not self.runs:
            return None

        def worst(name: str) -> float | None:
            values = [getattr(run, name) for run in self.runs]
            return None if None in values else np.max(values).item()

        seconds = median(run.seconds for run in self.runs)
        return Measurement(seconds, max(run.peak_rss for run in self.runs), worst("passes"), worst("error"))


class _Contestant:
    """One side's progress through a benchmark."""

    def __init__(self, benchmark: Benchmark, side: Side, settings: Settings, numba_cache: Path) -> None:
        self.benchmark, self.side, self.settings, self.numba_cache = benchmark, side, settings, numba_cache
        dataset = benchmark.dataset(side, settings.scale)
        self.row = Row(side.name, dataset.shape if dataset else None)
        self.store = dataset.store(settings.data_dir) if dataset else None
        self.is_slow = False

    def prepare(self) -> None:
        """Fill the numba cache, or find a peer's best threads."""
        if self.store and not self.benchmark.once:
            _warm_page_cache(self.store)
        if self.settings.quick:
            self.row.threads = next(iter(self.side.threads), None)
            return
        try:
            trials = {threads: self._measure(threads) for threads in self.side.threads or [None]}
        except RunError as error:
            self.row.failure = str(error)
            return
        self.row.threads, best = min(trials.items(), key=lambda trial: trial[1].seconds)
        if self.side.is_dml:
            self.row.first_run = best
        elif best.seconds > self.settings.slow_seconds:
            self.is_slow = True
            self.row.runs.append(best)

    def repeat(self) -> None:
        if self.is_slow or (self.row.failure and not self.row.first_run):
            return
        try:
            self.row.runs.append(run := self._measure(self.row.threads))
            self.is_slow = not self.side.is_dml and run.seconds > self.settings.slow_seconds
        except RunError as error:
            self.row.failure = str(error)

    def _measure(self, threads: Threads | None) -> Measurement:
        variables = environment(self.side, threads, self.numba_cache)
        if self.settings.quick:
            variables.pop("NUMBA_CACHE_DIR", None)
        run = measure(self.benchmark, self.side, self.store, variables)
        label = f"{self.side.name} on {threads} threads" if threads else self.side.name
        print(f"{self.benchmark.name}: {label}, {run.seconds:.3g} s", file=sys.stderr)
        # Written so that NaN fails.
        if self.side.is_dml and run.error is not None and not run.error <= self.benchmark.tolerance:
            self.row.failure = f"error of {run.error:.1e}, above {self.benchmark.tolerance:.0e}"
        return run


def _warm_page_cache(store: Store) -> None:
    for path in store.files:
        path.read_bytes()


def run_benchmark(benchmark: Benchmark, sides: Sequence[Side], settings: Settings) -> list[Row]:
    """Prepare each side, then run them in turn, so that a drift in the machine's speed falls on all."""
    print(f"{benchmark.name}: preparing the data", file=sys.stderr)
    with ExitStack() as stack:
        caches = stack.enter_context(tempfile.TemporaryDirectory(prefix="dml-numba-"))
        if benchmark.once:
            settings.data_dir.mkdir(parents=True, exist_ok=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="once-", dir=settings.data_dir))
            settings = replace(settings, data_dir=Path(folder), repeats=1, quick=True)
        contestants = [_Contestant(benchmark, side, settings, Path(caches, side.name)) for side in sides]
        for contestant in contestants:
            contestant.prepare()
        for _ in range(settings.repeats):
            for contestant in contestants:
                contestant.repeat()
    return [contestant.row for contestant in contestants]
