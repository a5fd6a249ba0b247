"""Every lazy result of every estimator has the names of its rows and columns."""

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

import dml
from dml.engine.keys import row_names_of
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
