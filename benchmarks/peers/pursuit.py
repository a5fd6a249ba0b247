"""Orthogonal matching pursuit without dml."""

from typing import Any

import numpy as np
import zarr

from benchmarks.definitions import Results
from benchmarks.meter import Meter
from benchmarks.stores import Store, dask_opener


class OnUnitColumns:
    """A scikit-learn pursuit on standardised columns, which it otherwise takes for granted. X is changed."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: np.ndarray, y: np.ndarray) -> "OnUnitColumns":
        X -= (means := X.mean(axis=0))
        lengths = np.sqrt(np.einsum("ij,ij->j", X, X))
        X /= lengths
        self.coef_ = self.model.fit(X, y - y.mean()).coef_ / lengths
        self.intercept_ = y.mean() - means @ self.coef_
        return self


def scikit_learn(k: int) -> Any:
    from sklearn.linear_model import OrthogonalMatchingPursuit

    return OnUnitColumns(OrthogonalMatchingPursuit(n_nonzero_coefs=k, fit_intercept=False))


def scikit_learn_cv(k: int, folds: int = 5) -> Any:
    from sklearn.linear_model import OrthogonalMatchingPursuitCV

    return OnUnitColumns(OrthogonalMatchingPursuitCV(max_iter=k, cv=folds))


def dask_scan_per_step(k: int, store: Store, meter: Meter) -> Results:
    """One pass for the columns' lengths, and one for each step."""
    from_zarr = dask_opener()
    with meter:
        X, y = from_zarr(store.X), np.asarray(zarr.open_array(store.y, mode="r"))
        deviations, y = X.std(axis=0).compute(), y - y.mean()
        residual, order, columns = y, [], np.empty((len(y), 0), X.dtype)
        for _ in range(k):
            order.append(int(np.argmax(np.abs((residual @ X).compute()) / deviations)))
            column = X[:, order[-1]].compute()
            columns = np.column_stack([columns, column - column.mean()])
            solution = np.linalg.lstsq(columns, y)[0]
            residual = y - columns @ solution
    coef = np.zeros(X.shape[1])
    coef[order] = solution
    return {"coef": coef}
