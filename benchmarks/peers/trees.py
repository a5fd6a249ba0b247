"""Forests and AdaBoost without dml. Each forest draws as many rows and features as dml's."""

import math
from collections.abc import Callable
from typing import Any

from benchmarks.definitions import CORES, Results
from benchmarks.meter import Meter
from benchmarks.stores import Store, load

# The share of distinct rows in a bootstrap. XGBoost and LightGBM draw without replacement.
_DISTINCT = 1 - 1 / math.e
# scikit-learn's defaults: 7 of the 50 columns at each node for classes, and all for values.
_COLUMN_SHARE = {"Classifier": 7 / 50, "Regressor": 1.0}


def scikit_learn(kind: str, trees: int, depth: int | None) -> Any:
    from sklearn import ensemble

    return getattr(ensemble, f"RandomForest{kind}")(trees, max_depth=depth, n_jobs=CORES, random_state=0)


def intelex(kind: str, trees: int, depth: int | None) -> Any:
    from sklearnex import ensemble

    return getattr(ensemble, f"RandomForest{kind}")(trees, max_depth=depth, n_jobs=CORES, random_state=0)


def xgboost(kind: str, trees: int, depth: int | None) -> Any:
    import xgboost

    return getattr(xgboost, f"XGB{kind}")(
        n_estimators=1,
        num_parallel_tree=trees,
        learning_rate=1,
        max_depth=depth or 0,
        subsample=_DISTINCT,
        colsample_bynode=_COLUMN_SHARE[kind],
        reg_lambda=1e-5,
        min_child_weight=0,
        n_jobs=CORES,
    )


def lightgbm(kind: str, trees: int, depth: int | None) -> Any:
    import lightgbm

    return getattr(lightgbm, f"LGBM{kind}")(
        boosting_type="rf",
        n_estimators=trees,
        max_depth=depth or -1,
        num_leaves=2 ** (depth or 17),
        subsample=_DISTINCT,
        subsample_freq=1,
        feature_fraction_bynode=_COLUMN_SHARE[kind],
        min_child_samples=1,
        n_jobs=CORES,
        verbose=-1,
    )


def adaboost(kind: str) -> Any:
    from sklearn import ensemble

    return getattr(ensemble, f"AdaBoost{kind}")(random_state=0)


def fit(build: Callable[[], Any], job: Callable[..., Results], store: Store, meter: Meter) -> Results:
    """Loading is timed."""
    estimator = build()
    assert store.y is not None
    with meter:
        return job(estimator, load(store.X), load(store.y))
