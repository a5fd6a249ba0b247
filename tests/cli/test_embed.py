import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist, squareform

import dml


def scores(folder="out"):
    return dml.open(f"{folder}/scores.zarr").to_dask().compute()


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("-k 3 --metric cosine", dml.manifold.ClassicalMDS(3, metric="cosine")),
        ("--method mds --non-metric", dml.manifold.MDS(metric_mds=False)),
        (
            "--method isomap --neighbors 7 --landmarks 40 --seed 3",
            dml.manifold.Isomap(n_neighbors=7, n_landmarks=40, random_state=3),
        ),
    ],
)
def test_writes_the_model_and_named_scores(run, values, options, model):
    result = run.json(f"embed in.zarr {options} -o out")
    np.testing.assert_allclose(scores(), model.fit_transform(values), atol=1e-9)
    assert result["report"]["solver"] == model.report_.solver
    assert dml.open("out/scores.zarr").row_names[59] == "r59"
    run.json("transform out in.zarr -o again.zarr")
    np.testing.assert_allclose(dml.open("again.zarr").to_dask().compute(), scores(), atol=1e-9)


def test_a_named_table_of_distances(run, tmp_path):
    names, places = ["Ash", "Elm", "Oak", "Yew"], np.array([[0, 0], [3, 0], [0, 4], [3, 4]])
    table = pd.DataFrame(cdist(places, places), names, names)
    table.to_csv("d.csv")
    assert "Add --distances" in run.error("embed d.csv -o out", status=2)
    run.json("embed d.csv --distances -o out")
    assert list(dml.open("out/scores.zarr").row_names) == names
    np.testing.assert_allclose(pdist(scores()), pdist(places))
    table.loc["Elm", "Oak"] = 6
    table.to_csv("d.csv")
    assert "not symmetric" in run.error("embed d.csv --distances -o bad")
    assert not (tmp_path / "bad").exists()


def test_usage_and_fit(run, values):
    assert "--method isomap" in run.error("embed in.zarr --neighbors 3 -o out", status=2)
    assert run.json("embed in.zarr --method mds --landmarks 9 --dry-run")["solver"] == "landmark_smacof"
    assert run.json("fit isomap in.zarr --set n_neighbors=8 -o out")["report"]["solver"] == "isomap"


@pytest.mark.parametrize("name", ["eurodist", "UScitiesD"])
def test_the_cities_lie_where_r_puts_them(run, test_data, name):
    published = pd.read_csv(test_data / "cities" / f"{name}_published_cmdscale.csv", index_col=0)
    condensed = pd.read_csv(test_data / "cities" / f"{name}.csv")
    condensed.to_csv("condensed.csv", index=False)
    pd.DataFrame(squareform(condensed["x"]), published.index, published.index).to_csv("square.csv")
    for form in ("condensed", "square"):
        run.json(f"embed {form}.csv --distances -o {form}")
        np.testing.assert_allclose(
            scores(form) * np.sign(scores(form)[0] * published.values[0]), published, atol=1e-3
        )
