"""Start one run in a fresh process with a clean environment, and judge what it computed."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import child
from benchmarks.definitions import Benchmark, Side, Threads
from benchmarks.memory_cap import CapExceededError, memory_cap
from benchmarks.stores import Store

ROOT = Path(__file__).parent.parent
# Everything else is dropped, with any OPENBLAS_CORETYPE, thread count or Dask setting.
KEPT_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class RunError(Exception):
    """A run gave no result."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_rss: int
    passes: float | None
    error: float | None


def clean_environment(threads: Threads | None) -> dict[str, str]:
    variables = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ}
    if threads:
        variables |= dict.fromkeys(THREAD_VARIABLES, str(threads.blas))
        variables["DASK_NUM_WORKERS"] = str(threads.dask)
    return variables


def environment(side: Side, threads: Threads | None, numba_cache: Path) -> dict[str, str]:
    return clean_environment(threads) | {"NUMBA_CACHE_DIR": str(numba_cache)} | dict(side.environment)


def measure(benchmark: Benchmark, side: Side, store: Store | None, variables: dict[str, str]) -> Measurement:
    with tempfile.TemporaryDirectory(prefix="dml-benchmark-") as outbox:
        arguments = [benchmark.name, side.name, str(store.folder) if store else "", outbox]
        _execute([sys.executable, "-m", child.__name__, *arguments], variables, side.cap)
        figures = json.loads(Path(outbox, child.FIGURES).read_text())
        with np.load(Path(outbox, child.RESULTS)) as results:
            error = benchmark.error(store, results) if store and benchmark.error and side.checked else None
    passes = figures["passes"]
    if passes is None and store and store.files:
        passes = round(figures["bytes_read"] / sum(path.stat().st_size for path in store.files), 1) or None
    return Measurement(figures["seconds"], figures["peak_rss"], passes, error)


def _execute(command: list[str], variables: dict[str, str], cap: int | None) -> None:
    try:
        with memory_cap(cap) if cap else nullcontext([]) as prefix:
            done = subprocess.run(
                [*prefix, *command], env=variables, cwd=ROOT, capture_output=True, text=True
            )
    except CapExceededError as error:
        raise RunError(str(error)) from error
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        raise RunError(done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}")
