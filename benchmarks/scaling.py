"""How fits scale to more workers than this machine has cores: `python -m benchmarks.scaling`.

Each fit runs on a small store whose chunks stand for large stretches of rows, one task each. A task does its
small work, and then waits until it has lasted as long as it would on that stretch. So workers mostly idle,
while the planning, the scheduler, the states that are sent and merged, and the client's own work are real.
What the client does for each row is not stretched, and nor is storage a limit.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import dask
from distributed import Client

import dml
from benchmarks.cluster import local_cluster
from benchmarks.data import write_forest
from benchmarks.report import machine, table
from benchmarks.stores import Dataset
from dml.engine.tasks import graph, planner, task_count

CHUNKS = 64
PROJECTED_WORKERS, PROJECTED_BYTES = 100, 10**13


@dataclass(frozen=True)
class Fit:
    model: Callable[[], Any]
    chunk: tuple[int, int]
    # Settings that send small data down the routes of large data.
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def data(self) -> Dataset:
        return Dataset(
            "forest", (CHUNKS * self.chunk[0], self.chunk[1]), self.chunk, write_forest, compressed=False
        )


FITS = {
    "PCA": Fit(lambda: dml.decomposition.PCA(20, svd_solver="covariance_eigh"), (1_000, 400)),
    "Ridge CV": Fit(lambda: dml.linear_model.RidgeCV(), (1_000, 400)),
    "Logistic regression": Fit(
        lambda: dml.linear_model.LogisticRegression(), (2_000, 100), {"dml.routes.logistic": "passes"}
    ),
    "Forest": Fit(
        lambda: dml.ensemble.RandomForestClassifier(12, max_depth=8, random_state=0),
        (4_000, 50),
        {"dml.memory-limit": "16MB"},
    ),
}


class Task(NamedTuple):
    # What it computes, and for how many cells; 1 for a task that reads no matrix.
    kind: str
    size: int
    cpu_seconds: float


class Timed(NamedTuple):
    seconds: float
    passes: int
    tasks: list[Task]


def stretch_tasks(seconds_a_unit: dict[str, float], dask_worker: Any) -> None:
    """Run on a worker: make each task last its size times its kind's seconds, and note what it took."""
    run = getattr(graph._Reader.__call__, "unstretched", graph._Reader.__call__)
    dask_worker.stretched_tasks = done = []

    def stretched(reader: Any, job: Any, *inputs: Any) -> Any:
        started, cpu = time.perf_counter(), time.thread_time()
        result = run(reader, job, *inputs)
        parts = [work.reduction for work in job.works] if reader.regions else [job.function]
        kind = " + ".join(sorted({type(part).__name__ for part in parts}))
        size = sum(len(region.rows) * len(region.columns) for region in reader.regions) or 1
        done.append(Task(kind, size, time.thread_time() - cpu))
        time.sleep(max(started + size * seconds_a_unit.get(kind, 0) - time.perf_counter(), 0))
        return result

    stretched.unstretched = run
    graph._Reader.__call__ = stretched


def _tasks_done(dask_worker: Any) -> list[Task]:
    return dask_worker.stretched_tasks


@contextmanager
def cluster_of(workers: int) -> Iterator[Client]:
    """Inside, each chunk is a task."""
    group = planner.group_tiles
    with (
        mock.patch.object(
            planner, "group_tiles", lambda source, wanted, axis, _: group(source, wanted, axis, 1)
        ),
        mock.patch.object(task_count.Effort, "tasks", lambda _, regions: regions),
        # Dask's profiler would take more of the cores than the waiting tasks do.
        dask.config.set({"distributed.worker.profile.enabled": False}),
        local_cluster(workers) as cluster,
        Client(cluster) as client,
    ):
        yield client


def timed(client: Client, name: str, folder: Path, seconds_a_unit: dict[str, float]) -> Timed:
    store, model = FITS[name].data.store(folder), FITS[name].model()
    client.run(stretch_tasks, seconds_a_unit)
    with dask.config.set({**FITS[name].settings, "dml.scratch": str(folder), "dml.progress": False}):
        started = time.perf_counter()
        model.fit(store.X, store.y)
        seconds = time.perf_counter() - started
    tasks = [task for own in client.run(_tasks_done).values() for task in own]
    return Timed(seconds, model.report_.passes, tasks)


