import dask
import numpy as np
import pytest
import sklearn.impute as reference

import dml
from dml.impute import SimpleImputer
from tests.support import as_storage, counted, to_zarr
from tests.support.parity import assert_same_output, dense, like

RANDOM = np.random.default_rng(0)
X = RANDOM.poisson(np.linspace(0.3, 6, 8), (60, 8)) - np.arange(8.0) // 5
X[:, :6][RANDOM.random((60, 6)) < 0.2] = np.nan
X[:, 2] = np.nan


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize("kind", ["zarr3", "dask-csr"])
@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent", "constant", np.ptp])
@pytest.mark.parametrize("flag", [False, True])
def test_equals_scikit_learn(kind, strategy, flag, tmp_path):
    options = {"strategy": strategy, "fill_value": 7, "add_indicator": flag}
    options["keep_empty_features"] = flag == (kind == "zarr3") and not callable(strategy)
    stored, values = as_storage(kind, X, (25, 3), tmp_path), like(kind, X)
    if callable(strategy):
        # scikit-learn hides a sparse column's zeros from a callable, and calls it on empty columns.
        options["strategy"] = lambda column: strategy(column) if len(column) else np.nan
    ours, theirs = SimpleImputer(**options).fit(stored), reference.SimpleImputer(**options).fit(X)
    np.testing.assert_allclose(ours.statistics_, theirs.statistics_.astype(float))
    assert_same_output(ours, theirs, stored, values)


@pytest.mark.parametrize("strategy", ["mean", "most_frequent"])
def test_a_marker_in_integer_genotypes(strategy, tmp_path):
    values = RANDOM.integers(-1, 3, (40, 30)).astype(np.int8)
    stored = to_zarr(tmp_path / "x.zarr", values, (16, 7))
    ours = SimpleImputer(missing_values=-1, strategy=strategy).fit(stored)
    assert_same_output(
        ours, reference.SimpleImputer(missing_values=-1, strategy=strategy).fit(values), stored, values
    )


@pytest.mark.parametrize("chunks", [(20, 4000), (400, 200)])
def test_means_of_wide_data_take_one_pass_on_any_chunking(chunks, tmp_path):
    values = RANDOM.integers(-1, 3, (400, 4000)).astype(np.int8)
    array, reads = counted(to_zarr(tmp_path / "x.zarr", values, chunks))
    with dask.config.set({"dml.memory-limit": "4MB"}):
        model = SimpleImputer().fit(dml.open(array, missing_value=-1))
    assert (model.report_.passes, set(reads.values())) == (1, {1})
    np.testing.assert_allclose(model.statistics_, np.ma.masked_equal(values, -1).mean(axis=0))


def test_medians_are_exact_when_the_data_exceeds_the_limit(tmp_path):
    values = RANDOM.normal(size=(10_000, 60))
    values[::7, ::3] = np.nan
    with dask.config.set({"dml.memory-limit": "4MB"}):
        model = SimpleImputer(strategy="median").fit(to_zarr(tmp_path / "x.zarr", values, (500, 60)))
    np.testing.assert_allclose(model.statistics_, np.nanmedian(values, axis=0), atol=1e-15)
    assert model.report_.passes == 2


def test_empty_columns_are_named_and_left_out():
    with pytest.warns(UserWarning, match=r"Skipping .* \['c'\]"):
        filled = SimpleImputer().fit_transform(dml.open(X, feature_names=list("abcdefgh")))
    assert dense(filled).shape == (60, 7)


def test_nan_beside_another_marker_is_refused():
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        SimpleImputer(missing_values=-1).fit([[-1.0], [np.nan]])
