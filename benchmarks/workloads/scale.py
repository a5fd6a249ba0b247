"""What a second worker gains, and what tasks and checkpoints cost. For sizes, see `benchmarks.phantom`."""

from contextlib import ExitStack
from functools import partial

from benchmarks import interfaces
from benchmarks.definitions import Benchmark, Results, Side, Workload
from benchmarks.meter import Meter
from benchmarks.stores import Store
from benchmarks.workloads import pca, trees

TASKS = 4096


def _empty_pass(on_cluster: bool, chunks: int, store: Store, meter: Meter) -> Results:
    from distributed import Client

    from benchmarks.cluster import local_cluster
    from benchmarks.phantom import count_rows

    with ExitStack() as stack:
        if on_cluster:
            stack.enter_context(Client(stack.enter_context(local_cluster())))
        count_rows(16)
        with meter:
            count_rows(chunks)
    return {}


def _with_checkpoint(workload: Workload, store: Store, meter: Meter) -> Results:
    import dask

    with dask.config.set({"dml.checkpoint": str(meter.scratch)}):
        return interfaces.from_path(workload, store, meter)


def _pair(workload: Workload) -> list[Benchmark]:
    def compared(name: str, about: str, runs: dict[str, partial[Results]]) -> Benchmark:
        sides = [Side(side, run, is_dml=True) for side, run in runs.items()]
        title = f"{name}/{workload.name}", f"{workload.about}, {about}"
        return Benchmark(*title, sides, workload.data, workload.error, workload.tolerance)

    on_cluster = partial(interfaces.on_cluster, workload)
    workers = {"two-workers": partial(on_cluster, workers=2), "one-worker": partial(on_cluster, workers=1)}
    kept = {
        "plain": partial(interfaces.from_path, workload),
        "checkpoint": partial(_with_checkpoint, workload),
    }
    return [
        compared("workers", "on single-threaded workers", workers),
        compared("checkpoint", "without and with a checkpoint on the local disk", kept),
    ]


BENCHMARKS = [
    Benchmark(
        "scale",
        f"A pass of {TASKS:,} reading tasks, and their merges, over chunks that cost nothing to read",
        [
            Side("threads", partial(_empty_pass, False, TASKS), is_dml=True),
            Side("cluster", partial(_empty_pass, True, TASKS), is_dml=True),
        ],
    ),
    *(
        benchmark
        for workload in (*pca.BENCHMARKS, *trees.BENCHMARKS)
        if isinstance(workload, Workload) and workload.name in ("pca-tall", "forest")
        for benchmark in _pair(workload)
    ),
]
