"""Logistic regression with default settings: tall, narrow, wide, multinomial, and with L1."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.data import FOREST, TALL, TARGET, WIDE, write_low_rank, write_target
from benchmarks.definitions import BLAS_THREADS, DASK_THREADS, Results, Side, Workload
from benchmarks.meter import Meter
from benchmarks.stores import Dataset, Store, dask_opener, load, tiles

TOLERANCE = 1e-4  # The default `tol` of both libraries
TRUE_COLUMNS = 30


def _pieces(path: str) -> Iterator[tuple[slice, slice, Any]]:
    X = zarr.open_array(path, mode="r")
    for rows, columns in tiles(X.shape, X.chunks):
        yield rows, columns, np.asarray(X[rows, columns], "f8")


def _scores(path: str, length: int, coef: np.ndarray) -> np.ndarray:
    scores = np.zeros((length, len(coef)))
    for rows, columns, values in _pieces(path):
        scores[rows] += values @ coef[:, columns].T
    return scores


def _write(values: Callable[[Dataset, Path], None], classes: int, dataset: Dataset, folder: Path) -> None:
    """Labels drawn from a logistic model of 30 columns, whose scores have a standard deviation of 2."""
    values(dataset, folder)
    (n, p), rng = dataset.shape, np.random.default_rng(TARGET)
    coef = np.zeros((classes, p))
    coef[:, rng.choice(p, TRUE_COLUMNS, replace=False)] = rng.standard_normal((classes, TRUE_COLUMNS))
    scores = _scores(str(folder / "X.zarr"), n, coef)
    scores -= scores.mean(axis=0)
    labels = (2 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1).astype("i1")
    write_target(folder / "y.zarr", labels, dataset.chunks[0])


def _labelled(data: Dataset, classes: int = 2) -> Dataset:
    return replace(data, name=f"{data.name}-{classes}-classes", write=partial(_write, data.write, classes))


def _estimator(**options: Any) -> Any:
    from dml.linear_model import LogisticRegression

    return LogisticRegression(**options)


def _scikit_learn(**options: Any) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(**options)


def _fit(estimator: Any, X: Any, y: Any) -> Results:
    estimator.fit(X, y)
    return {"coef": np.atleast_2d(estimator.coef_), "intercept": np.atleast_1d(estimator.intercept_)}


def _dask_ml(solver: str, store: Store, meter: Meter) -> Results:
    from dask_ml.linear_model import LogisticRegression

    from_zarr = dask_opener()
    with meter:
        X = from_zarr(store.X).rechunk({1: -1})
        return _fit(LogisticRegression(solver=solver), X, from_zarr(store.y).rechunk(X.chunks[:1]))


def _converged_scikit_learn(store: Store, meter: Meter) -> Results:
    """On wide data its default `tol` is met far from the minimum."""
    estimator = _scikit_learn(tol=1e-8, max_iter=1000)
    with meter:
        return _fit(estimator, load(store.X), load(str(store.y)))


def _largest_slope(store: Store, results: Results, l1: float = 0.0, l2: float = 1.0) -> float:
    """The largest derivative of the objective, over the number of rows: what scikit-learn's `tol` bounds."""
    coef, labels = results["coef"].astype("f8"), load(str(store.y))
    scores = _scores(store.X, len(labels), coef) + results["intercept"]
    scores = np.hstack([0 * scores, scores]) if len(coef) == 1 else scores
    residuals = np.exp(scores - scores.max(axis=1, keepdims=True))
    residuals /= residuals.sum(axis=1, keepdims=True)
    residuals[np.arange(len(labels)), labels] -= 1
    residuals, slopes = residuals[:, -len(coef) :], l2 * coef + l1 * np.sign(coef)
    for rows, columns, values in _pieces(store.X):
        slopes[:, columns] += residuals[rows].T @ values
    largest = max((np.abs(slopes) - l1 * (coef == 0)).max(), np.abs(residuals.sum(axis=0)).max())
    return float(largest / len(labels))


def _workload(name: str, about: str, data: Dataset, peers: list[Side], l1: float = 0.0) -> Workload:
    options = {"C": 1 / l1, "l1_ratio": 1.0} if l1 else {}
    return Workload(
        name,
        f"Logistic regression {about}",
        data,
        partial(_estimator, **options),
        _fit,
        partial(_largest_slope, l1=l1, l2=float(not l1)),
        TOLERANCE,
        scikit_learn=partial(_scikit_learn, **options),
        peers=peers,
    )


# dask-ml fits two classes only. These solvers are some 20 times as fast as its default, ADMM, and its L-BFGS
# fails with current SciPy.
_DASK_ML = [
    Side(f"dask-ml-{solver}", partial(_dask_ml, solver), DASK_THREADS)
    for solver in ("newton", "proximal_grad")
]
_CONVERGED = Side("scikit-learn-converged", _converged_scikit_learn, BLAS_THREADS[:1])
_TALL, _WIDE = _labelled(TALL), _labelled(WIDE)
_MANY = _labelled(Dataset("low-rank", (200_000, 200), (20_000, None), write_low_rank), 10)

BENCHMARKS = [
    _workload("logistic", "on a tall matrix", _TALL, _DASK_ML),
    _workload("logistic-narrow", "on 50 columns", _labelled(FOREST), _DASK_ML),
    _workload("logistic-wide", "on a wide matrix", _WIDE, [_CONVERGED]),
    _workload("logistic-multinomial", "with 10 classes", _MANY, []),
    _workload("logistic-l1", "with an L1 penalty, on a tall matrix", _TALL, [], l1=100.0),
    _workload("logistic-l1-wide", "with an L1 penalty, on a wide matrix", _WIDE, [], l1=30.0),
]
