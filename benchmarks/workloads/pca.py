"""PCA of a tall and of a square matrix, and of stores ten times larger than a hard memory cap."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks import reference
from benchmarks.data import SQUARE, TALL, write_low_rank
from benchmarks.definitions import BLAS_THREADS, DASK_THREADS, Benchmark, Command, Results, Side, Workload
from benchmarks.meter import Meter
from benchmarks.peers import pca as peers
from benchmarks.stores import Dataset, Store

K = 20
TOLERANCE = 1e-4  # PCA's default `tol`
CAP = 450_000_000


def _estimator() -> Any:
    from dml.decomposition import PCA

    return PCA(K)


def fit_variances(pca: Any, X: Any, y: Any) -> Results:
    return {"variances": pca.fit(X).explained_variance_}


def variance_error(store: Store, results: Results) -> float:
    """The largest relative error among the variances."""
    truth = store.cached(f"variances-{K}", lambda: reference.principal_variances(store.X, K))
    return float(np.max(np.abs(results["variances"] / truth - 1)))


def save_model_and_scores(pca: Any, store: Store, output: Path) -> None:
    import dml

    dml.save(pca.fit(store.X), output / "model.zarr")
    dml.write(pca.transform(store.X), output / "scores.zarr")


def saved_variances(output: Path) -> Results:
    import dml

    return {"variances": dml.load(output / "model.zarr").explained_variance_}


def _checked_rows(n: int) -> np.ndarray:
    return np.linspace(0, n - 1, 32).astype(int)


def _fit_and_write_scores(store: Store, meter: Meter) -> Results:
    from dml import write

    pca, output = _estimator(), meter.scratch / "scores.zarr"
    with meter:
        write(pca.fit(store.X).transform(store.X), output)
    scores = zarr.open_array(output, mode="r")
    return {
        "variances": pca.explained_variance_,
        "components": pca.components_,
        "scores": np.stack([scores[row] for row in _checked_rows(scores.shape[0])]),
    }


def _variance_and_score_error(store: Store, results: Results) -> float:
    """Also checks 32 evenly spaced rows of scores, relative to each component's standard deviation."""
    X = zarr.open_array(store.X, mode="r")
    centred = store.cached(
        "centred-rows", lambda: X.oindex[_checked_rows(X.shape[0])] - reference.column_means(X)
    )
    errors = np.abs(results["scores"] - centred @ results["components"].T) / np.sqrt(results["variances"])
    return float(np.max([variance_error(store, results), errors.max()]))


def _capped(name: str, shape: tuple[int, int], chunks: tuple[int | None, int | None]) -> Side:
    data = Dataset("capped", shape, chunks, write_low_rank, int(np.argmax(shape)), compressed=False)
    return Side(name, _fit_and_write_scores, is_dml=True, data=data, cap=CAP)


_tall = Workload(
    "pca-tall",
    f"PCA of a tall matrix, k={K}",
    TALL,
    _estimator,
    fit_variances,
    variance_error,
    TOLERANCE,
    scikit_learn=partial(peers.scikit_learn, K),
    peers=[
        Side("dask-covariance", partial(peers.dask_covariance, K), DASK_THREADS),
        Side("dask-ml", partial(peers.dask_ml, K, svd_solver="full"), DASK_THREADS),
        Side("incremental-pca", partial(peers.incremental, K), BLAS_THREADS),
    ],
    command=Command(
        lambda store, output: ["pca", store.X, "-k", str(K), "-o", str(output)],
        save_model_and_scores,
        saved_variances,
    ),
)
_randomized = partial(peers.dask_ml, K, svd_solver="randomized")

BENCHMARKS = [
    _tall,
    replace(
        _tall,
        name="pca-square",
        about=f"PCA of a square matrix in 2-D chunks, k={K}",
        data=SQUARE,
        peers=[
            Side("dask-ml", _randomized, DASK_THREADS),
            # Its default of no power iterations is far from accurate, and four are worse than two.
            Side("dask-ml-iterated", partial(_randomized, iterated_power=2), DASK_THREADS),
        ],
    ),
    Benchmark(
        "pca-capped",
        f"Fit PCA with k={K} and write the scores, under a hard cap of {CAP // 10**6} MB",
        [
            _capped("tall-row-chunks", (1_140_000, 1_000), (2_500, None)),
            _capped("tall-column-chunks", (1_140_000, 1_000), (None, 2)),
            _capped("wide-row-chunks", (4_000, 285_000), (8, None)),
            _capped("wide-column-chunks", (4_000, 285_000), (None, 625)),
        ],
        error=_variance_and_score_error,
        tolerance=TOLERANCE,
    ),
]
