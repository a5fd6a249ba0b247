"""A pass over small chunks at a URL, with and without a delay before each answer."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import write_low_rank
from benchmarks.definitions import Benchmark, Results, Side
from benchmarks.meter import Meter
from benchmarks.stores import Dataset, Store
from benchmarks.workloads.pca import TOLERANCE, K, variance_error

DELAY = 0.05
DATA = Dataset("small-chunks", (200_000, 1_000), (250, None), write_low_rank)
# No credentials are looked for.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
}


@contextmanager
def _served(store: Store, protocol: str, delay: float) -> Iterator[tuple[str, dict[str, Any]]]:
    script = Path(__file__).parent.parent / "slow_server.py"
    command = [sys.executable, script, store.folder.parent, str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            endpoint, path = (
                f"http://127.0.0.1:{int(server.stdout.readline())}",
                f"{store.folder.name}/X.zarr",
            )
            if protocol == "s3":
                yield f"s3://{path}", {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
            else:
                yield f"{endpoint}/{path}", {}
        finally:
            server.kill()


def _fit(protocol: str, delay: float, on_workers: bool, store: Store, meter: Meter) -> Results:
    from distributed import Client

    import dml
    from benchmarks.cluster import local_cluster
    from dml.decomposition import PCA

    def connect() -> None:
        """Imports, and the setting up of a client, are not timed. Opening the store is."""
        PCA(1).fit(np.eye(3))
        dml.open(url, storage_options=options)

    with ExitStack() as stack:
        url, options = stack.enter_context(_served(store, protocol, delay))
        connect()
        if on_workers:
            stack.enter_context(Client(stack.enter_context(local_cluster()))).run(connect)
        with meter:
            pca = PCA(K).fit(dml.open(url, storage_options=options))
    meter.passes = pca.report_.passes
    return {"variances": pca.explained_variance_}


def _benchmark(name: str, protocol: str, on_workers: bool = False) -> Benchmark:
    sides = [
        Side(side, partial(_fit, protocol, delay, on_workers), is_dml=True, environment=ENVIRONMENT)
        for side, delay in {"no-delay": 0, f"{DELAY * 1000:.0f}-ms": DELAY}.items()
    ]
    where = ", on two workers" if on_workers else ""
    about = f"Opening and PCA (k={K}, one pass) over 1 MB chunks at an {protocol}:// URL{where}"
    return Benchmark(name, about, sides, DATA, variance_error, TOLERANCE)


BENCHMARKS = [
    _benchmark("object-store", "s3"),
    _benchmark("object-store-workers", "s3", on_workers=True),
    _benchmark("object-store-http", "http"),
]
