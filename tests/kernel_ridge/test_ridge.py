import tracemalloc

import dask
import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner
from sklearn import kernel_ridge as reference
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold

import dml
from dml.cli import main
from dml.kernel_ridge import KernelRidge
from dml.model_selection import GridSearchCV, cross_val_predict
from tests.support import to_zarr
from tests.support.awkward import forcing
from tests.support.kernels import cubic_features, cubic_ridge, curved, landmark_features


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "laplacian"])
def test_small_data_equals_scikit_learn(kernel, kind):
    X, y = curved(80, 5)
    X, y, weights = kind(X * (X > -0.5)), np.column_stack([y, X[:, 2]]), np.arange(60) % 4 / 2
    ours, theirs = (
        home([0.01, 2], kernel=kernel).fit(X[:60], y[:60], weights)
        for home in (KernelRidge, reference.KernelRidge)
    )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-7)
    if kernel != "linear":
        np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_[weights > 0], atol=1e-6)
        assert ours.report_.solver == "exact"


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_units_do_not_matter(scale):
    X, y = curved(520, 3, np.float32)
    scaled = KernelRidge(kernel="rbf", gamma=scale**-2).fit(X * scale, y).predict(X * scale)
    np.testing.assert_allclose(scaled, KernelRidge(kernel="rbf", gamma=1).fit(X, y).predict(X), atol=1e-4)


def test_an_indefinite_kernel_is_solved():
    X, y = curved(50, 5)
    kernel = np.tanh(X @ X.T / 5 + 1)
    expected = np.linalg.solve(kernel + 0.01 * np.eye(50), y)
    np.testing.assert_allclose(KernelRidge(0.01, kernel="sigmoid").fit(X, y).dual_coef_, expected)


def test_an_attempt_that_rounding_spoils_is_repeated(tmp_path):
    X, y = curved(2000, 2)
    model, stored = KernelRidge(1e-4, kernel="rbf", n_landmarks=60), to_zarr(tmp_path / "x", X, (700, 2))
    expected = model.fit(stored, y).predict(X)
    with forcing(**{"kernel-values": "raw"}):
        np.testing.assert_array_equal(model.fit(stored, y).predict(X), expected)
    assert model.report_.passes == 3


