"""Random projection of a square matrix."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.data import SQUARE
from benchmarks.definitions import DASK_THREADS, Command, Results, Side, Workload
from benchmarks.meter import Meter
from benchmarks.stores import Store, dask_opener

K = 512
CHECKED_ROWS = 32


def _estimator(package: str, kind: str) -> Any:
    from importlib import import_module

    return getattr(import_module(f"{package}.random_projection"), f"{kind}RandomProjection")(
        K, random_state=0
    )


def _project(projection: Any, X: Any, y: Any) -> Results:
    scores = projection.fit_transform(X)
    return {"scores": (scores.compute() if hasattr(scores, "compute") else scores)[:CHECKED_ROWS]}


def _dask_matmul(store: Store, meter: Meter) -> Results:
    opener = dask_opener()
    with meter:
        X = opener(store.X)
        matrix = np.random.default_rng(0).standard_normal((X.shape[1], K), np.float32) * K**-0.5
        scores = (X @ matrix).compute()
    return {"scores": scores[:CHECKED_ROWS]}


def _mean_distortion(store: Store, results: Results) -> float:
    """Of squared distances among the first rows. Chance alone gives about `sqrt(4 / (pi K))`, or 0.05."""
    from scipy.spatial.distance import pdist

    before = store.cached(
        f"distances-{CHECKED_ROWS}",
        lambda: pdist(zarr.open_array(store.X, mode="r")[:CHECKED_ROWS], "sqeuclidean"),
    )
    return float(np.abs(pdist(results["scores"], "sqeuclidean") / before - 1).mean())


def _save_model_and_scores(projection: Any, store: Store, output: Path) -> None:
    import dml

    dml.save(projection.fit(store.X), output / "model.zarr")
    dml.write(projection.transform(store.X), output / "scores.zarr")


def _saved_scores(output: Path) -> Results:
    import dml

    return {"scores": dml.open(output / "scores.zarr").to_dask()[:CHECKED_ROWS].compute()}


_sparse = Workload(
    "projection",
    f"Sparse sign projection of a square matrix to {K} columns",
    SQUARE,
    partial(_estimator, "dml", "Sparse"),
    _project,
    _mean_distortion,
    0.08,
    scikit_learn=partial(_estimator, "sklearn", "Sparse"),
    peers=[Side("dask-matmul", _dask_matmul, DASK_THREADS)],
    command=Command(
        lambda store, output: ["project", store.X, "-k", str(K), "-o", str(output)],
        _save_model_and_scores,
        _saved_scores,
    ),
)

BENCHMARKS = [
    _sparse,
    replace(
        _sparse,
        name="projection-gaussian",
        about=f"Gaussian projection of a square matrix to {K} columns",
        estimator=partial(_estimator, "dml", "Gaussian"),
        scikit_learn=partial(_estimator, "sklearn", "Gaussian"),
        command=None,
    ),
]
