import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    max_examples=25,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure(config):
    # xdist's workers inherit this. BLAS threads that wait for a busy core spin, and slow every test.
    if getattr(config.option, "numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def test_data():
    """The folder of public data sets with published results."""
    folder = os.environ.get("DML_TEST_DATA")
    if not folder:
        pytest.skip("DML_TEST_DATA is unset; it names the folder of public test data")
    if not Path(folder).is_dir():
        pytest.fail(f"DML_TEST_DATA is {folder}, which is not a folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes, shared by all tests. A test that kills workers starts its own."""
    from benchmarks.cluster import local_cluster

    with local_cluster() as running:
        yield running


@pytest.fixture
def client(cluster):
    """A Client of `cluster`, active for this test only."""
    from distributed import Client

    # A worker that restarts sets its thread variables in this process again.
    with mock.patch.dict(os.environ), Client(cluster) as active:
        yield active
