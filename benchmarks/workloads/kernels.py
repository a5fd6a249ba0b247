"""Kernel ridge, kernel PCA and kernel features. Both sides draw the same landmarks and cosines."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.data import write_forest, write_low_rank
from benchmarks.definitions import Results, Workload
from benchmarks.stores import Dataset, Store, load

LANDMARKS, AXES, CHECKED_ROWS, FOLDS = 1000, 10, 1000, 3
GAMMA, ALPHAS = 0.02, [0.01, 0.1, 1.0, 10.0]
RBF = {"kernel": "rbf", "gamma": GAMMA}

CURVED = Dataset("curved", (200_000, 50), (20_000, 50), partial(write_forest, target=np.float32))
FACTORS = Dataset("factors", (200_000, 50), (20_000, 50), write_low_rank)


def _class(library: str, path: str) -> Any:
    module, name = path.split(".")
    return getattr(import_module(f"{library}.{module}"), name)


def _after_features(library: str, features: str, last: str, **settings: Any) -> Any:
    first = _class(library, f"kernel_approximation.{features}")(
        gamma=GAMMA, n_components=LANDMARKS, random_state=0
    )
    return _class(library, "pipeline.make_pipeline")(first, _class(library, last)(**settings))


def _features_ridge(library: str, features: str = "Nystroem") -> Any:
    return _after_features(library, features, "linear_model.Ridge", fit_intercept=False)


def _kernel_ridge(library: str, **settings: Any) -> Any:
    return _class(library, "kernel_ridge.KernelRidge")(**RBF, **settings)


def _kernel_pca(library: str, **settings: Any) -> Any:
    return _class(library, "decomposition.KernelPCA")(AXES, **RBF, **settings)


def _search(library: str, model: Callable[[], Any], parameter: str) -> Any:
    return _class(library, "model_selection.GridSearchCV")(model(), {parameter: ALPHAS}, cv=FOLDS)


def _first_rows(X: Any) -> np.ndarray:
    if isinstance(X, str):
        return import_module("zarr").open_array(X, mode="r")[:CHECKED_ROWS]
    return np.asarray(X[:CHECKED_ROWS])


def _predict(model: Any, X: Any, y: Any) -> Results:
    return {"values": model.fit(X, y).predict(_first_rows(X))}


def _transform(model: Any, X: Any, y: Any) -> Results:
    # Signs are arbitrary.
    return {"values": np.abs(model.fit(X).transform(_first_rows(X)))}


def _scores(search: Any, X: Any, y: Any) -> Results:
    return {"values": search.fit(X, y).cv_results_["mean_test_score"]}


def _error(name: str, reference: Callable[[], Any], job: Any, store: Store, results: Results) -> float:
    """Against scikit-learn in float64, as a share of the largest value."""

    def in_float64() -> np.ndarray:
        X, y = (path and load(path).astype("f8") for path in (store.X, store.y))
        return job(reference(), X, y)["values"]

    truth = store.cached(name, in_float64)
    return float(np.abs(results["values"] - truth).max() / np.abs(truth).max())


def _workload(name: str, about: str, data: Dataset, rows: int, ours: Any, theirs: Any, job: Any) -> Workload:
    data = replace(data, shape=(rows, data.shape[1]))
    return Workload(name, about, data, ours, job, partial(_error, name, theirs, job), 1e-3, theirs)


_on_landmarks = partial(_kernel_ridge, "dml", n_landmarks=LANDMARKS)
_nystroem_ridge = partial(_features_ridge, "sklearn")

BENCHMARKS = [
    _workload(
        "kernel-ridge",
        f"RBF kernel ridge on {LANDMARKS:,} landmarks, beside Nystroem and Ridge",
        CURVED,
        200_000,
        _on_landmarks,
        _nystroem_ridge,
        _predict,
    ),
    _workload(
        "kernel-ridge-exact",
        "Exact RBF kernel ridge",
        CURVED,
        5_000,
        partial(_kernel_ridge, "dml"),
        partial(_kernel_ridge, "sklearn"),
        _predict,
    ),
    _workload(
        "kernel-ridge-search",
        f"GridSearchCV of kernel ridge on landmarks, {FOLDS} folds x {len(ALPHAS)} penalties",
        CURVED,
        20_000,
        partial(_search, "dml", _on_landmarks, "alpha"),
        partial(_search, "sklearn", _nystroem_ridge, "ridge__alpha"),
        _scores,
    ),
    _workload(
        "kernel-pca",
        f"{AXES} RBF kernel components on {LANDMARKS:,} landmarks, beside Nystroem and PCA",
        FACTORS,
        200_000,
        partial(_kernel_pca, "dml", n_landmarks=LANDMARKS),
        partial(_after_features, "sklearn", "Nystroem", "decomposition.PCA", n_components=AXES),
        _transform,
    ),
    _workload(
        "kernel-pca-exact",
        f"{AXES} exact RBF kernel components, beside ARPACK",
        FACTORS,
        5_000,
        partial(_kernel_pca, "dml"),
        partial(_kernel_pca, "sklearn", eigen_solver="arpack", random_state=0),
        _transform,
    ),
    *(
        _workload(
            f"kernel-{name}",
            f"A pipeline of {features} with {LANDMARKS:,} components, and Ridge",
            CURVED,
            200_000,
            partial(_features_ridge, "dml", features),
            partial(_features_ridge, "sklearn", features),
            _predict,
        )
        for name, features in (("nystroem", "Nystroem"), ("sampler", "RBFSampler"))
    ),
]
