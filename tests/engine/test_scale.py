"""Counts and sizes at 100,000 chunks of 100 MB."""

from dataclasses import fields
from unittest import mock

import numpy as np
import pytest
from dask.sizeof import sizeof

from benchmarks.phantom import CountRows, Phantom, bytes_moved, count_rows, graph_sizes, pass_over
from dml.engine.budget import Budget
from dml.engine.passes.tile_writer import TileWriter
from dml.engine.reduction import Work
from dml.engine.report import Reads
from dml.engine.requests import reductions
from dml.engine.tasks.job import Partial
from dml.engine.tasks.planner import plan_pass
from dml.engine.view import View
from dml.reductions.moments import Moments
from tests.support.faults import slow

CHUNKS = 100_000
WORKER = Budget(8 * 10**9, 8, on_cluster=True)


def copying():
    source = Phantom(CHUNKS)
    return TileWriter(source, source.edges, print).as_pass(WORKER)


@pytest.mark.parametrize(
    "plan",
    [lambda: pass_over(CHUNKS, CountRows(8_000_000), WORKER), pytest.param(copying, marks=slow)],
    ids=["fit", "write"],
)
def test_the_graph_is_small_and_fills_a_hundred_workers(plan):
    sizes = graph_sizes(plan)
    assert sizes["readers"] >= 4 * 100 * WORKER.threads
    assert sizes["tasks"] < 8_200
    assert sizes["graph"] < 8_000_000
    assert sizes["client memory"] < 60_000_000


def test_large_states_do_not_leave_a_cluster_one_workers_tasks():
    gram = CountRows(800_000_000)
    assert len(pass_over(CHUNKS, gram, Budget(WORKER.limit, 1)).runs) == 1
    assert len(pass_over(CHUNKS, gram, Budget(WORKER.limit, 1, on_cluster=True)).runs) >= 4 * 100


@pytest.mark.parametrize("threads", [1, 8])
def test_a_cluster_gives_up_slabs_and_threads_before_its_tasks(threads):
    budget = Budget(425_000_000 * threads, threads, on_cluster=True)
    assert len(pass_over(CHUNKS // 10, CountRows(60_000_000), budget).runs) > 500


def test_dask_knows_the_size_of_a_state():
    state = Moments(*[np.zeros(10**5)] * len(fields(Moments)))
    assert sizeof(Partial([state, None], Reads())) == pytest.approx(len(vars(state)) * 8e5, rel=0.01)


def test_works_share_a_pass_only_while_it_fills_the_cluster():
    budget, view = Budget(WORKER.limit, 1, on_cluster=True), View(Phantom(2_000))
    works = [Work(view, CountRows(200_000_000)) for _ in range(12)]
    batches = list(reductions._batches([(work, plan_pass([work], budget)) for work in works], budget))
    assert all(len(layout.runs) > 8 for _, layout in batches)


@slow
def test_only_the_last_state_reaches_the_client(client):
    state = 100_000
    with mock.patch.dict("dask.config.config", dml={"progress": True}):
        moved = bytes_moved(client, lambda: count_rows(500, state))
    assert state <= moved["to the client"] < 1.1 * state
