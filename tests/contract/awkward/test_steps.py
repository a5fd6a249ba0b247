"""Preprocessing, selection, projections, neighbours and searches on awkward data, against float64."""

import numpy as np
import pytest
import scipy.spatial
import sklearn.feature_selection
import sklearn.impute
import sklearn.linear_model
import sklearn.model_selection
import sklearn.neighbors
import sklearn.pipeline
import sklearn.preprocessing
from numpy.testing import assert_allclose

import dml
from tests.support import to_zarr
from tests.support.awkward import KINDS, awkward, forcing

every_kind = pytest.mark.parametrize("kind", KINDS)
every_type = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture
def store(tmp_path):
    return lambda X: to_zarr(tmp_path / "x.zarr", X, (len(X) // 5, -(-X.shape[1] // 2)))


def assert_columns_close(found, expected, tolerance):
    """Each column is judged by its own size, so that a huge one hides nothing."""
    scale = np.abs(expected).max(axis=0) + 1e-300
    assert_allclose(np.asarray(found) / scale, expected / scale, atol=tolerance, rtol=0)


def rounding(X):
    return 2e-6 if X.dtype == np.float32 else 1e-9


STEPS = {
    "StandardScaler": {},
    "Normalizer": {},
    "PolynomialFeatures": {"interaction_only": True},
    "SplineTransformer": {},
    "FunctionTransformer": {"func": np.arctan},
}


@every_kind
@every_type
@pytest.mark.parametrize("name", STEPS)
def test_preprocessing(name, dtype, kind, store):
    X, _, _, weights = awkward(kind, 600, 6, dtype=dtype)
    weighting = {"sample_weight": weights} if name in ("StandardScaler", "SplineTransformer") else {}
    ours, theirs = (getattr(home.preprocessing, name)(**STEPS[name]) for home in (dml, sklearn))
    expected = theirs.fit(X.astype(np.float64), **weighting).transform(X.astype(np.float64))
    path = store(X)
    # A spline's column may be zero but for rounding, so its scale is that of the whole basis.
    scale = np.ones((1, expected.shape[1])) * (name == "SplineTransformer")
    found = ours.fit(path, **weighting).transform(path).compute()
    assert_columns_close(np.r_[found, scale], np.r_[expected, scale], rounding(X))


@every_kind
@pytest.mark.parametrize("strategy", ["mean", "median"])
def test_imputing(strategy, kind, store):
    X = awkward(kind, 600, 6, dtype=np.float32).X
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    expected = sklearn.impute.SimpleImputer(strategy=strategy).fit(X.astype(np.float64)).statistics_
    assert_allclose(
        dml.impute.SimpleImputer(strategy=strategy).fit(store(X)).statistics_, expected, rtol=1e-6
    )


@every_kind
def test_one_hot_categories(kind, store):
    X = np.round(awkward(kind, 300, 4).X)
    found, expected = (
        home.preprocessing.OneHotEncoder().fit(given) for home, given in ((dml, store(X)), (sklearn, X))
    )
    assert (found.transform(X) != expected.transform(X)).nnz == 0


@every_kind
@every_type
def test_scores_of_columns(dtype, kind, store):
    X, y, labels, weights = awkward(kind, 900, 8, dtype=dtype)
    path, exact, selection = store(X), X.astype(np.float64), dml.feature_selection
    # scikit-learn's sums of squares cancel unless the columns are standardised first.
    standard = (exact - exact.mean(axis=0)) / exact.std(axis=0)
    for name, target in (("f_regression", y), ("f_classif", labels)):
        expected = getattr(sklearn.feature_selection, name)(standard, target)[0]
        found = selection.SelectKBest(getattr(selection, name), k=2).fit(path, target).scores_
        assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    assert_allclose(selection.VarianceThreshold().fit(path).variances_, exact.var(axis=0), rtol=1e-6)
    covariance = np.cov(np.c_[exact, y], rowvar=False, aweights=weights)
    expected = covariance[-1, :-1] / np.sqrt(covariance[-1, -1] * np.diag(covariance)[:-1])
    found = selection.correlation_scan(path, y, sample_weight=weights).correlations
    assert_allclose(np.ravel(found), expected, atol=1e-5)


@every_kind
@pytest.mark.parametrize("name", ["Gaussian", "Sparse", "Orthogonal"])
def test_projections(name, kind, store):
    X = awkward(kind, 300, 40, dtype=np.float32).X
    model = getattr(dml.random_projection, f"{name}RandomProjection")(8, random_state=0).fit(path := store(X))
    matrix = model.transform(np.eye(40))
    # The result is float32, so each entry may be off by the rounding of its terms.
    errors = np.abs(model.transform(path).compute() - X.astype(np.float64) @ matrix)
    assert (errors <= 2e-6 * np.abs(X) @ np.abs(matrix)).all()


@every_kind
@every_type
@pytest.mark.parametrize("route", ["tree", "screening", "projected screening"])
def test_neighbours(route, dtype, kind, store, caplog):
    X, y, labels, _ = awkward(kind, 900, 48 if route.startswith("projected") else 6, dtype=dtype)
    distances = scipy.spatial.distance.cdist(X[::2].astype(np.float64), X.astype(np.float64))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :5]
    with forcing(neighbors=route):
        path = store(X)
        found, rows = dml.neighbors.NearestNeighbors(n_neighbors=5).fit(path).kneighbors(X[::2])
        means = dml.neighbors.KNeighborsRegressor().fit(path, y).predict(X[::2])
        votes = dml.neighbors.KNeighborsClassifier().fit(path, labels).predict_proba(X[::2])
    expected = np.take_along_axis(distances, nearest, 1)
    assert_allclose(found, expected, rtol=1e-6)
    assert_allclose(np.take_along_axis(distances, rows, 1), expected, rtol=1e-12)
    assert_allclose(means, y[rows].mean(axis=1), rtol=1e-5, atol=1e-6)
    assert_allclose(votes[:, 1], (labels[rows] == 1).mean(axis=1), atol=1e-6)


@every_kind
@every_type
def test_nearest_centroid(dtype, kind, store):
    X, _, labels, _ = awkward(kind, 900, 6, dtype=dtype)
    centroids = np.array([X[labels == label].mean(axis=0, dtype=np.float64) for label in np.unique(labels)])
    model = dml.neighbors.NearestCentroid().fit(path := store(X), labels)
    assert_allclose(model.centroids_, centroids, rtol=1e-6, atol=1e-7)
    distances = scipy.spatial.distance.cdist(X.astype(np.float64), centroids)
    chosen = distances[np.arange(len(X)), model.predict(path).compute()]
    assert_allclose(chosen, distances.min(axis=1), rtol=1e-6)


def counts_of(kind):
    X = awkward(kind, 400, 30).X
    return np.floor(np.abs(X) * (np.random.default_rng(1).random(X.shape) < 0.6)).astype(np.float32)


@every_kind
def test_single_cell_steps(kind, store):
    import anndata
    import scanpy

    counts, steps = counts_of(kind), dml.single_cell
    counts[:, -1] += 1
    cells = anndata.AnnData(counts.astype(np.float64))
    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)
    logged = steps.LogNormalizer(1e4).fit_transform(store(counts))
    assert_allclose(logged.compute(), cells.X, rtol=1e-5, atol=1e-7)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=5)
    chosen = steps.HighlyVariableGenes(5).fit(logged)
    assert_allclose(chosen.dispersions_norm_, cells.var.dispersions_norm, atol=1e-3)
    assert_allclose(steps.SelectGenes([0, 2]).fit_transform(counts), counts[:, [0, 2]])


