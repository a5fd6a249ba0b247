"""The two-worker cluster of the benchmarks and the tests."""

import os
from unittest import mock

import dask
from distributed import LocalCluster


def local_cluster(workers: int = 2, threads: int = 1) -> LocalCluster:
    """Start worker processes, with every port on 127.0.0.1."""
    # A Nanny writes OMP_NUM_THREADS=1 and the like into the environment of the process that starts it.
    # Its malloc setting is removed, as docs/running.md advises.
    untrimmed = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
    with mock.patch.dict(os.environ), dask.config.set(untrimmed):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        )
