"""What a file of workloads is written in."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.meter import Meter
from benchmarks.stores import Dataset, Store

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Results = Mapping[str, np.ndarray]
"""What a run computed, by name. Accuracy is judged from it afterwards, in another process."""

Run = Callable[[Store, Meter], Results]
"""Imports what it needs, then does the work inside `with meter:`."""


@dataclass(frozen=True)
class Threads:
    """Threads for BLAS and OpenMP, and for Dask's scheduler."""

    blas: int
    dask: int

    def __str__(self) -> str:
        return f"{self.dask} x {self.blas}"


BLAS_THREADS = tuple(dict.fromkeys([Threads(CORES, 1), Threads(1, 1)]))
DASK_THREADS = tuple(dict.fromkeys([Threads(1, CORES), Threads(CORES, 1), Threads(CORES, CORES)]))


@dataclass(frozen=True)
class Side:
    """One row of a table. A peer lists the thread settings to try, and the fastest is kept."""

    name: str
    run: Run
    threads: Sequence[Threads] = ()
    is_dml: bool = False
    data: Dataset | None = None  # in place of the benchmark's
    environment: Mapping[str, str] = field(default_factory=dict)
    cap: int | None = None  # a hard memory cap, in bytes
    checked: bool = True  # whether its error is measured


@dataclass(frozen=True)
class Benchmark:
    """One table: sides run in turn, with times relative to the first side's.

    A side of dml's fails if its `error` exceeds `tolerance`.
    """

    name: str
    about: str
    sides: Sequence[Side]
    data: Dataset | None = None
    error: Callable[[Store, Results], float] | None = None
    tolerance: float = float("inf")
    scales: bool = True  # whether --scale applies
    once: bool = False  # each side runs once, on a store that is made for the occasion and then deleted

    def dataset(self, side: Side, scale: float) -> Dataset | None:
        data = side.data or self.data
        return data.scaled(scale) if data and self.scales else data


@dataclass(frozen=True)
class Command:
    """A workload on the command line. Each function takes a store and an output path that does not exist."""

    arguments: Callable[[Store, Path], Sequence[str]]
    in_python: Callable[[Any, Store, Path], None]  # the same job, outputs included, given the estimator
    results: Callable[[Path], Results]


@dataclass(frozen=True)
class Workload:
    """A job for one estimator. It becomes a comparison with the peers, and the benchmarks of `families`.

    `estimator` and `scikit_learn` import and build an estimator; `job(estimator, X, y)` is what is timed.
    """

    name: str
    about: str
    data: Dataset
    estimator: Callable[[], Any]
    job: Callable[[Any, Any, Any], Results]
    error: Callable[[Store, Results], float]
    tolerance: float
    scikit_learn: Callable[[], Any] | None = None
    peers: Sequence[Side] = ()
    command: Command | None = None