@every_kind
def test_genotype_frequencies(kind, store):
    X, _, _, weights = awkward(kind, 900, 8)
    dosages = np.digitize(X, np.quantile(X, [0.99, 0.995])) if kind == "rare class" else np.floor(X) % 3
    scaler = dml.genomics.GenotypeScaler().fit(store(dosages.astype("i1")), sample_weight=weights)
    assert_allclose(scaler.frequencies_, np.average(dosages, axis=0, weights=weights) / 2, atol=1e-12)


@every_kind
@pytest.mark.parametrize("search", ["GridSearchCV", "RandomizedSearchCV"])
def test_searches_over_pipelines(search, kind, store):
    X, y, _, _ = awkward(kind, 600, 6, dtype=np.float32)
    results = []
    for home, given in ((dml, store(X)), (sklearn, X.astype(np.float64))):
        selector = home.feature_selection.SelectFromModel(
            home.linear_model.Ridge(), threshold=-np.inf, max_features=4
        )
        steps = home.pipeline.make_pipeline(
            home.preprocessing.StandardScaler(), selector, home.linear_model.Ridge()
        )
        options = {} if search == "GridSearchCV" else {"n_iter": 2, "random_state": 0}
        found = getattr(home.model_selection, search)(
            steps, {"ridge__alpha": [1, 300]}, cv=3, scoring="neg_mean_squared_error", **options
        )
        results.append(found.fit(given, y).cv_results_["mean_test_score"])
    assert_allclose(*results, rtol=1e-3)


COVERED = {
    *STEPS,
    *("SimpleImputer", "OneHotEncoder", "SelectKBest", "VarianceThreshold", "SelectFromModel"),
    *("GaussianRandomProjection", "SparseRandomProjection", "OrthogonalRandomProjection"),
    *("NearestNeighbors", "KNeighborsRegressor", "KNeighborsClassifier", "NearestCentroid"),
    *("LogNormalizer", "HighlyVariableGenes", "SelectGenes", "GenotypeScaler"),
    *("GridSearchCV", "RandomizedSearchCV", "Pipeline"),
}
