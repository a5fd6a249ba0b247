"""Passes over a matrix that is not stored, so that only the engine's own costs remain.

`python -m benchmarks.phantom` prints the sizes of a pass over 10 TB, and the bytes that two workers move.
"""

import pickle
import tracemalloc
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Client

from benchmarks.cluster import local_cluster
from benchmarks.report import table
from dml.engine.budget import Budget
from dml.engine.drive import drive
from dml.engine.matrix import Matrix
from dml.engine.passes.runner import Pass
from dml.engine.reduction import Panels, Reduction, Work
from dml.engine.solver import ask
from dml.engine.tasks.job import Job
from dml.engine.tasks.planner import plan_pass
from dml.engine.view import Form, View
from dml.storage.block import Block
from dml.storage.source import Reading, Source, Tile

CHUNK = 25_000, 1_000


class Phantom(Source):
    """Chunks of 100 MB of zeros, which take no memory and no time."""

    dtype = np.dtype(np.float32)

    def __init__(self, chunks: int) -> None:
        self.edges = CHUNK[0] * np.arange(chunks + 1), np.array([0, CHUNK[1]])

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Any]:
        return [np.broadcast_to(np.float32(0), CHUNK) for _ in tiles]


@dataclass(frozen=True)
class CountRows(Reduction[np.ndarray]):
    """Its state is padded to `size` bytes."""

    size: int = 8

    panels = Panels.ROWS

    def fold(self, state: Any, block: Block) -> np.ndarray:
        state = np.zeros(self.size // 8, np.int64) if state is None else state
        state[0] += block.shape[0]
        return state

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second

    def state_bytes(self, form: Form) -> int:
        return self.size


def count_rows(chunks: int, state_bytes: int = 8) -> np.ndarray:
    matrix = Matrix(Phantom(chunks))
    state = drive(ask(matrix, CountRows(state_bytes)), matrix)
    assert state[0] == matrix.shape[0]
    return state


def pass_over(chunks: int, reduction: Reduction, budget: Budget) -> Pass:
    work = Work(View(Phantom(chunks)), reduction)
    plan = plan_pass([work], budget)
    job = Job([work], plan.axis, plan.slab_lines)
    return Pass(job.source, job, Job.fold, Job.merge, plan.runs, plan.threads, subject=None)


def graph_sizes(plan: Callable[[], Pass]) -> dict[str, int]:
    """Of planning a pass and making its graph."""
    tracemalloc.start()
    try:
        graph = plan().graph()[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    sent = len(pickle.dumps(graph.tasks_for_cluster()))
    return {"readers": len(graph.readers), "tasks": len(graph.tasks), "graph": sent, "client memory": peak}


def bytes_moved(client: Client, job: Callable[[], Any]) -> dict[str, int]:
    """What the workers send during `job`, to each other and towards the client."""
    client.run(_start_counting)
    job()
    between, to_client = np.sum(list(client.run(_transfers).values()), axis=0).tolist()
    return {"between workers": between, "to the client": to_client}


def _start_counting(dask_worker: Any) -> None:
    # Dask's own log forgets all but the last transfers.
    dask_worker.transfer_outgoing_log = deque()


def _transfers(dask_worker: Any) -> list[int]:
    """The scheduler, which fetches for the client, gives no address."""
    log = dask_worker.transfer_outgoing_log
    return [sum(one["total"] for one in log if bool(one["who"]) == is_worker) for is_worker in (True, False)]


def main() -> None:
    # Workers find the classes under the module's name, not under __main__.
    from benchmarks.phantom import CountRows, count_rows

    state, rows = 100_000, []
    with local_cluster() as cluster, Client(cluster) as client:
        for chunks in (1_000, 100_000):
            sizes = graph_sizes(lambda n=chunks: pass_over(n, CountRows(state), Budget(8 * 10**9, 8, True)))
            moved = bytes_moved(client, lambda n=chunks: count_rows(n, state))
            rows.append({"chunks": chunks, **sizes, **moved})
    print(f"Chunks of 100 MB, and a state of {state:,} bytes. Sizes are in bytes.\n")
    print(table(list(rows[0]), [[f"{value:,}" for value in row.values()] for row in rows]))


if __name__ == "__main__":
    main()
