"""PCA without dml."""

from typing import Any

import numpy as np
import zarr

from benchmarks.definitions import CORES, Results
from benchmarks.meter import Meter
from benchmarks.stores import Store, dask_opener, spans


def scikit_learn(k: int, **options: Any) -> Any:
    from sklearn.decomposition import PCA

    return PCA(k, copy=False, random_state=0, **options)


def incremental(k: int, store: Store, meter: Meter) -> Results:
    from sklearn.decomposition import IncrementalPCA

    pca = IncrementalPCA(k, copy=False)
    with meter:
        X = zarr.open_array(store.X, mode="r")
        for rows in spans(0, X.shape[0], X.chunks[0]):
            pca.partial_fit(X[rows])
    return {"variances": pca.explained_variance_}


def dask_ml(k: int, store: Store, meter: Meter, **options: Any) -> Results:
    from dask_ml.decomposition import PCA

    from_zarr = dask_opener()
    with meter:
        pca = PCA(k, random_state=0, **options).fit(from_zarr(store.X))
    return {"variances": pca.explained_variance_}


def _gram_and_sums(block: np.ndarray) -> np.ndarray:
    return np.vstack([block.T @ block, np.ones(len(block), block.dtype) @ block])[None]


def dask_covariance(k: int, store: Store, meter: Meter) -> Results:
    """One pass of float32 products with no centring and no checks, then the top eigenpairs only."""
    from scipy.linalg import eigh
    from threadpoolctl import ThreadpoolController

    from_zarr, pools = dask_opener(), ThreadpoolController()
    with meter:
        X = from_zarr(store.X)
        n, p = X.shape
        parts = X.map_blocks(_gram_and_sums, new_axis=1, chunks=(1, p + 1, p), meta=np.empty((0, 0, 0), "f4"))
        total = parts.sum(axis=0).compute().astype("f8")
        gram, sums = total[:-1], total[-1]
        with pools.limit(limits=CORES):
            variances, _ = eigh((gram - np.outer(sums, sums) / n) / (n - 1), subset_by_index=(p - k, p - 1))
    return {"variances": variances[::-1]}


def scanpy_lazy(k: int, store: Store, meter: Meter) -> Results:
    """Its out-of-core route. The scores stay lazy, and a small fit beforehand compiles its kernels."""
    import scanpy

    def variances(X: Any) -> np.ndarray:
        return scanpy.pp.pca(X, n_comps=k, svd_solver="covariance_eigh", return_info=True)[3]

    from_zarr = dask_opener(sparse=True)
    variances(from_zarr(store.X)[:200, : k + 1])
    with meter:
        return {"variances": variances(from_zarr(store.X))}
