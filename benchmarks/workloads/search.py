"""GridSearchCV of ridge on the tall matrix: scored from moments, and scored from predictions."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.data import TALL
from benchmarks.definitions import BLAS_THREADS, Command, Results, Side, Workload
from benchmarks.families import family
from benchmarks.meter import Meter
from benchmarks.stores import Store, spans

FOLDS = 5
ALPHAS = np.logspace(0, 5, 20).tolist()
SQUARED, ABSOLUTE = "neg_mean_squared_error", "neg_mean_absolute_error"


def _search(library: str, scoring: str) -> Any:
    models, selection = (import_module(f"{library}.{name}") for name in ("linear_model", "model_selection"))
    return selection.GridSearchCV(models.Ridge(), {"alpha": ALPHAS}, scoring=scoring, cv=FOLDS)


def _fit(search: Any, X: Any, y: Any) -> Results:
    return {"scores": search.fit(X, y).cv_results_["mean_test_score"]}


def _ridge_path(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(gram)
    return vectors @ ((vectors.T @ cross)[:, None] / (values[:, None] + np.array(ALPHAS, gram.dtype)))


def _score(residuals: np.ndarray, scoring: str) -> np.ndarray:
    return -(np.square if scoring == SQUARED else np.abs)(residuals).sum(axis=0, dtype="f8")


def _folds(n: int) -> list[slice]:
    return [slice(rows[0], rows[-1] + 1) for rows in np.array_split(np.arange(n), FOLDS)]


def _with_cvmatrix(scoring: str, store: Store, meter: Meter) -> Results:
    """In float32, with one eigendecomposition for all the penalties of a fold."""
    from cvmatrix import CVMatrix

    with meter:
        X, y = (np.asarray(zarr.open_array(path, mode="r")) for path in (store.X, store.y))
        products = CVMatrix(scale_X=False, scale_Y=False, dtype=X.dtype.type, copy=False)
        products.fit(X, y)
        scores = np.zeros(len(ALPHAS))
        for rows in _folds(len(y)):
            (gram, cross), (x_mean, _, y_mean, _) = products.training_XTX_XTY(
                np.arange(rows.start, rows.stop)
            )
            coef = _ridge_path(gram, cross[:, 0])
            residuals = X[rows] @ coef + (y_mean - x_mean @ coef) - y[rows, None]
            scores += _score(residuals, scoring) / (FOLDS * len(residuals))
    return {"scores": scores}


def _float64_scores(store: Store, scoring: str) -> np.ndarray:
    X, y = zarr.open_array(store.X, mode="r"), np.asarray(zarr.open_array(store.y, mode="r"), "f8")

    def blocks(fold: slice) -> Iterator[np.ndarray]:
        for rows in spans(fold.start, fold.stop, 10_000):
            yield np.column_stack([X[rows], y[rows], np.ones(len(y[rows]))])

    folds, scores = _folds(len(y)), np.zeros(len(ALPHAS))
    grams = [sum(block.T @ block for block in blocks(fold)) for fold in folds]
    for fold, own in zip(folds, grams, strict=True):
        gram = sum(grams) - own
        mean = gram[-1, :-1] / gram[-1, -1]
        centred = gram[:-1, :-1] - gram[-1, -1] * np.outer(mean, mean)
        coef = np.vstack([_ridge_path(centred[:-1, :-1], centred[:-1, -1]), -np.ones(len(ALPHAS))])
        total = sum(_score((block[:, :-1] - mean) @ coef, scoring) for block in blocks(fold))
        scores += total / (FOLDS * own[-1, -1])
    return scores


def _score_error(scoring: str, store: Store, results: Results) -> float:
    """The largest relative error among the candidates' mean scores."""
    truth = store.cached(f"ridge-search-{scoring}", lambda: _float64_scores(store, scoring))
    return float(np.abs(results["scores"] / truth - 1).max())


def _save(search: Any, store: Store, output: Path) -> None:
    import_module("dml").save(search.fit(store.X, store.y), output / "model.zarr")


def _saved_scores(output: Path) -> Results:
    return {"scores": import_module("dml").load(output / "model.zarr").cv_results_["mean_test_score"]}


def _workload(name: str, scoring: str) -> Workload:
    options = ["--grid", f"alpha={','.join(map(str, ALPHAS))}", "--scoring", scoring]
    return Workload(
        name,
        f"GridSearchCV of ridge on a tall matrix, {FOLDS} folds x {len(ALPHAS)} penalties, by {scoring}",
        TALL,
        partial(_search, "dml", scoring),
        _fit,
        partial(_score_error, scoring),
        1e-4,
        scikit_learn=partial(_search, "sklearn", scoring),
        peers=[Side("cvmatrix", partial(_with_cvmatrix, scoring), BLAS_THREADS)],
        command=Command(
            lambda store, output: ["cv", "Ridge", store.X, store.y, *options, "-o", str(output)],
            _save,
            _saved_scores,
        ),
    )


BENCHMARKS = [_workload("ridge-search", SQUARED), family(_workload("ridge-search-mae", ABSOLUTE))[0]]
