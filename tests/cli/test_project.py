import numpy as np
import pytest

import dml


@pytest.mark.parametrize("method", ["sparse", "gaussian", "orthogonal"])
def test_writes_the_model_and_named_scores(run, values, method):
    assert run.json(f"project in.zarr -k 4 --method {method} -o out")["output_shape"] == [60, 4]
    model, scores = dml.load("out/model.zarr"), dml.open("out/scores.zarr")
    assert type(model).__name__.lower().startswith(method)
    assert scores.row_names[59] == "r59"
    np.testing.assert_allclose(scores.to_dask().compute(), values @ model.components_.T)


def test_verify_reports_the_distortion(run, values):
    result = run.json("project in.zarr -k 6 --method orthogonal --eps 0.01 --verify -o out")
    assert result["distortion"]["max"] < 1e-12
    assert result["distortion"]["n_pairs"] == 60 * 59 // 2


def test_refusals_leave_no_output(run, values, tmp_path):
    assert "raise eps" in run.error("project in.zarr -o out")
    assert "--verify" in run.error("project in.zarr -k 3 --eps 0.2 -o out", status=2)
    assert run.json("project in.zarr -k 3 -o out --dry-run")["passes"] == 0
    values[7, 2] = np.nan
    dml.write(values, "holed.zarr")
    assert "NaN at row 7, column 2" in run.error("project holed.zarr -k 3 -o out")
    assert not (tmp_path / "out").exists()
