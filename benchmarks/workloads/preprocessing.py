"""Fit a preprocessing step and transform the data with it, and a single-cell pipeline."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.data import FOREST, SPARSE, TALL
from benchmarks.definitions import Results, Workload
from benchmarks.stores import Dataset, Store, load

_QUARTER_TALL = replace(TALL, shape=(100_000, 1_000))


def _build(package: str, module: str, name: str, **parameters: Any) -> Any:
    return getattr(import_module(f"{package}.{module}"), name)(**parameters)


def _column_sums(step: Any, X: Any, y: Any) -> Results:
    """Of the output's squares, so that all of it is computed."""
    out = step.fit_transform(X)
    if hasattr(out, "map_blocks"):
        parts = out.map_blocks(
            _squares, chunks=((1,) * out.numblocks[0], out.chunks[1]), meta=np.empty((0, 0))
        )
        return {"values": parts.compute().sum(axis=0)}
    return {"values": _squares(out)[0]}


def _squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", values, values, dtype=float)[None, :]


def _scores(selector: Any, X: Any, y: Any) -> Results:
    return {"values": selector.fit(X, y).scores_}


def _k_best(package: str) -> Any:
    module = import_module(f"{package}.feature_selection")
    return module.SelectKBest(module.f_regression, k=30)


def _single_cell(package: str) -> Any:
    build = partial(_build, package)
    steps = [
        build("preprocessing", "Normalizer", norm="l1"),
        build("preprocessing", "FunctionTransformer", func=np.log1p),
        build("feature_selection", "VarianceThreshold"),
        build("preprocessing", "StandardScaler", with_mean=False),
        build("decomposition", "PCA", n_components=20, svd_solver="covariance_eigh"),
    ]
    return import_module(f"{package}.pipeline").make_pipeline(*steps)


def _variances(pipeline: Any, X: Any, y: Any) -> Results:
    return {"values": pipeline.fit(X)[-1].explained_variance_}


def _error(name: str, peer: Any, job: Any, store: Store, results: Results) -> float:
    """Against scikit-learn in float64, relative to the largest value."""
    truth = store.cached(
        name, lambda: job(peer(), load(store.X).astype(float), store.y and load(store.y))["values"]
    )
    return float(np.abs(results["values"] - truth).max() / np.abs(truth).max())


def _workload(name: str, about: str, data: Dataset, build: Any, job: Any = _column_sums) -> Workload:
    ours, peer = partial(build, "dml"), partial(build, "sklearn")
    return Workload(name, about, data, ours, job, partial(_error, name, peer, job), 1e-4, scikit_learn=peer)


def _step(
    suffix: str, data: Dataset, name: str, module: str = "preprocessing", **parameters: Any
) -> Workload:
    build = partial(_build, module=module, name=name, **parameters)
    return _workload(f"preprocessing{suffix}", f"{name}: fit, transform and sum the squares", data, build)


BENCHMARKS = [
    _step("", _QUARTER_TALL, "StandardScaler"),
    _step("-normalizer", _QUARTER_TALL, "Normalizer"),
    _step("-mean", _QUARTER_TALL, "SimpleImputer", "impute"),
    _step("-median", FOREST, "SimpleImputer", "impute", strategy="median"),
    _step("-polynomial", replace(FOREST, shape=(100_000, 50)), "PolynomialFeatures"),
    _step("-spline", FOREST, "SplineTransformer"),
    _workload("preprocessing-select", "SelectKBest with f_regression", _QUARTER_TALL, _k_best, _scores),
    _workload(
        "preprocessing-single-cell",
        "Normalise, log1p, drop constant genes, scale and PCA, on sparse counts",
        replace(SPARSE, shape=(100_000, 2_000)),
        _single_cell,
        _variances,
    ),
]
