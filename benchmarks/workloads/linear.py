"""Ridge and the lasso: cross-validated on the tall matrix, and the lasso on the wide one."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
import zarr

from benchmarks.data import TALL, WIDE
from benchmarks.definitions import BLAS_THREADS, Results, Side, Workload
from benchmarks.meter import Meter
from benchmarks.peers import linear as peers
from benchmarks.stores import Store, load, spans, tiles

FOLDS = 5
RIDGE_ALPHAS = np.logspace(-1, 5, 20)
RIDGE_OPTIONS = {"alphas": RIDGE_ALPHAS, "cv": FOLDS, "scoring": "neg_mean_squared_error"}
WIDE_ALPHA = 0.15
TOLERANCE = 1e-3

# From a centred cross-product of [X y], its row count and a penalty, to the true coefficients.
Solve = Callable[[np.ndarray, float, float], np.ndarray]


def _model(library: str, name: str, **options: Any) -> Any:
    return getattr(import_module(f"{library}.linear_model"), name)(**options)


def _fit(model: Any, X: Any, y: Any) -> Results:
    model.fit(X, y)
    return {"alpha": np.array(getattr(model, "alpha_", WIDE_ALPHA)), "coef": model.coef_}


def _grid_search(store: Store, meter: Meter) -> Results:
    from dml.linear_model import Ridge
    from dml.model_selection import GridSearchCV

    search = GridSearchCV(Ridge(), {"alpha": RIDGE_ALPHAS}, cv=FOLDS, scoring=RIDGE_OPTIONS["scoring"])
    with meter:
        search.fit(store.X, store.y)
    meter.passes = search.report_.passes
    return {"alpha": np.array(search.best_params_["alpha"]), "coef": search.best_estimator_.coef_}


def _fold_products(store: Store) -> np.ndarray:
    """Each fold's cross-product of `[X y 1]`, in float64."""
    X, y = zarr.open_array(store.X, mode="r"), load(store.y)
    edges = np.cumsum([0, *map(len, np.array_split(y, FOLDS))]).tolist()
    products = np.zeros((FOLDS, X.shape[1] + 2, X.shape[1] + 2))
    for product, (start, stop) in zip(products, pairwise(edges), strict=True):
        for rows in spans(start, stop, X.chunks[0]):
            table = np.column_stack([X[rows], y[rows], np.ones(rows.stop - rows.start)])
            product += table.T @ table
    return products


def _true_fit(solve: Solve, product: np.ndarray, alpha: float) -> np.ndarray:
    """The vector that turns `[X y 1]` into residuals."""
    count, sums = product[-1, -1], product[-1, :-1]
    vector = np.append(solve(product[:-1, :-1] - np.outer(sums, sums) / count, count, alpha), -1.0)
    return np.append(vector, -sums @ vector / count)


def _ridge(whole: np.ndarray, count: float, alpha: float) -> np.ndarray:
    return np.linalg.solve(whole[:-1, :-1] + alpha * np.eye(len(whole) - 1), whole[:-1, -1])


def _lasso(whole: np.ndarray, count: float, alpha: float) -> np.ndarray:
    factor = np.linalg.cholesky(whole).T * np.sqrt(len(whole) / count)
    options = {"fit_intercept": False, "precompute": True, "tol": 1e-12, "max_iter": 100_000}
    return _model("sklearn", "Lasso", alpha=alpha, **options).fit(factor[:, :-1], factor[:, -1]).coef_


def _search_error(solve: Solve, step: float, store: Store, results: Results) -> float:
    """The coefficients' relative error, or the share of held-out error that a neighbouring alpha would save.

    Neighbours on the grid are `step` times apart. The lasso's grid may end at its best value, so only larger
    alphas count.
    """
    folds = store.cached("fold-products", lambda: _fold_products(store))
    total, alpha = folds.sum(axis=0), float(results["alpha"])

    def held_out(alpha: float) -> float:
        vectors = [_true_fit(solve, total - fold, alpha) for fold in folds]
        return sum(vector @ fold @ vector for vector, fold in zip(vectors, folds, strict=True))

    truth = _true_fit(solve, total, alpha)[:-2]
    error = np.linalg.norm(results["coef"] - truth) / np.linalg.norm(truth)
    return float(max(error, held_out(alpha) / held_out(alpha * step) - 1))


def _optimality_error(store: Store, results: Results) -> float:
    """The worst violation of the lasso's KKT conditions, as a share of alpha."""
    X, coef = zarr.open_array(store.X, mode="r"), results["coef"].astype("f8")
    residual, slopes = load(store.y).astype("f8"), np.zeros(len(coef))
    for rows, columns in tiles(X.shape, X.chunks):
        if coef[columns].any():
            residual[rows] -= X[rows, columns] @ coef[columns]
    residual -= residual.mean()
    for rows, columns in tiles(X.shape, X.chunks):
        slopes[columns] += residual[rows] @ X[rows, columns] / (len(residual) * WIDE_ALPHA)
    return float(np.where(coef != 0, np.abs(slopes - np.sign(coef)), np.abs(slopes) - 1).max())


BENCHMARKS = [
    Workload(
        "ridge-cv",
        f"Ridge on a tall matrix, {FOLDS} folds x {len(RIDGE_ALPHAS)} penalties",
        TALL,
        partial(_model, "dml", "RidgeCV", **RIDGE_OPTIONS),
        _fit,
        partial(_search_error, _ridge, RIDGE_ALPHAS[1] / RIDGE_ALPHAS[0]),
        TOLERANCE,
        scikit_learn=partial(_model, "sklearn", "RidgeCV", **RIDGE_OPTIONS),
        peers=[
            Side("dml-grid-search", _grid_search, is_dml=True),
            Side("cvmatrix", partial(peers.cvmatrix_ridge, RIDGE_ALPHAS, FOLDS), BLAS_THREADS),
        ],
    ),
    Workload(
        "lasso-cv",
        f"LassoCV on a tall matrix, {FOLDS} folds x 100 penalties",
        TALL,
        partial(_model, "dml", "LassoCV", cv=FOLDS),
        _fit,
        partial(_search_error, _lasso, 1e3 ** (1 / 99)),
        TOLERANCE,
        scikit_learn=partial(_model, "sklearn", "LassoCV", cv=FOLDS, copy_X=False),
    ),
    Workload(
        "lasso-wide",
        f"The lasso on a wide matrix, alpha={WIDE_ALPHA}",
        WIDE,
        partial(_model, "dml", "Lasso", alpha=WIDE_ALPHA),
        _fit,
        _optimality_error,
        TOLERANCE,
        scikit_learn=partial(_model, "sklearn", "Lasso", alpha=WIDE_ALPHA, copy_X=False),
        peers=[
            Side(library, partial(peers.working_set_lasso, library, WIDE_ALPHA, tol), BLAS_THREADS)
            for library, tol in [("skglm", 1e-4), ("celer", 1e-5)]
        ],
    ),
]
