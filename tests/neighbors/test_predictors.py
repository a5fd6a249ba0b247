import numpy as np
import pytest
from sklearn import model_selection, neighbors

import dml
from dml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestCentroid
from dml.neighbors._search.nearest_rows import NearestRows

RNG = np.random.default_rng(0)
X, Q = RNG.normal(size=(150, 5)), RNG.normal(size=(40, 5))
VALUES = X[:, :2] + RNG.normal(size=(150, 2))
LABELS = np.array(["a", "b", "c"])[np.digitize(VALUES[:, 0], [-1, 0.3])]


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
def test_like_scikit_learn(weights):
    for name, y, method in [
        ("KNeighborsClassifier", LABELS, "predict_proba"),
        ("KNeighborsRegressor", VALUES, "predict"),
    ]:
        ours, theirs = (
            getattr(home, name)(4, weights=weights).fit(X, y) for home in (dml.neighbors, neighbors)
        )
        for queries in (Q, X[:9], None):
            np.testing.assert_allclose(getattr(ours, method)(queries), getattr(theirs, method)(queries))


@pytest.mark.parametrize("k", [3, 4])
def test_a_median_of_repeated_rows(k):
    counts = np.arange(150) % 4
    holed = np.where(counts[:, None] > 0, X, np.nan)
    model = KNeighborsRegressor(k, statistic="median", metric="cosine").fit(holed, VALUES, counts)
    search = neighbors.NearestNeighbors(n_neighbors=k, metric="cosine").fit(X.repeat(counts, 0))
    expected = np.median(VALUES.repeat(counts, 0)[search.kneighbors(Q)[1]], axis=1)
    np.testing.assert_allclose(model.predict(Q), expected)


def test_fractional_weights_scale_the_votes():
    weights = np.linspace(0.001, 0.01, 150)
    found = neighbors.NearestNeighbors().fit(X).kneighbors(Q)[1]
    expected = np.average(VALUES[found, 0], 1, weights[found])
    np.testing.assert_allclose(KNeighborsRegressor().fit(X, VALUES[:, 0], weights).predict(Q), expected)


@pytest.mark.parametrize(("name", "y"), [("KNeighborsClassifier", LABELS), ("KNeighborsRegressor", VALUES)])
def test_a_grid_searches_for_each_row_once(name, y, monkeypatch):
    asked, search = [], NearestRows._search
    monkeypatch.setattr(
        NearestRows, "_search", lambda self, rows: asked.append(len(rows)) or search(self, rows)
    )
    grid = {"n_neighbors": [1, 5, 45], "weights": ["uniform", "distance"]}
    ours = dml.model_selection.GridSearchCV(getattr(dml.neighbors, name)(), grid, cv=3).fit(X, y)
    theirs = model_selection.GridSearchCV(getattr(neighbors, name)(), grid, cv=3).fit(X, y)
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert sum(asked) == len(X)


@pytest.mark.parametrize("options", [{}, {"shrink_threshold": 0.8, "priors": "empirical"}])
def test_centroids_like_scikit_learn_far_from_the_origin(options):
    ours, theirs = NearestCentroid(**options).fit(X + 1e8, LABELS), neighbors.NearestCentroid(**options)
    theirs.fit(X, LABELS)
    np.testing.assert_allclose(ours.deviations_, theirs.deviations_, atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(Q + 1e8), theirs.predict_proba(Q), atol=1e-5)
    np.testing.assert_array_equal(ours.predict(Q + 1e8), theirs.predict(Q))


def test_usps_twos_against_threes(test_data):
    table = np.load(test_data / "usps" / "zip.npy.npz")["arr_0"]
    table = table[np.isin(table[:, 0], (2, 3))]
    train, test = table[table[:, -1] == 0], table[table[:, -1] == 1]
    predicted = KNeighborsClassifier(1).fit(train[:, 1:-1], train[:, 0]).predict(test[:, 1:-1])
    assert (np.count_nonzero(predicted != test[:, 0]), len(test)) == (9, 364)