def stretched_rates(tasks: list[Task], seconds: float) -> tuple[dict[str, float], float]:
    """Waits in proportion to the CPU time of each kind of task, that add up to `seconds`; and that factor."""
    sizes, times = defaultdict(int), defaultdict(float)
    for kind, size, cpu_seconds in tasks:
        sizes[kind] += size
        times[kind] += cpu_seconds
    factor = seconds / sum(times.values())
    return {kind: factor * times[kind] / sizes[kind] for kind in sizes}, factor


def on_one_worker(name: str, folder: Path, seconds: float, rates: Any, start: Any) -> tuple[Timed, float]:
    """The first fit loads the kernels, and the second sets the waits for the third and for the cluster."""
    try:
        with cluster_of(1) as client:
            timed(client, name, folder, {})
            rates[name], factor = stretched_rates(timed(client, name, folder, {}).tasks, seconds)
            start.wait()
            return timed(client, name, folder, rates[name]), factor
    except BaseException:
        start.abort()
        raise


def measure(
    names: list[str], workers: int, seconds: float, folder: Path
) -> dict[str, tuple[Timed, Timed, float]]:
    """The fits on one worker mostly wait, so they run beside each other and beside those on the cluster."""
    for name in names:
        FITS[name].data.store(folder)
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        shared = stack.enter_context(context.Manager())
        rates, start = shared.dict(), shared.Barrier(len(names) + 1)
        pool = stack.enter_context(ProcessPoolExecutor(len(names), context))
        stack.callback(start.abort)
        alone = {name: pool.submit(on_one_worker, name, folder, seconds, rates, start) for name in names}
        with cluster_of(workers) as client:
            for name in names:
                timed(client, name, folder, {})
            start.wait()
            together = {name: timed(client, name, folder, rates[name]) for name in names}
        return {name: (alone[name].result()[0], together[name], alone[name].result()[1]) for name in names}


def projected(waits: float, many: Timed, workers: int, stood_for: float) -> tuple[float, float]:
    """Seconds on one worker and on a hundred, for 10 TB in the most tasks that a pass has.

    What the cluster took beyond its share of the `waits` is taken to be serial, and to grow with the tasks.
    """
    work = waits * PROJECTED_BYTES / stood_for
    serial = max(many.seconds - waits / workers, 0) * task_count.MOST_TASKS / CHUNKS
    return work, work / PROJECTED_WORKERS + serial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "fits", nargs="*", choices=FITS, metavar="FIT", help=f"of {list(FITS)}; by default all"
    )
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=170, help="what each fit's tasks add up to")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="dml-scaling-") as folder:
        found = measure(options.fits or list(FITS), options.workers, options.seconds, Path(folder))
    measured, projection = [], []
    for name, (one, many, factor) in found.items():
        rows, columns = FITS[name].data.shape
        stood_for = 4 * rows * columns * factor
        counts = f"{stood_for / 1e9:,.1f} GB x {columns}", f"{many.passes}", f"{len(many.tasks):,}"
        times = f"{one.seconds:.1f}", f"{many.seconds:.1f}", f"{one.seconds / many.seconds:.1f}"
        measured.append([name, *counts, *times])
        work, seconds = projected(options.seconds, many, options.workers, stood_for)
        projection.append([name, f"{work / 3600:,.1f}", f"{seconds / 60:,.1f}", f"{work / seconds:.0f}"])
    print(f"{machine()}\n\nMeasured, with waits in place of the work, on single-threaded workers:\n")
    header = ["Fit", "Stands for", "Passes", "Tasks", "One worker (s)", f"{options.workers} (s)", "Gain"]
    print(table(header, measured))
    print("\nA projection, not a measurement: 10 TB of the same columns, if storage keeps up.\n")
    print(table(["Fit", "One worker (h)", f"{PROJECTED_WORKERS} workers (min)", "Gain"], projection))


if __name__ == "__main__":
    # Workers and the other processes find the functions under the module's name, not under __main__.
    from benchmarks.scaling import main as importable_main

    importable_main()
