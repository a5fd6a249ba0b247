"""GridSearchCV on the tall matrix, by a score that needs every held-out prediction."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.data import TALL
from benchmarks.definitions import Command, Results, Workload
from benchmarks.stores import Store, spans

FOLDS = 5
ALPHAS = np.logspace(0, 5, 20).tolist()
SCORING = "neg_mean_absolute_error"


def _search(library: str) -> Any:
    models, selection = (import_module(f"{library}.{name}") for name in ("linear_model", "model_selection"))
    return selection.GridSearchCV(models.Ridge(), {"alpha": ALPHAS}, scoring=SCORING, cv=FOLDS)


def _fit(search: Any, X: Any, y: Any) -> Results:
    return {"scores": search.fit(X, y).cv_results_["mean_test_score"]}


def _ridge_path(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(gram)
    return vectors @ ((vectors.T @ cross)[:, None] / (values[:, None] + np.array(ALPHAS, gram.dtype)))


def _folds(n: int) -> list[slice]:
    return [slice(rows[0], rows[-1] + 1) for rows in np.array_split(np.arange(n), FOLDS)]


def _float64_scores(store: Store) -> np.ndarray:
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
        total = sum(np.abs((block[:, :-1] - mean) @ coef).sum(axis=0) for block in blocks(fold))
        scores -= total / (FOLDS * own[-1, -1])
    return scores


def _score_error(store: Store, results: Results) -> float:
    """The largest relative error among the candidates' mean scores."""
    truth = store.cached("search-mae", lambda: _float64_scores(store))
    return float(np.abs(results["scores"] / truth - 1).max())


def _save(search: Any, store: Store, output: Path) -> None:
    import_module("dml").save(search.fit(store.X, store.y), output / "model.zarr")


def _saved_scores(output: Path) -> Results:
    return {"scores": import_module("dml").load(output / "model.zarr").cv_results_["mean_test_score"]}


_OPTIONS = "--grid", f"alpha={','.join(map(str, ALPHAS))}", "--scoring", SCORING

BENCHMARKS = [
    Workload(
        "search-mae",
        f"GridSearchCV of ridge on a tall matrix, {FOLDS} folds x {len(ALPHAS)} penalties, by absolute error",
        TALL,
        partial(_search, "dml"),
        _fit,
        _score_error,
        1e-4,
        scikit_learn=partial(_search, "sklearn"),
        command=Command(
            lambda store, output: ["cv", "Ridge", store.X, store.y, *_OPTIONS, "-o", str(output)],
            _save,
            _saved_scores,
        ),
    )
]