def test_no_penalty_averages_repeated_rows():
    X = np.repeat(curved(10, 4)[0], 2, axis=0)
    predicted = KernelRidge(0, kernel="rbf").fit(X, np.arange(20.0)).predict(X)
    np.testing.assert_allclose(predicted, np.arange(20) // 2 * 2 + 0.5)


@pytest.mark.parametrize("alpha", [1, 1e-5])
def test_an_exact_fit_of_float32_far_from_the_origin(alpha):
    X, y = curved(600, 3, np.float32, 1e5)
    near, weights = X.astype(float) - 1e5, 1 + np.arange(600) % 2
    expected = reference.KernelRidge(alpha, kernel="rbf").fit(near, y, weights).predict(near)
    np.testing.assert_allclose(
        KernelRidge(alpha, kernel="rbf").fit(X, y, weights).predict(X), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("kernel", "columns", "offset", "alpha"),
    [
        ("rbf", 30, 1e5, 1e-6),
        ("rbf", 3, 1e5, 1),
        ("rbf", 2, 0, 1e-4),
        ("poly", 30, 0, 1),
        ("poly", 3, 30, 1),
    ],
)
def test_landmarks_give_the_best_model_in_their_span(kernel, columns, offset, alpha, tmp_path):
    X, y = curved(2000, columns, np.float32, offset)
    weights = np.arange(2000) % 3
    stored = to_zarr(tmp_path / "x", np.where(weights[:, None] > 0, X, np.nan), (700, 20))
    with forcing(products="float32"):
        model = KernelRidge(alpha, kernel=kernel, n_landmarks=60).fit(stored, y, weights)
    # 60 landmarks span all 20 cubic monomials of 3 columns.
    spanned = kernel == "poly" and columns == 3
    features = cubic_features(X) if spanned else landmark_features(X, model.landmark_indices_, kernel)
    expected = Ridge(alpha, fit_intercept=False, solver="svd").fit(features, y, weights).predict(features)
    np.testing.assert_allclose(model.predict(X), expected, atol=5e-4)
    assert (model.report_.solver, model.report_.passes, dml.plan(model, stored, y).passes) == (
        "landmarks",
        2,
        2,
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_polynomial_far_from_the_origin_is_right_in_any_order(seed):
    X, y = curved(2000, 3, np.float32, 30)
    random = np.random.default_rng(seed)
    rows = random.permutation(2000)
    X, y = X[rows][:, random.permutation(3)], y[rows]
    features = cubic_features(X)
    expected = Ridge(fit_intercept=False, solver="svd").fit(features, y).predict(features)
    model = KernelRidge(kernel="poly", n_landmarks=60, random_state=seed).fit(X, y)
    np.testing.assert_allclose(model.predict(X), expected, atol=5e-4)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_landmarks", [None, 60])
def test_a_polynomial_of_uncentred_columns_is_right(n_landmarks, kind, tmp_path):
    (X, y), weights = curved(200, 3), np.arange(200) % 3
    model, y = KernelRidge([1, 0.01], kernel="poly", n_landmarks=n_landmarks), np.column_stack([y, y])
    for offset in (30, 100, 1000, 1e5):
        far = X + np.array([1, 2, -1]) * offset
        expected = np.column_stack([cubic_ridge(far, y[:, 0], weights, alpha) for alpha in model.alpha])
        model.fit(kind(np.where(weights[:, None] > 0, far, np.nan)), y, weights)
        np.testing.assert_allclose(model.predict(kind(far)), expected, atol=5e-3 if offset == 30 else 1e-6)
    assert model.report_.solver == "monomials"
    dml.save(model, tmp_path / "model")
    np.testing.assert_array_equal(dml.load(tmp_path / "model").predict(far), model.predict(far))


def test_a_polynomial_with_too_many_terms_to_rescue_is_refused():
    X, y = curved(100, 40, offset=1e6)
    X[:, 7] += 1e6
    with pytest.raises(ValueError, match="most of all from column 7, that their rounding would spoil"):
        KernelRidge(kernel="poly").fit(X, y)


def test_the_linear_kernel_is_exact_at_any_size():
    X, y = curved(300, 20, np.float32, 1e4)
    expected = Ridge(fit_intercept=False, solver="svd").fit(X.astype(float), y).predict(X.astype(float))
    np.testing.assert_allclose(KernelRidge(n_landmarks=5).fit(X, y).predict(X), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("n_landmarks", "columns", "scoring", "passes"),
    [(None, 6, "r2", 3), (200, 100, "r2", 4), (60, 2, "r2", 4), (60, 6, "neg_mean_absolute_error", 5)],
)
def test_a_search_shares_its_passes_and_leaks_nothing(n_landmarks, columns, scoring, passes, tmp_path):
    X, y = curved(450, columns)
    model, alphas = KernelRidge(kernel="rbf", n_landmarks=n_landmarks), [0.01, 0.1, 1, 10]
    search = GridSearchCV(model, {"alpha": alphas}, cv=3, scoring=scoring)
    search.fit(to_zarr(tmp_path / "x", X, (200, columns)), y)
    assert search.report_.passes <= passes
    train, test = list(KFold(3).split(X))[1]
    for alpha, score in zip(alphas, search.cv_results_["split1_test_score"], strict=True):
        errors = clone(model).set_params(alpha=alpha).fit(X[train], y[train]).predict(X[test]) - y[test]
        expected = 1 - np.mean(errors**2) / y[test].var() if scoring == "r2" else -np.abs(errors).mean()
        assert score == pytest.approx(expected, abs=1e-6)


def test_the_kernel_values_are_never_held_whole(tmp_path):
    X, y = curved(60_000, 10, np.float32)
    stored, model = to_zarr(tmp_path / "x", X, (20_000, 10)), KernelRidge(kernel="rbf", n_landmarks=100)
    model.fit(X[:200], y[:200]).score(X[:200], y[:200])
    with dask.config.set({"dml.memory-limit": "16MB"}):
        tracemalloc.start()
        model.fit(stored, y).score(stored, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        with pytest.raises(MemoryError, match=r"4,000 rows \(set a lower n_landmarks"):
            KernelRidge(kernel="rbf", n_landmarks=4000).fit(X[:4000], y[:4000])
    assert peak < 20e6


def test_the_command_line(tmp_path):
    X, y = curved(90, 3)
    x, target = (str(to_zarr(tmp_path / f"{name}.zarr", a, a.shape)) for name, a in (("x", X), ("y", y)))
    model, out = str(tmp_path / "model"), str(tmp_path / "out.zarr")
    for command in (
        ["fit", "KernelRidge(kernel=rbf, n_landmarks=30)", x, target, "-o", model],
        ["predict", model, x, "-o", out],
        [
            "cv",
            "Nystroem,KernelPCA,RBFSampler,Ridge",
            x,
            target,
            "--grid",
            "nystroem__gamma=0.1,1",
            "--folds",
            "2",
        ],
        ["fit", "KernelPCA(2, kernel=poly)", x, "-o", f"{model}-axes"],
        ["transform", f"{model}-axes", x, "-o", str(tmp_path / "scores.zarr")],
    ):
        assert (result := CliRunner().invoke(main, command)).exit_code == 0, result.output
    expected = KernelRidge(kernel="rbf", n_landmarks=30).fit(X, y).predict(X)
    np.testing.assert_allclose(np.ravel(dml.open(out).to_dask()), expected, atol=1e-9)


@pytest.mark.parametrize("n_landmarks", [None, 15])
def test_a_precomputed_kernel_equals_the_named_one(n_landmarks, tmp_path):
    X, y = curved(60, 4)
    table = rbf_kernel(X)
    given, named = (KernelRidge(kernel=kernel, n_landmarks=n_landmarks) for kernel in ("precomputed", "rbf"))
    found = cross_val_predict(given, to_zarr(tmp_path / "k.zarr", table, (25, 32)), y, cv=2)
    np.testing.assert_allclose(found, cross_val_predict(named, X, y, cv=2), atol=1e-8)
    with pytest.raises(ValueError, match="must be a square matrix"):
        given.fit(table[:, :9], y)
    table[7, (column := named.fit(X, y).landmark_indices_[-1])] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row 7, column {column}"):
        given.fit(table, y)


def test_sparse_rows_with_wide_indices_take_the_laplacian_kernel():
    X, y = curved(20, 4)
    rows = scipy.sparse.csr_array((X.ravel(), np.tile(np.arange(4), 20), 4 * np.arange(21)))
    model = KernelRidge(kernel="laplacian")
    np.testing.assert_allclose(model.fit(rows, y).predict(rows), model.fit(X, y).predict(X))


def test_the_log_says_whether_the_fit_is_exact(caplog):
    X, y = curved(100, 3)
    with caplog.at_level("INFO", "dml"):
        KernelRidge(kernel="rbf").fit(X, y)
        assert "KernelRidge takes an exact fit: 100 rows" in caplog.text
        assert "rejects an exact fit" not in caplog.text
        KernelRidge(kernel="rbf", n_landmarks=20).fit(X, y)
    assert "KernelRidge rejects an exact fit: there are too many rows for n_landmarks=20" in caplog.text
    assert "KernelRidge takes landmarks" in caplog.text
