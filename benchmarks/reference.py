"""True answers in float64, from plain NumPy and in bounded memory. None of this uses dml."""

from collections.abc import Iterator

import numpy as np
import zarr

from benchmarks.stores import spans, tiles

READ_BYTES = 1_000_000_000
SLAB_BYTES = 200_000_000
LARGEST_GRAM = 4096


def column_means(X: zarr.Array) -> np.ndarray:
    sums = np.zeros(X.shape[1])
    for rows, columns in tiles(X.shape, X.chunks):
        sums[columns] += np.sum(X[rows, columns], axis=0, dtype="f8")
    return sums / X.shape[0]


def _centred_slabs(X: zarr.Array, means: np.ndarray) -> Iterator[np.ndarray]:
    """The centred matrix, transposed if it is wide, some whole rows at a time."""
    n, p = X.shape
    long, short = max(n, p), min(n, p)
    for span in spans(0, long, max(1, READ_BYTES // (X.dtype.itemsize * short))):
        panel = X[span] if n >= p else np.asarray(X[:, span]).T
        offsets = np.broadcast_to(means if n >= p else means[span, None], panel.shape)
        for rows in spans(0, len(panel), max(1, SLAB_BYTES // (8 * short))):
            yield panel[rows] - offsets[rows]


def principal_variances(path: str, k: int) -> np.ndarray:
    """The k largest eigenvalues of the covariance, each to a relative 1e-9 or better."""
    X = zarr.open_array(path, mode="r")
    means = column_means(X)
    if min(X.shape) <= LARGEST_GRAM:
        values = np.linalg.eigvalsh(sum(slab.T @ slab for slab in _centred_slabs(X, means)))[::-1][:k]
    else:
        values = _subspace_iteration(X, means, k)
    return values / (X.shape[0] - 1)


def _subspace_iteration(X: zarr.Array, means: np.ndarray, k: int) -> np.ndarray:
    image = np.random.default_rng(0).standard_normal((min(X.shape), k + 100))
    for _ in range(100):
        basis = np.linalg.qr(image).Q
        image = sum(slab.T @ (slab @ basis) for slab in _centred_slabs(X, means))
        values, vectors = np.linalg.eigh(basis.T @ image)
        values, vectors = values[::-1][:k], vectors[:, ::-1][:, :k]
        # Some true eigenvalue lies within its residual of each estimate.
        if np.all(np.linalg.norm(image @ vectors - basis @ vectors * values, axis=0) <= 1e-9 * values):
            return values
    raise RuntimeError("the reference eigenvalues did not converge")
