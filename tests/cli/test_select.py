import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold

import dml
from dml.linear_model import OrthogonalMatchingPursuitCV
from tests.support import to_zarr
from tests.support.selection import least_squares


@pytest.fixture
def y(values, tmp_path):
    y = values[:, 1] - 6 * values[:, 4] + 0.1 * np.random.default_rng(1).normal(size=60)
    to_zarr(tmp_path / "y.zarr", y, (25,))
    return y


@pytest.mark.parametrize("method", ["omp", "forward", "backward", "best"])
def test_the_table_has_names_coefficients_and_residuals(run, values, y, method):
    rows = run.json(f"select in.zarr y.zarr -k 2 --method {method}")["selected"]
    assert [row["name"] for row in rows] == (["b", "e"] if method == "best" else ["e", "b"])
    coef, residual = least_squares(values, y, [row["column"] for row in rows])
    np.testing.assert_allclose([row["coefficient"] for row in rows], coef)
    first = residual if method == "best" else least_squares(values, y, [4])[1]
    np.testing.assert_allclose([row["residual"] for row in rows], [first @ first, residual @ residual])


def test_cv_keeps_the_model_the_ranking_and_the_curve(run, y):
    assert "coefficient" in run("select in.zarr y.zarr --cv 4 -k 3 -o out")
    model = dml.load("out/model.zarr")
    assert pd.read_csv("out/selected.csv").name.tolist() == model.selected_names_.tolist()
    np.testing.assert_allclose(pd.read_csv("out/cv.csv").mse, model.mse_path_.mean(axis=1))
    assert model.mse_path_.shape == (3, 4)


def test_cv_on_two_sorted_classes_is_stratified(run, values):
    labels = np.arange(60) >= 45
    pd.DataFrame({"kind": np.where(labels, "b", "a")}).to_csv("y.csv", index=False)
    run("select in.zarr y.csv --cv 4 -k 3 -o out")
    expected = OrthogonalMatchingPursuitCV(max_iter=3, cv=StratifiedKFold(4)).fit(values, labels)
    np.testing.assert_allclose(dml.load("out/model.zarr").mse_path_, expected.mse_path_)


def test_several_targets_are_ranked_by_name(run, values, y):
    dml.write(np.column_stack([y, values[:, 2], np.ones(60)]), "Y.zarr", feature_names=["u", "v", "w"])
    rows = run.json("select in.zarr Y.zarr --method mp")["selected"]
    assert [(row["target"], row["name"]) for row in rows if row["rank"] == 1] == [("u", "e"), ("v", "c")]


def test_a_dry_run_plans_and_mistakes_are_one_line(run, y, tmp_path):
    assert run.json("select in.zarr y.zarr --dry-run")["passes"] == 1
    to_zarr(tmp_path / "short.zarr", y[:9], (9,))
    assert "X has 60 rows, but Y has 9" in run.error("select in.zarr short.zarr")
    assert "--cv goes with" in run.error("select in.zarr y.zarr --cv 3 --method best", status=2)
    assert "y.zarr" in run.error("select in.zarr y.zarr -o y.zarr --overwrite")
    np.testing.assert_array_equal(dml.open("y.zarr").to_dask()[:, 0], y)
