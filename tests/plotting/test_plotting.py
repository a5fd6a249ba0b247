import base64
import re
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure

import dml
from dml import plotting
from dml.decomposition import PCA
from dml.linear_model import OrthogonalMatchingPursuit, OrthogonalMatchingPursuitCV, Ridge, RidgeCV
from dml.model_selection import GridSearchCV
from dml.pipeline import make_pipeline

NAMES = ["<script>x</script>", r"$\frac$", "=1+1", "基因", "e", "f"]
VALUES = np.random.default_rng(0).normal(size=(80, 6)) * [9, 5, 3, 2, 1, 0.5]
X, y = dml.open(VALUES, feature_names=NAMES), VALUES[:, 2] * 3 + VALUES[:, 0] / 2 + np.cos(np.arange(80))


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def pca():
    return PCA(3).fit(X)


def texts(labels):
    return [label.get_text() for label in labels]


def test_scree(pca, ax):
    plotting.scree(pca, ax=ax)
    assert [bar.get_height() for bar in ax.patches] == pytest.approx(100 * pca.explained_variance_ratio_)
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(100 * pca.explained_variance_ratio_.sum())


def test_loadings_are_named_through_a_pipeline(pca, ax):
    plotting.loadings(make_pipeline(PCA(3), Ridge()).fit(X, y), 2, top=1, ax=ax)
    assert texts(ax.get_yticklabels()) == ["=1+1"]
    assert ax.patches[0].get_width() == pytest.approx(pca.components_[2, 2])


def test_scores_of_a_store(pca, ax, tmp_path):
    dml.write(X, tmp_path / "x.zarr")
    plotting.scores(pca, tmp_path / "x.zarr", components=(2, 0), color=np.where(y > 0, "_up", "down"), ax=ax)
    drawn, expected = np.array(ax.collections[0].get_offsets()), pca.transform(X)[:, [2, 0]]
    assert drawn[drawn[:, 0].argsort()] == pytest.approx(expected[expected[:, 0].argsort()])
    assert texts(ax.get_legend().get_texts()) == ["_up", "down"]
    assert ax.get_xlabel().startswith("PC3 (")


def test_many_rows_are_counted(ax):
    points = np.random.default_rng(0).normal(size=(30_000, 2)) ** [1, 2]
    (image,) = plotting.scores(points, ax=ax).images
    left, right, bottom, top = image.get_extent()
    expected = np.histogram2d(*points.T[::-1], 200, [(bottom, top), (left, right)])[0]
    assert np.array_equal(image.get_array().filled(0), expected)


def test_component_images(pca):
    plt.switch_backend("agg")
    figure = plotting.component_images(pca, (2, 3), components=[1])
    assert figure.axes[0].images[0].get_array().data == pytest.approx(pca.components_[1].reshape(2, 3))
    maps = xarray.DataArray([[[1.0, 2.0], [3.0, 4.0]]], {"lat": [10, -10]}, ("mode", "lat", "lon"))
    assert plotting.component_images(maps).axes[0].collections[0].get_array().tolist() == [[3, 4], [1, 2]]
    pacific = plotting.component_images(maps.assign_coords(lon=[175, -175]))
    assert pacific.axes[0].get_xlim() == (170, 190)
    plt.close("all")
    with pytest.raises(ValueError, match="product of 6"):
        plotting.component_images(pca, (2, 2))


def test_selection_path(ax):
    model = OrthogonalMatchingPursuit(n_nonzero_coefs=2).fit(X, y)
    plotting.selection_path(model, ax=ax)
    assert texts(ax.get_xticklabels()) == ["(none)", "=1+1", NAMES[0]]
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(100 * (1 - model.score(X, y)))


@pytest.mark.parametrize(
    ("model", "means", "best"),
    [
        (OrthogonalMatchingPursuitCV(), lambda m: m.mse_path_.mean(axis=1), lambda m: m.n_nonzero_coefs_),
        (RidgeCV([100, 1]), lambda m: m.scores_.mean(axis=1)[::-1], lambda m: m.alpha_),
        (
            GridSearchCV(Ridge(), {"alpha": [1, 10, 1000]}),
            lambda m: m.cv_results_["mean_test_score"],
            lambda m: m.best_params_["alpha"],
        ),
    ],
)
def test_cv_curve(model, means, best, ax):
    curve, choice = plotting.cv_curve(model.fit(X, y), ax=ax).lines
    assert curve.get_ydata() == pytest.approx(means(model))
    assert choice.get_xdata()[0] == best(model)


def test_importances(ax):
    model = Ridge()
    with pytest.raises(ValueError, match="fitted model with feature_importances_"):
        plotting.importances(model, ax=ax)
    model.feature_importances_ = np.array([0.25, 0, 0.75])
    assert texts(plotting.importances(model, ax=ax).get_yticklabels()) == ["x2", "x0"]


def test_names_stay_text_in_a_page(pca, tmp_path):
    file, tables = tmp_path / "r.html", {NAMES[0]: [{NAMES[0]: NAMES[0]}]}
    plotting.write_report(pca, file, title=NAMES[0], facts={NAMES[0]: NAMES[0]}, tables=tables)
    page = file.read_text("utf-8")
    assert "<script" not in page
    assert "http" not in page.replace("http-equiv", "")[: page.index("<img")]
    picture = ElementTree.fromstring(base64.b64decode(re.findall('base64,([^"]+)', page)[-1]))
    assert set(NAMES) <= set(picture.itertext())
    with pytest.raises(FileExistsError, match="overwrite"):
        plotting.write_report(pca, file)


def test_notebook_displays(pca):
    for value, shown in [(X, "80 x 6"), (X, NAMES[0]), (pca.report_, "passes"), (dml.plan(pca, X), "memory")]:
        assert shown in "".join(ElementTree.fromstring(value._repr_html_()).itertext())
