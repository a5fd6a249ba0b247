"""Bagging of ridge models."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.data import TALL
from benchmarks.definitions import BLAS_THREADS, CORES, Results, Side, Workload
from benchmarks.meter import Meter
from benchmarks.stores import Store, load

RIDGES = 50


def _ridges() -> Any:
    from dml.ensemble import BaggingRegressor
    from dml.linear_model import Ridge

    return BaggingRegressor(Ridge(), RIDGES, random_state=0)


def _scikit_learn_ridges(jobs: int = 1) -> Any:
    from sklearn.ensemble import BaggingRegressor
    from sklearn.linear_model import Ridge

    return BaggingRegressor(Ridge(), RIDGES, n_jobs=jobs, random_state=0)


def _in_parallel(store: Store, meter: Meter) -> Results:
    bagging = _scikit_learn_ridges(CORES)
    with meter:
        return _fit_ridges(bagging, load(store.X), load(str(store.y)))


def _fit_ridges(bagging: Any, X: Any, y: Any) -> Results:
    members = zip(bagging.fit(X, y).estimators_, bagging.estimators_features_, strict=True)
    return {"coef": np.mean([ridge.coef_[np.argsort(columns)] for ridge, columns in members], axis=0)}


def _coefficient_error(store: Store, results: Results) -> float:
    """The largest distance of the members' mean coefficients from the true ones, which are 0 or 1 to 2."""
    return float(np.abs(results["coef"] - np.load(store.folder / "coef.npy")).max())


BENCHMARKS = [
    Workload(
        "bagging",
        f"{RIDGES} bagged ridge models on a tall matrix",
        replace(TALL, shape=(400_000, 200)),
        _ridges,
        _fit_ridges,
        _coefficient_error,
        0.5,
        scikit_learn=_scikit_learn_ridges,
        peers=[Side("scikit-learn-parallel", _in_parallel, BLAS_THREADS[-1:])],
    ),
]
