"""One side of one case. This runs in a warm process."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from benchmarks.stores import Store, dask_opener, load
from benchmarks.sweep.estimators import ESTIMATORS
from benchmarks.sweep.quality import FEW, Fit, dense

QUICK_SECONDS, MOST_RUNS = 0.15, 5
# A first run pays for fresh pages, which can triple a job this short.
SHORT_SECONDS = 0.4
Clock = Callable[[], float]


@dataclass
class Outcome:
    """Seconds by step, and a figure for `quality.gap`; or why there are none."""

    seconds: dict[str, float] = field(default_factory=dict)
    figure: Any = None
    passes: int | None = None
    failure: str | None = None


def cpu_time() -> float:
    """Of this process, and of the commands that it has run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def best_time(clock: Clock, prepare: Callable[[], Callable[[], Any]], runs: int = 1) -> tuple[float, Any]:
    """The least time of a job from `prepare`, and its result. Only a quick job gets more than `runs` runs.

    A run that imports a module, or compiles or loads a kernel, does not count.
    """
    from numba.core.event import install_recorder

    times = []
    for _ in range(MOST_RUNS):
        job, modules = prepare(), len(sys.modules)
        with install_recorder("numba:compiler_lock") as compiling:
            start = clock()
            result = job()
            times.append(clock() - start)
        runs += bool(compiling.buffer) or len(sys.modules) > modules
        least = runs + (len(times) == 1 and times[0] < SHORT_SECONDS)
        if len(times) >= least and sum(times[runs - 1 :]) > QUICK_SECONDS:
            break
    return min(times), result


_loaded = lru_cache(8)(load)


@cache
def _client() -> Any:
    from distributed import Client

    from benchmarks.cluster import local_cluster

    return Client(local_cluster())


def input_paths(name: str, store: Store) -> list[str]:
    target = ESTIMATORS[name].quality.target
    return [store.X, *([str(store.folder / f"{target}.zarr")] if target else [])]


def time_loading(path: str, clock: Clock) -> Outcome:
    """This one figure is part of many ratios, so it is always repeated."""
    return Outcome({"load": best_time(clock, lambda: partial(load, path), runs=3)[0]})


def _takes_sparse(estimator: Any) -> bool:
    from sklearn.utils import get_tags

    return (
        estimator.takes_sparse
        if hasattr(estimator, "takes_sparse")
        else get_tags(estimator).input_tags.sparse
    )


def _apply(model: Any, X: Any) -> Any:
    """The predictions, transform or distance to the last neighbour, in memory; None if it has none."""
    for name in ("predict", "transform", "kneighbors"):
        if hasattr(model, name):
            output = getattr(model, name)(X)
            output = output[0][:, -1] if isinstance(output, tuple) else output
            return output.compute() if hasattr(output, "compute") else output
    return None


def time_estimator(name: str, library: str, interface: str, store: Store, clock: Clock) -> Outcome:
    """A peer that takes no sparse matrix pays for making it dense."""
    entry, paths = ESTIMATORS[name], input_paths(name, store)
    opener = dask_opener() if interface == "dask" else _loaded if interface == "memory" else str
    stored = _loaded(store.X)
    build = partial(entry.build, library, issparse(stored))
    densify = library != "dml" and issparse(stored) and not _takes_sparse(build())
    convert = dense if densify else lambda X: X
    runs = 1
    if interface == "cluster":
        _client()
        runs = 2  # The workers' imports cannot be seen from here.

    def prepare_fit() -> Callable[[], Any]:
        estimator, own = build(), None if library == "dml" else stored.copy()
        return lambda: estimator.fit(
            opener(store.X) if own is None else convert(own), opener(paths[1]) if paths[1:] else None
        )

    outcome = Outcome()
    outcome.seconds["fit"], model = best_time(clock, prepare_fit, runs)
    outcome.passes = model.report_.passes if library == "dml" else None
    seconds, output = best_time(clock, lambda: lambda: _apply(model, convert(opener(store.X))), runs)
    if output is not None:
        outcome.seconds["apply"] = seconds
        _check_rows(output, partial(_apply, model), convert(stored[-FEW:]))
    outcome.figure = judge(name, model, store, dense(stored[:FEW]))
    return outcome


def _check_rows(output: Any, apply: Callable[[Any], Any], last_rows: Any) -> None:
    """The timed output must be what the model gives for the same rows in memory, but for a near tie."""
    expected = dense(apply(last_rows)).astype("f8")
    found = dense(output[-FEW:])
    if np.isclose(found, expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max()).mean() < 0.99:
        raise ValueError("the output differs from that for the same rows in memory")


def judge(name: str, model: Any, store: Store, seen: np.ndarray) -> Any:
    quality, new = ESTIMATORS[name].quality, np.load(store.folder / "new.npz")
    return quality.figure(
        Fit(model, lambda X: dense(_apply(model, X)), seen, new["X"], new[quality.target or "y"])
    )
