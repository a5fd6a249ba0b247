"""The tests named `test_each_thread_*` hold for any BLAS, and `.ci/check-mkl` runs them with MKL."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from threadpoolctl import ThreadpoolController, threadpool_limits

import dml
from benchmarks.cluster import local_cluster
from dml.engine.tasks.blas import blas_shared_by, own_threads
from dml.engine.view import Transform
from dml.preprocessing import StandardScaler
from tests.support.faults import slow


def counts():
    return {library["num_threads"] for library in ThreadpoolController().select(user_api="blas").info()}


@pytest.fixture
def four_threads():
    """Set by a thread that then ends, so that no thread is left in control of the limit."""
    before = max(counts())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, 4, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, before, "blas").result()


def test_after_a_fit_one_task_can_set_the_limit_and_another_lift_it(four_threads):
    with blas_shared_by(2):
        assert counts() == {2}
    first, second = blas_shared_by(4), blas_shared_by(4)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert counts() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert counts() == {4}


def test_a_task_with_threads_of_its_own_leaves_blas_one(four_threads):
    def spread():
        with own_threads(8) as (threads, _):
            return threads, counts()

    with blas_shared_by(2), ThreadPoolExecutor(1) as pool:
        assert pool.submit(spread).result() == (2, {1})
    assert counts() == {4}


def test_the_users_own_limit_is_shared_out_and_kept():
    with threadpool_limits(4, "blas"):
        with blas_shared_by(2):
            assert counts() == {2}
        assert counts() == {4}


def seen_by_tasks():
    """The threads that BLAS may use in a pass, and in a lazy result."""

    @dataclass(frozen=True)
    class BlasThreads(Transform):
        def apply(self, block):
            return block.holding(np.full(block.shape, float(max(counts()))))

    # Large enough for several tasks.
    X = dml.open(da.zeros((4_000_000, 1), chunks=1_000_000)).then(BlasThreads())
    return StandardScaler().fit(X).mean_.item(), X.to_dask().max().compute()


def test_each_thread_of_a_pass_has_its_share(four_threads):
    with dask.config.set(num_workers=2):
        assert seen_by_tasks() == (2, 2)
    assert counts() == {4}


def test_each_thread_that_a_task_starts_has_one(four_threads):
    with own_threads(2) as (_, run):
        assert list(run(lambda _: counts(), range(3))) == [{1}] * 3
    assert counts() == {4}


@slow
def test_each_thread_of_a_worker_has_its_share():
    # A nanny leaves these as it finds them.
    variables = {f"{library}_NUM_THREADS": "2" for library in ("OMP", "OPENBLAS", "MKL")}
    with mock.patch.dict(os.environ, variables), local_cluster(1, threads=2) as pair, Client(pair) as client:
        assert seen_by_tasks() == (1, 1)
        assert client.gather([client.submit(counts, pure=False) for _ in range(4)]) == [{2}] * 4
