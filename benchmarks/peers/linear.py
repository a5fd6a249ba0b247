"""Ridge and the lasso without dml."""

import numpy as np

from benchmarks.definitions import Results
from benchmarks.meter import Meter
from benchmarks.stores import Store, load


def cvmatrix_search(X: np.ndarray, y: np.ndarray, alphas: np.ndarray, folds: int) -> Results:
    """float32 fold cross-products, one eigendecomposition a fold, and one product for its predictions."""
    from cvmatrix import CVMatrix

    products = CVMatrix(scale_X=False, scale_Y=False, dtype=np.float32, copy=False)
    products.fit(X, y[:, None])
    errors = np.zeros(len(alphas))
    for rows in np.array_split(np.arange(len(y)), folds):
        (gram, cross), (x_mean, _, y_mean, _) = products.training_XTX_XTY(rows)
        values, vectors = np.linalg.eigh(gram)
        coefs = vectors @ (vectors.T @ cross / (values[:, None] + alphas.astype("f4")))
        held = slice(rows[0], rows[-1] + 1)
        residuals = X[held] @ coefs + (y_mean - x_mean @ coefs) - y[held, None]
        errors += np.mean(residuals**2, axis=0, dtype="f8")
    alpha, n = alphas[errors.argmin()], len(y)
    x_sums = products.sum_X.astype("f8").ravel()
    gram = products.XTX - np.outer(x_sums, x_sums) / n + alpha * np.eye(len(x_sums))
    coef = np.linalg.solve(gram, products.XTY[:, 0] - x_sums * y.mean(dtype="f8"))
    return {"alpha": np.array(alpha), "coef": coef, "intercept": y.mean(dtype="f8") - x_sums @ coef / n}


def cvmatrix_ridge(alphas: np.ndarray, folds: int, store: Store, meter: Meter) -> Results:
    import cvmatrix  # noqa: F401

    with meter:
        return cvmatrix_search(load(store.X), load(store.y), alphas, folds)


def working_set_lasso(library: str, alpha: float, tol: float, store: Store, meter: Meter) -> Results:
    """`library` is skglm or celer. Compiling is not timed, and columns are loaded in the order they want."""
    from importlib import import_module

    import zarr

    lasso = import_module(library).Lasso
    small = np.asfortranarray(np.random.default_rng(0).standard_normal((50, 100), "f4"))
    lasso(alpha=alpha, tol=tol).fit(small, small[:, 0].copy())
    with meter, zarr.config.set({"array.order": "F"}):
        model = lasso(alpha=alpha, tol=tol).fit(load(store.X), load(store.y))
    return {"coef": model.coef_}
