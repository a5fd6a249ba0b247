from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from dml.engine.tasks.blas import blas_shared_by, own_threads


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
