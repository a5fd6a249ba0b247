"""PCA of a sparse matrix in AnnData's layout."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import SPARSE
from benchmarks.definitions import DASK_THREADS, Command, Results, Side, Workload
from benchmarks.peers import pca as peers
from benchmarks.stores import Store, load, spans
from benchmarks.workloads.pca import TOLERANCE, fit_variances, save_model_and_scores, saved_variances

K = 50


def _estimator() -> Any:
    from dml.decomposition import PCA

    return PCA(K)


def _true_variances(store: Store) -> np.ndarray:
    X = load(store.X)
    means = X.sum(axis=0, dtype="f8") / X.shape[0]
    slabs = (X[rows].toarray() - means for rows in spans(0, X.shape[0], 10_000))
    return np.linalg.eigvalsh(sum(slab.T @ slab for slab in slabs))[::-1][:K] / (X.shape[0] - 1)


def _variance_error(store: Store, results: Results) -> float:
    truth = store.cached(f"variances-{K}", partial(_true_variances, store))
    return float(np.max(np.abs(results["variances"] / truth - 1)))


BENCHMARKS = [
    Workload(
        "pca-sparse",
        f"PCA of a CSR matrix that is 8% filled, k={K}",
        SPARSE,
        _estimator,
        fit_variances,
        _variance_error,
        TOLERANCE,
        scikit_learn=partial(peers.scikit_learn, K, svd_solver="arpack"),
        peers=[Side("scanpy", partial(peers.scanpy_lazy, K), DASK_THREADS)],
        command=Command(
            lambda store, output: ["pca", store.X, "-k", str(K), "-o", str(output)],
            save_model_and_scores,
            saved_variances,
        ),
    )
]
