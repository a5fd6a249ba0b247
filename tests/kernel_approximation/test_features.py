import numpy as np
import pytest
import scipy.sparse
from sklearn import kernel_approximation as reference
from sklearn.linear_model import Ridge

import dml
from dml.kernel_approximation import Nystroem, RBFSampler
from tests.support import to_zarr
from tests.support.kernels import curved, landmark_features


def shared_mass(first, second, power=1):
    return np.minimum(first, second).sum() ** power


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "rbf", "gamma": 0.3},
        {"kernel": "rbf", "kernel_params": {"gamma": 0.3}},
        {"kernel": "polynomial", "degree": 4, "coef0": 2},
        {"kernel": "poly", "degree": 1.5},
        *({"kernel": name} for name in ("linear", "sigmoid", "laplacian", "cosine")),
    ],
)
def test_nystroem_equals_scikit_learn(settings, kind):
    X = kind(np.maximum(curved(60, 20)[0], 0))
    settings = settings | {"n_components": 12, "random_state": 4}
    ours, theirs = Nystroem(**settings).fit(X), reference.Nystroem(**settings).fit(X)
    np.testing.assert_array_equal(ours.component_indices_, theirs.component_indices_)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-9)
    assert ours.report_.solver == "landmarks"


@pytest.mark.parametrize(
    "settings", [{"kernel": "chi2"}, {"kernel": shared_mass, "kernel_params": {"power": 2}}]
)
def test_with_every_row_the_kernel_is_exact(settings):
    X = np.abs(curved(15, 4)[0])
    model = Nystroem(**settings)
    features = model.fit_transform(X)
    expected = reference.Nystroem(n_components=15, **settings).fit_transform(X)
    np.testing.assert_allclose(features @ features.T, expected @ expected.T, atol=1e-9)
    assert model.report_.solver == "exact"


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("gamma", [0.2, "scale"])
def test_the_sampler_equals_scikit_learn(gamma, kind):
    X = kind(np.maximum(curved(60, 7)[0] + np.arange(7), 0))
    theirs = reference.RBFSampler(gamma=gamma, random_state=0).fit_transform(X)
    np.testing.assert_allclose(RBFSampler(gamma=gamma).fit_transform(X), theirs, atol=1e-12)


@pytest.mark.parametrize("columns", [2, 20])
def test_float32_far_from_the_origin(columns):
    X = curved(20_000, columns, np.float32, 1e5)[0]
    model = Nystroem(n_components=50)
    features = model.fit_transform(X)
    expected = landmark_features(X, model.component_indices_, "rbf")
    np.testing.assert_allclose(
        features[:200] @ features[:200].T, expected[:200] @ expected[:200].T, atol=2e-5
    )

    sampler = RBFSampler(gamma=0.1).fit(X)
    expected = 0.02**0.5 * np.cos(X[:200].astype(float) @ sampler.random_weights_ + sampler.random_offset_)
    np.testing.assert_allclose(sampler.transform(X[:200]), expected, atol=2e-6)


@pytest.mark.parametrize(("name", "passes"), [("Nystroem", 2), ("RBFSampler", 1)])
def test_a_pipeline_never_stores_the_features(name, passes, tmp_path):
    X, y = curved(300, 6)
    step, stored = getattr(dml.kernel_approximation, name)(gamma=0.2), to_zarr(tmp_path / "x", X, (70, 4))
    model = dml.pipeline.make_pipeline(step, dml.linear_model.Ridge()).fit(stored, y)
    features = getattr(reference, name)(gamma=0.2, random_state=0).fit_transform(X)
    np.testing.assert_allclose(model.predict(stored), Ridge().fit(features, y).predict(features), atol=1e-8)
    assert model.report_.passes == passes


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Nystroem("precomputed"), "kernel, unless it is a function, must be one of"),
        (Nystroem(gamma=-1), "gamma must be a number at least 0"),
        (Nystroem("poly", degree=2000), "kernel 'poly' gave NaN or infinity"),
        (Nystroem(n_components=0), "n_components"),
        (RBFSampler(gamma="auto"), "gamma, unless it is a number"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(curved(20, 3)[0])
