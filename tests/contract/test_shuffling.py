"""Shuffled inputs, behind random chains of lazy steps, give the answers of plain arrays in order."""

import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

import dml
from tests.contract.registry import CASES
from tests.contract.test_contract import NAMES, data, result, values
from tests.support.faults import slow

ROWS = np.array([f"row {number}" for number in range(120)], object)
COLUMNS = np.array(list("abcdefgh"), object)
QUICK = {"PCA", "LogisticRegression", "RidgeCV", "Pipeline", "KNeighborsRegressor", "BaggingClassifier"}


class Shuffler:
    def __init__(self, seed, folder):
        self.rng = np.random.default_rng(seed)
        self.paths = (str(folder / f"file{number}") for number in itertools.count())

    def written(self, data, suffixes=(".zarr", ".parquet", ".csv"), **names):
        dml.write(data, path := next(self.paths) + self.rng.choice(suffixes), **names)
        return path

    def vector(self, vector):
        """In another order, and in any of the forms that have names."""
        series = pd.Series(vector, ROWS).iloc[self.rng.permutation(len(ROWS))]
        if self.rng.random() < 0.3:
            return series
        return self.written(series.to_numpy(), row_names=series.index)

    def chain(self, X):
        """Steps that change no value and no order, so that only lost names can change an answer."""
        steps = [self.written, self._imputed, self._mapped, self._there_and_back, self._split_and_joined]
        for step in self.rng.choice(steps, 2):
            X = step(X)
        return X

    def _imputed(self, X):
        return dml.impute.SimpleImputer().fit_transform(X)

    def _mapped(self, X):
        negative = dml.preprocessing.FunctionTransformer(
            np.negative, np.negative, feature_names_out="one-to-one"
        )
        return negative.inverse_transform(negative.fit_transform(X))

    def _there_and_back(self, X):
        X = dml.open(X)
        mixed = X[self.rng.permutation(X.shape[0]), self.rng.permutation(X.shape[1])]
        return mixed[X.row_names, X.feature_names]

    def _split_and_joined(self, X):
        train, test = dml.model_selection.train_test_split(X, random_state=int(self.rng.integers(100)))
        return dml.concat([dml.open(test)[:, ::-1], train])[dml.open(X).row_names, dml.open(X).feature_names]

    def new_data(self, X):
        """The rows and columns in another order, beside a further column."""
        rows, columns = self.rng.permutation(len(X)), self.rng.permutation(X.shape[1] + 1)
        cells = da.from_array(np.c_[X, np.ones(len(X))][rows][:, columns], (50, -1))
        names = np.r_[COLUMNS[: X.shape[1]], ["other"]][columns]
        return self.chain(dml.open(cells, row_names=ROWS[rows], feature_names=names))


def named(X):
    return dml.open(da.from_array(X, (50, -1)), row_names=ROWS, feature_names=COLUMNS)


@pytest.mark.parametrize(
    "index", [pytest.param(n, id=name, marks=() if name in QUICK else slow) for n, name in enumerate(NAMES)]
)
def test_every_estimator(index, tmp_path):
    case, shuffler = CASES[index], Shuffler([0, index], tmp_path)
    X, y = data(case)
    weighted = has_fit_parameter(case.estimator, "sample_weight")
    weights = {"sample_weight": shuffler.rng.uniform(0.5, 2, len(X))} if weighted else {}
    reference = clone(case.estimator).fit(X, y, **weights)
    keyed = {name: shuffler.vector(vector) for name, vector in weights.items()}
    model = clone(case.estimator).fit(shuffler.chain(named(X)), shuffler.vector(y), **keyed)

    output, expected = result(model, new := shuffler.new_data(X)), values(result(reference, X))
    in_order = pd.Index(dml.open(output).row_names).get_indexer(ROWS)
    assert_allclose(values(output)[in_order], expected, atol=case.rtol * np.nanmax(np.abs(expected)))
    if hasattr(reference, "score"):
        assert_allclose(model.score(new, shuffler.vector(y)), reference.score(X, y), rtol=10 * case.rtol)


@pytest.mark.parametrize("name", [name for name in dml.metrics.__all__ if name != "get_scorer"])
def test_every_metric(name, tmp_path):
    shuffler, (X, y) = Shuffler(list(name.encode()), tmp_path), data(CASES[NAMES.index("Ridge")])
    regression = name.endswith(("error", "r2_score"))
    y, weights = y if regression else (y > 0).astype(int), shuffler.rng.uniform(0.5, 2, len(X))
    model = (dml.linear_model.Ridge() if regression else dml.linear_model.LogisticRegression()).fit(
        named(X), y
    )
    predict = model.predict_proba if name in ("log_loss", "roc_auc_score") else model.predict
    plain = values(predict(named(X)))
    expected = getattr(sklearn.metrics, name)(
        y, plain[:, 1] if plain.ndim == 2 else plain, sample_weight=weights
    )
    predicted = shuffler.written(predict(shuffler.new_data(X)))
    found = getattr(dml.metrics, name)(shuffler.vector(y), predicted, sample_weight=shuffler.vector(weights))
    assert_allclose(found, expected)


def test_scans_and_cross_validation(tmp_path):
    shuffler, (X, y) = Shuffler(0, tmp_path), data(CASES[NAMES.index("Ridge")])
    selection, ridge = dml.model_selection, dml.linear_model.Ridge()
    groups = shuffler.rng.integers(9, size=len(X))
    jobs = [
        lambda X, y, _: dml.feature_selection.correlation_scan(X, y).correlations,
        lambda X, y, _: dml.feature_selection.f_regression(X, y)[0],
        lambda X, y, groups: selection.cross_val_score(ridge, X, y, groups=groups, cv=3),
        lambda X, y, groups: values(selection.cross_val_predict(ridge, X, y, groups=groups, cv=3)),
    ]
    for job in jobs:
        found = job(shuffler.chain(named(X)), shuffler.vector(y), shuffler.vector(groups))
        assert_allclose(found, job(X, y, groups), atol=1e-9)
