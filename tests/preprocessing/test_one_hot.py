import dask
import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
import sklearn.model_selection
import sklearn.pipeline
import sklearn.preprocessing as reference
from sklearn.exceptions import FitFailedWarning

import dml
from dml.linear_model import Ridge
from dml.model_selection import GridSearchCV, cross_validate
from dml.pipeline import make_pipeline
from dml.preprocessing import OneHotEncoder
from tests.support import as_storage
from tests.support.parity import assert_same_output, dense

X = np.random.default_rng(0).poisson([0.5, 2, 4, 1], (80, 4)).astype(float)
X[:, 3] = X[:, 3] > 0
X[4::15, 1] = np.nan
NEW = np.vstack([X, [77, 0.5, np.nan, 1]])


@pytest.mark.filterwarnings("ignore:Found unknown")
@pytest.mark.parametrize("kind", ["zarr3", "dask-csr"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"drop": "first", "sparse_output": False, "dtype": np.float32},
        {"drop": "if_binary", "max_categories": 2, "handle_unknown": "infrequent_if_exist"},
        {"drop": [1, np.nan, 4, 0], "min_frequency": 3, "handle_unknown": "infrequent_if_exist"},
        {"min_frequency": 0.1, "max_categories": 4, "handle_unknown": "warn"},
        {"categories": [[0, 1, 9], [2], [3, 4], [0, 1]]},
    ],
)
def test_equals_scikit_learn(kind, options, tmp_path):
    options = {"handle_unknown": "ignore"} | options
    ours = OneHotEncoder(**options).fit(as_storage(kind, X, (30, 3), tmp_path))
    theirs = reference.OneHotEncoder(**options).fit(X)
    stored = as_storage(kind, NEW, (30, 3), tmp_path)
    assert_same_output(ours, theirs, stored, NEW)
    np.testing.assert_array_equal(ours.drop_idx_, theirs.drop_idx_)
    back = pd.DataFrame(dense(ours.inverse_transform(ours.transform(stored))))
    pd.testing.assert_frame_equal(back, pd.DataFrame(theirs.inverse_transform(theirs.transform(NEW))))


def test_text_in_a_data_frame(tmp_path):
    frame = pd.DataFrame(
        {"site": ["b", "a", None, "b"], "dose": [3, 1, 1, 2], "arm": pd.Categorical(list("xyxy"))}
    )
    dml.save(OneHotEncoder().fit(frame), tmp_path / "model.zarr")
    ours = dml.load(tmp_path / "model.zarr")
    assert_same_output(ours, reference.OneHotEncoder().fit(frame), frame, frame)
    assert list(ours.inverse_transform(ours.transform(frame))[1]) == ["a", 1, "y"]
    with pytest.raises(ValueError, match="'c' at row 0, column 0"):
        ours.transform(frame.assign(site="c"))


def test_text_goes_through_pipelines_and_each_fold_finds_its_own_categories():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.choice(["n", "s", "w", None], 60), "dose": rng.integers(3, size=60)})
    frame.loc[5, "site"], y = "once", rng.normal(size=60) + (frame.site == "s")
    options = {"handle_unknown": "ignore", "sparse_output": False}
    ours = make_pipeline(OneHotEncoder(**options), Ridge())
    theirs = sklearn.pipeline.make_pipeline(reference.OneHotEncoder(**options), sklearn.linear_model.Ridge())
    np.testing.assert_allclose(
        ours.fit(frame, y).predict(frame[9:12]), theirs.fit(frame, y).predict(frame[9:12])
    )
    folds = cross_validate(ours, frame, y, cv=2, return_estimator=True)
    scores = sklearn.model_selection.cross_val_score(theirs, frame, y, cv=2)
    np.testing.assert_allclose(folds["test_score"], scores)
    assert ["once" in list(fold[0].categories_[0]) for fold in folds["estimator"]] == [False, True]
    search = GridSearchCV(ours, {"onehotencoder": [ours[0], "passthrough"]}, cv=2)
    with pytest.warns(FitFailedWarning, match="X holds text"):
        assert search.fit(frame, y).score(frame, y) == pytest.approx(theirs.score(frame, y))


def test_large_integers_stay_apart():
    values = np.array([[2**60], [2**60 + 1]])
    np.testing.assert_array_equal(dense(OneHotEncoder().fit_transform(values)), np.eye(2))


def test_refusals(tmp_path):
    with pytest.raises(ValueError, match=r"77\.0 at row 80, column 0"):
        OneHotEncoder().fit(X).transform(as_storage("dask", NEW, (30, 3), tmp_path)).compute()
    with dask.config.set({"dml.memory-limit": "2MB"}), pytest.raises(MemoryError, match="column 1 has"):
        OneHotEncoder().fit(np.c_[np.zeros(5000), np.arange(5000)])
