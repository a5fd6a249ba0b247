"""One module a feature. Each lists its Workloads, and any Benchmarks that stand alone, in `BENCHMARKS`.

Every run imports all of these, so they import dml and peers inside functions: a side's peak memory then
holds its own libraries only.
"""

import importlib
import pkgutil

from benchmarks.definitions import Benchmark, Workload
from benchmarks.families import family


def discover() -> dict[str, Benchmark]:
    """Every benchmark, by name."""
    found: list[Benchmark] = []
    for module in pkgutil.iter_modules(__path__):
        for entry in importlib.import_module(f"{__name__}.{module.name}").BENCHMARKS:
            found += family(entry) if isinstance(entry, Workload) else [entry]
    return {benchmark.name: benchmark for benchmark in found}
