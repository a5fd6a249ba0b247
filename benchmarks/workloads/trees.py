"""Random forests and AdaBoost. The error is the share of new rows labelled wrongly, or 1 - R² on them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import zarr

from benchmarks.data import FOREST, forest_signal, write_forest
from benchmarks.definitions import BLAS_THREADS, Benchmark, Results, Side, Workload
from benchmarks.meter import Meter
from benchmarks.peers import trees as peers
from benchmarks.stores import Store, load

TREES, DEPTH = 20, 12
CAP = 450_000_000
_NEW_ROWS = 20_000
# The peers use every core through their own setting, which OpenMP must allow.
_THREADS = BLAS_THREADS[:1]
_PEERS = {"intelex": peers.intelex, "xgboost": peers.xgboost, "lightgbm": peers.lightgbm}

Target = Callable[[np.ndarray], np.ndarray]


def _two_classes(signal: np.ndarray) -> np.ndarray:
    return (signal > 0).astype("i1")


def _ten_classes(signal: np.ndarray) -> np.ndarray:
    return np.digitize(signal, np.linspace(-2, 2, 9)).astype("i1")


def _values(signal: np.ndarray) -> np.ndarray:
    return signal.astype("f4")


@cache
def _new_rows(width: int) -> np.ndarray:
    return np.random.default_rng(2024).standard_normal((_NEW_ROWS, width), dtype="f4")


class _Predictions:
    """Made when the results are saved, after the clock has stopped."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self.model.predict(_new_rows(self.model.n_features_in_))


def _fit(estimator: Any, X: Any, y: Any) -> Any:
    return {"predicted": _Predictions(estimator.fit(X, y))}


def _error(target: Target, store: Store, results: Results) -> float:
    rows = _new_rows(zarr.open_array(store.X, mode="r").shape[1])
    truth, predicted = target(forest_signal(rows, np.random.default_rng(2025))), results["predicted"]
    if truth.dtype.kind == "f":
        return float(np.mean((predicted - truth) ** 2) / truth.var())
    return float(np.mean(predicted != truth))


def _dml(name: str, *arguments: Any, **options: Any) -> Any:
    from dml import ensemble

    return getattr(ensemble, name)(*arguments, random_state=0, **options)


def _dml_forest(kind: str, trees: int, depth: int | None) -> Any:
    return _dml(f"RandomForest{kind}", trees, max_depth=depth)


def _forest(name: str, about: str, target: Target, depth: int | None, tolerance: float) -> Workload:
    settings = "Regressor" if target is _values else "Classifier", TREES, depth
    data = replace(
        FOREST, name=f"forest{target.__name__}".replace("_", "-"), write=partial(write_forest, target=target)
    )
    return Workload(
        name,
        about,
        FOREST if target is _two_classes else data,
        partial(_dml_forest, *settings),
        _fit,
        partial(_error, target),
        tolerance,
        scikit_learn=partial(peers.scikit_learn, *settings),
        peers=[
            Side(peer, partial(peers.fit, partial(build, *settings), _fit), _THREADS)
            for peer, build in _PEERS.items()
        ],
    )


def _boosting(name: str, kind: str, like: Workload, tolerance: float) -> Workload:
    return replace(
        like,
        name=name,
        about=f"AdaBoost{kind} with its default 50 trees",
        estimator=partial(_dml, f"AdaBoost{kind}"),
        tolerance=tolerance,
        scikit_learn=partial(peers.adaboost, kind),
        peers=(),
    )


def _predict(build: Callable[..., Any], lazy: bool, store: Store, meter: Meter) -> Results:
    """The forest learns from the first fifth of the rows, untimed, and has predicted once."""
    assert store.y is not None
    X, y = load(store.X), load(store.y)
    forest = build("Classifier", TREES, DEPTH).fit(X[: len(X) // 5], y[: len(X) // 5])
    predicted = forest.predict(_new_rows(X.shape[1]))
    del X
    with meter:
        np.asarray(forest.predict(store.X if lazy else load(store.X)))
    return {"predicted": predicted}


def _fit_capped(store: Store, meter: Meter) -> Results:
    forest = _dml_forest("Classifier", 4, DEPTH)
    with meter:
        results = _fit(forest, store.X, store.y)
    meter.passes = forest.report_.passes
    return results


_binary = _forest("forest", f"{TREES} trees of depth {DEPTH}, two classes", _two_classes, DEPTH, 0.21)
_regression = _forest("forest-regression", f"{TREES} trees of depth {DEPTH}, values", _values, DEPTH, 0.4)
_large = replace(FOREST, shape=(1_200_000, 500), chunk_lengths=(5_000, None), compressed=False)

BENCHMARKS = [
    _binary,
    _regression,
    _forest("forest-classes", f"{TREES} trees of depth {DEPTH}, ten classes", _ten_classes, DEPTH, 0.722),
    _forest("forest-deep", f"{TREES} fully grown trees, two classes", _two_classes, None, 0.21),
    _boosting("adaboost", "Classifier", _binary, 0.25),
    _boosting("adaboost-regression", "Regressor", _regression, 0.4),
    Benchmark(
        "forest-predict",
        f"Label every row of the store with {TREES} trees of depth {DEPTH}",
        [
            Side("dml", partial(_predict, _dml_forest, True), is_dml=True),
            *(
                Side(peer, partial(_predict, build, False), _THREADS)
                for peer, build in {"scikit-learn": peers.scikit_learn, **_PEERS}.items()
            ),
        ],
        FOREST,
        _binary.error,
        0.22,
    ),
    Benchmark(
        "forest-capped",
        f"4 trees of depth {DEPTH} on 600 MB of bin codes, under a hard cap of {CAP // 10**6} MB and without",
        [Side("capped", _fit_capped, is_dml=True, cap=CAP), Side("uncapped", _fit_capped, is_dml=True)],
        _large,
        _binary.error,
        0.35,
    ),
]
