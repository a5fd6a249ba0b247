"""The benchmarks that every workload gets: peers, memory, growth, interfaces and small data."""

from dataclasses import replace
from functools import partial

from benchmarks import interfaces
from benchmarks.definitions import BLAS_THREADS, Benchmark, Side, Workload

MEMORY_LIMIT = {"DASK_DML__MEMORY_LIMIT": "500MB"}
SMALL_SHAPE = (1_000, 50)


def family(workload: Workload) -> list[Benchmark]:
    dml = Side("dml", partial(interfaces.from_path, workload), is_dml=True)
    # A float64 reference at this size would take many times as long as the benchmark.
    longer = replace(dml, name="dml-x10", data=workload.data.scaled(10), checked=False)
    compared = Benchmark(
        workload.name,
        workload.about,
        [dml, *_scikit_learn(workload), *workload.peers],
        workload.data,
        workload.error,
        workload.tolerance,
    )

    def member(suffix: str, about: str, sides: list[Side]) -> Benchmark:
        return replace(compared, name=f"{workload.name}/{suffix}", about=about, sides=sides)

    limited = [replace(side, environment=MEMORY_LIMIT) for side in (dml, longer)]
    small = member("small", "The second call on a 1,000 x 50 NumPy array", _small_sides(workload))
    return [
        compared,
        member("memory", "With dml.memory-limit at 500 MB, and the long side ten times longer", limited),
        member("growth", "With default settings, and the long side ten times longer", [dml, longer]),
        member("interfaces", "The same job through each interface", _interface_sides(workload)),
        replace(small, data=replace(workload.data, shape=SMALL_SHAPE), scales=False),
    ]


def _scikit_learn(workload: Workload) -> list[Side]:
    run = partial(interfaces.with_scikit_learn, workload)
    return [Side("scikit-learn", run, BLAS_THREADS)] if workload.scikit_learn else []


def _interface_sides(workload: Workload) -> list[Side]:
    runs = {
        "path": interfaces.from_path,
        "dask-array": interfaces.from_dask,
        "in-memory": interfaces.from_memory,
        "cluster": interfaces.on_cluster,
    }
    if workload.command:
        runs |= {"command-in-python": interfaces.like_command, "command": interfaces.from_command}
    return [Side(name, partial(run, workload), is_dml=True) for name, run in runs.items()]


def _small_sides(workload: Workload) -> list[Side]:
    dml = Side("dml", partial(interfaces.second_call, workload, workload.estimator), is_dml=True)
    run = partial(interfaces.second_call, workload, workload.scikit_learn)
    return [dml, *(replace(peer, run=run) for peer in _scikit_learn(workload))]
