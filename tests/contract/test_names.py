"""Every lazy result of every estimator has the names of its rows and columns."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import dml
from dml.engine.naming.keys import row_names_of
from tests.contract.registry import CASES
from tests.contract.test_contract import NAMES, data

METHODS = (
    *("transform", "predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples"),
    *("apply", "kneighbors", "kneighbors_graph", "staged_predict", "staged_predict_proba"),
    "staged_decision_function",
)


@pytest.mark.parametrize("case", CASES, ids=NAMES)
def test_lazy_results_keep_their_names(case):
    values, y = data(case)
    rows = [f"row {number}" for number in range(len(values))]
    names = {"row_names": rows, "feature_names": list("abcdefgh")}
    model = clone(case.estimator).fit(dml.open(values, **names), y)
    X = dml.open(da.from_array(values), **names)
    results = {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
    if "transform" in results:
        assert list(dml.open(results["transform"]).feature_names) == list(model.get_feature_names_out())
        if hasattr(model, "inverse_transform"):
            results["inverse_transform"] = model.inverse_transform(results["transform"])
            if results["inverse_transform"].dtype != object:
                assert list(dml.open(results["inverse_transform"]).feature_names) == names["feature_names"]
    if "predict_proba" in results:
        assert list(dml.open(results["predict_proba"]).feature_names) == list(map(str, model.classes_))
    for name, result in results.items():
        for array in [result] if isinstance(result, da.Array) else result:
            assert np.array_equal(row_names_of(array)(), rows), name


def test_unnamed_numbers_in_a_dask_index_are_names_as_in_pandas():
    X = pd.DataFrame({"a": np.arange(9.0) ** 2}, [105, 101, 108, 103, 100, 107, 102, 106, 104])
    model, y = dml.linear_model.LinearRegression(), 3 * X.a
    # from_pandas sorts the rows by their index.
    assert np.allclose(model.fit(dd.from_pandas(X, 2), y).coef_, 3)
    assert np.allclose(model.fit(X, dd.from_pandas(y, 2)).coef_, 3)
    assert dml.open(dd.from_pandas(X.reset_index(drop=True), 2)).row_names is None


def test_predictions_out_of_fold_keep_their_names():
    values, rows = np.arange(9.0) ** 2, list("abcdefghi")
    X, y = dml.open(da.from_array(values[:, None]), row_names=rows), pd.Series(3 * values, rows)[::-1]
    predicted = dml.model_selection.cross_val_predict(dml.linear_model.LinearRegression(), X, y, cv=3)
    assert dml.metrics.r2_score(y, predicted) == pytest.approx(1)
