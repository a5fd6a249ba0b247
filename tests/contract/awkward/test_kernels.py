"""The kernel methods and the embeddings on awkward data, on each route, against plain float64 algebra."""

import re
from functools import cache

import numpy as np
import pytest
import scipy.linalg
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.neighbors import kneighbors_graph

import dml
from dml.decomposition import KernelPCA
from dml.engine.drive import drive
from dml.engine.report import Meter
from dml.engine.sample import Weights
from dml.kernel_approximation import Nystroem, RBFSampler
from dml.kernel_ridge import KernelRidge
from dml.manifold import MDS, ClassicalMDS, Isomap
from tests.support.awkward import KINDS, awkward, forcing
from tests.support.faults import slow
from tests.support.kernels import cubic_ridge

ROWS, FEW_ROWS, WIDTH, GAMMA = 800, 400, 5, 0.05
# The error at which landmarks stop growing.
TOLERANCE = 0.01

# A cubic kernel's values on these span more digits than float64 has.
HUGE = {"huge cell", "huge column"}

pytestmark = pytest.mark.parametrize("kind", KINDS)


@cache
def data(kind, rows=ROWS):
    """X as stored and in float64, y, the weights as given and in full, and a penalty of their size."""
    X, y, _, weights = awkward(kind, rows, WIDTH)
    full = np.ones(rows) if weights is None else weights
    return X, X.astype(float), y, weights, full, 0.1 * np.median(full)


def rbf(rows, others):
    return np.exp(-GAMMA * cdist(rows, others, "sqeuclidean"))


def ridge(features, y, weights, alpha):
    """The coefficients, by QR with the large rows first, which keeps each row's digits."""
    roots, width = np.sqrt(weights), features.shape[1]
    system = np.vstack([features * roots[:, None], alpha**0.5 * np.eye(width)])
    order = np.argsort(-np.abs(system).max(axis=1))
    q, r, columns = scipy.linalg.qr(system[order], mode="economic", pivoting=True)
    return scipy.linalg.solve_triangular(r, q.T @ np.pad(y * roots, (0, width))[order])[np.argsort(columns)]


def share(errors, values, weights):
    """The weighted squares of `errors`, as a share of those of `values` about their mean."""
    return np.sum(weights @ errors**2) / np.sum(weights @ (values - np.average(values, 0, weights)) ** 2)


def axes(kernel, weights, count=2):
    """The eigenvalues of the centred kernel, and the rows' scores."""
    shares, roots = weights / weights.sum(), np.sqrt(weights)
    centred = kernel - shares @ kernel
    centred -= (centred @ shares)[:, None]
    values, vectors = np.linalg.eigh(centred * roots * roots[:, None])
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    return values, centred @ (vectors * roots[:, None]) / np.sqrt(values)


def nystrom(X, landmarks):
    values, vectors = np.linalg.eigh(rbf(X[landmarks], X[landmarks]))
    live = values > 2e-15 * values[-1]
    return rbf(X, X[landmarks]) @ (vectors[:, live] / np.sqrt(values[live]))


def refusing():
    return pytest.raises(ValueError, match=r"rounding would spoil the result. Centre and scale")


@pytest.mark.parametrize("route", ["exact", "landmarks"])
def test_kernel_ridge(kind, route):
    X, exact, y, given, weights, alpha = data(kind, 3 * ROWS)
    fitted, new = np.arange(len(X)) % 3 == 0, np.arange(len(X)) % 3 > 0
    with forcing(landmarks=route):
        model = KernelRidge(alpha, kernel="rbf", gamma=GAMMA)
        model.fit(X[fitted], y[fitted], None if given is None else given[fitted])
    used = fitted & (weights > 0)
    coef = np.linalg.solve(rbf(exact[used], exact[used]) + np.diag(alpha / weights[used]), y[used])
    found, expected = model.predict(X[new]), rbf(exact[new], exact[used]) @ coef
    assert model.report_.solver == route
    if route == "exact":
        assert share(found - expected, y[new], weights[new]) < 1e-9
        return
    lost = share(found - y[new], y[new], weights[new]) - share(expected - y[new], y[new], weights[new])
    assert lost <= model.report_.error_estimate <= TOLERANCE


@pytest.mark.parametrize("values", ["raw", "whitened"])
def test_given_landmarks_give_the_best_model_and_axes_in_their_span(kind, values, caplog):
    X, exact, y, given, weights, alpha = data(kind)
    settings = {"kernel": "rbf", "gamma": GAMMA, "n_landmarks": 25}
    with forcing(**{"kernel-values": values}), caplog.at_level("INFO", "dml"):
        model = KernelRidge(alpha, **settings).fit(X, y, given)
        components = KernelPCA(2, **settings).fit(X, sample_weight=given)
    assert f"KernelRidge takes {values} kernel" in caplog.text
    assert f"KernelPCA takes {values} kernel" in caplog.text
    features = nystrom(exact, model.landmark_indices_)
    assert share(model.predict(X) - features @ ridge(features, y, weights, alpha), y, weights) < 1e-8
    expected = np.linalg.eigvalsh(np.cov(features.T, aweights=weights, ddof=0) * weights.sum())[:-3:-1]
    np.testing.assert_allclose(components.eigenvalues_, expected, rtol=1e-5)


def test_linear_kernel_ridge(kind):
    X, exact, y, given, weights, alpha = data(kind, FEW_ROWS)
    found = KernelRidge(alpha).fit(X, y, given).predict(X)
    assert share(found - exact @ ridge(exact, y, weights, alpha), y, weights) < 1e-12


@cache
def cubic(kind):
    _, exact, y, _, weights, alpha = data(kind, FEW_ROWS)
    return cubic_ridge(exact, y, weights, alpha)


@slow
@pytest.mark.parametrize("route", ["exact", "landmarks", "given"])
def test_polynomial_ridge(kind, route):
    X, _, y, given, weights, alpha = data(kind, FEW_ROWS)
    model = KernelRidge(alpha, kernel="poly", n_landmarks=150 if route == "given" else None)
    with forcing(landmarks="exact" if route == "exact" else "landmarks"):
        if kind == "huge cell":
            with refusing():
                model.fit(X, y, given)
            return
        model.fit(X, y, given)
    # Landmarks square the condition number, which heavy tails do not leave room for.
    spoiled = kind in ("huge column", "sorted batches") or (kind == "heavy tails" and route != "exact")
    assert model.report_.solver == ("monomials" if spoiled else route.replace("given", "landmarks"))
    assert share(model.predict(X) - cubic(kind), y, weights) < min(model.report_.error_estimate or 1, 1e-8)


@pytest.mark.parametrize("route", ["exact", "landmarks"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_kernel_pca(kind, kernel, route):
    X, exact, _, given, weights, _ = data(kind, FEW_ROWS)
    model = KernelPCA(2, kernel=kernel, gamma=GAMMA)
    with forcing(landmarks=route):
        if kernel == "poly" and kind in HUGE:
            with refusing():
                model.fit(X, sample_weight=given)
            return
        model.fit(X, sample_weight=given)
    centred = exact - np.average(exact, 0, weights)
    matrix = {
        "rbf": rbf(exact, exact),
        "poly": (GAMMA * exact @ exact.T + 1) ** 3,
        "linear": centred @ centred.T,
    }
    values, scores = axes(matrix[kernel], weights)
    error, found = np.abs(model.eigenvalues_ - values).max() / values[0], model.transform(X).astype(float)
    if kernel == "linear":
        assert hasattr(model, "X_fit_") == (route == "exact")
    else:
        assert model.report_.solver == route
    assert error <= (model.report_.error_estimate or 0) + 1e-9 <= TOLERANCE
    np.testing.assert_allclose(weights @ found**2, values, atol=(1e-6 + error) * values[0])
    # With the huge column the RBF kernel is the identity, and any axes will do.
    if (kind, kernel) != ("huge column", "rbf"):
        signs = np.sign(weights @ (found * scores))
        assert share(found * signs - scores, scores, weights) < 1e-9 + 10 * (
            model.report_.error_estimate or 0
        )


@pytest.mark.parametrize(("route", "count"), [("exact", FEW_ROWS), ("landmarks", 50)])
def test_nystroem(kind, route, count):
    X, exact, _, given, _, _ = data(kind, FEW_ROWS)
    model = Nystroem(gamma=GAMMA, n_components=count).fit(X, sample_weight=given)
    found, expected = model.transform(X).astype(float), nystrom(exact, model.component_indices_)
    assert model.report_.solver == route
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-5)


@pytest.mark.parametrize("gamma", [GAMMA, "scale"])
def test_rbf_sampler(kind, gamma):
    X, exact, _, given, weights, _ = data(kind, FEW_ROWS)
    model = RBFSampler(gamma=gamma, n_components=200).fit(X, sample_weight=given)
    if gamma == "scale":
        gamma = 1 / (WIDTH * np.cov(exact.ravel(), aweights=weights.repeat(WIDTH), ddof=0))
    drawn = np.random.RandomState(0).normal(0, (2 * gamma) ** 0.5, (WIDTH, 200))
    np.testing.assert_allclose(model.random_weights_, drawn, rtol=1e-6)
    angles = exact @ model.random_weights_.astype(float) + model.random_offset_
    # The reference's own angles are rounded.
    allowed = 1e-6 + 1e-15 * np.abs(angles).max()
    np.testing.assert_allclose(model.transform(X), np.cos(angles) / 10, atol=allowed)


def embedded(model, X, weights):
    """The embeddings take weights only as members of an ensemble."""
    matrix = dml.open(X)
    drive(model._fitting(matrix, None, Weights(weights), Meter()), matrix)
    return model.transform(X).astype(float)


def misfit(wanted, found, weights):
    """At the best scale, as a share of the squares of `wanted`."""
    across, own, others = (
        weights @ (a * b) @ weights for a, b in ((wanted, found), (found,) * 2, (wanted,) * 2)
    )
    return 1 - across**2 / (own * others)


def assert_scaled(model, points, distances, weights):
    """`points` have the least strain, but for the model's estimate, and the right size."""
    values, best = axes(-0.5 * distances**2, weights)
    shares = weights / weights.sum()
    wanted = -0.5 * (distances**2 - shares @ distances**2)
    wanted -= (wanted @ shares)[:, None]
    points = points - shares @ points
    lost = misfit(wanted, points @ points.T, shares) - misfit(wanted, best @ best.T, shares)
    estimate = model.report_.error_estimate or 0
    assert lost <= estimate + 1e-9
    assert estimate <= TOLERANCE
    assert np.sum(weights @ points**2) == pytest.approx(values.sum(), rel=1e-6 + 3 * estimate**0.5)


@pytest.mark.parametrize("route", ["pca", "scaling", "landmark_scaling", "table"])
def test_classical_scaling(kind, route):
    X, exact, _, _, weights, _ = data(kind, FEW_ROWS)
    metric = "euclidean" if route == "pca" else "cityblock"
    distances = cdist(exact, exact, metric)
    model = ClassicalMDS(metric="precomputed" if route == "table" else metric)
    with forcing(landmarks="exact" if route == "scaling" else "landmarks"):
        points = embedded(model, distances if route == "table" else X, weights)
    assert model.report_.solver == route.replace("table", "landmark_scaling")
    assert_scaled(model, points, distances, weights)


@cache
def least_stress(kind):
    """Plain Guttman transforms from the classical start, until the stress settles."""
    _, exact, _, _, weights, _ = data(kind, FEW_ROWS)
    distances, shares = squareform(pdist(exact)), weights / weights.sum()
    points, stresses = axes(-0.5 * distances**2, weights)[1], [np.inf]
    while True:
        found = squareform(pdist(points))
        stresses.append(misfit(distances, found, shares))
        if stresses[-2] - stresses[-1] < 1e-6:
            return distances, stresses[-1]
        pulls = np.divide(distances, found, out=np.zeros_like(found), where=found > 0) * shares
        points = pulls.sum(axis=1)[:, None] * points - pulls @ points


@slow
@pytest.mark.parametrize("route", ["exact", "landmarks"])
def test_mds(kind, route):
    X, _, _, _, weights, _ = data(kind, FEW_ROWS)
    with forcing(landmarks=route):
        points = embedded(model := MDS(), X, weights)
    assert model.report_.solver == ("smacof" if route == "exact" else "landmark_smacof")
    (distances, least), found = least_stress(kind), squareform(pdist(points))
    lost, estimate = misfit(distances, found, weights) - least, model.report_.error_estimate or 0
    # Both fits stop at a step that gains 1e-6.
    assert lost <= estimate + 1e-5
    assert estimate <= TOLERANCE
    assert weights @ found**2 @ weights == pytest.approx(
        (1 - least) * (weights @ distances**2 @ weights), rel=0.05
    )


def geodesics(X, neighbors):
    """With the shortest link between each pair of parts."""
    graph, distances = (
        kneighbors_graph(cdist(X, X), neighbors, metric="precomputed", mode="distance").tolil(),
        cdist(X, X),
    )
    count, parts = connected_components(graph, directed=False)
    for first, second in zip(*np.triu_indices(count, 1), strict=True):
        between = np.where(np.outer(parts == first, parts == second), distances, np.inf)
        graph[np.unravel_index(between.argmin(), between.shape)] = between.min()
    return shortest_path(graph.tocsr(), directed=False)


@pytest.mark.filterwarnings("ignore:The neighbour graph is disconnected")
@pytest.mark.parametrize(
    "route", [pytest.param("exact", marks=slow), "all rows", pytest.param("drawn rows", marks=slow)]
)
def test_isomap(kind, route, caplog):
    X, exact, _, _, weights, _ = data(kind, FEW_ROWS)
    model, present = Isomap(n_neighbors=10), weights > 0
    routes = {"landmarks": "exact"} if route == "exact" else {"landmarks": "landmarks", "isomap-graph": route}
    with forcing(**routes), caplog.at_level("INFO", "dml"):
        points = embedded(model, X, weights)
    assert model.report_.solver == ("isomap" if route == "exact" else "landmark_isomap")
    # A drawn graph that is found wanting grows to all the rows.
    assert bool(re.search(r"Isomap \w+ 200 landmarks", caplog.text)) == (route == "drawn rows")
    assert_scaled(model, points[present], geodesics(exact[present], 10), weights[present])


COVERED = {"ClassicalMDS", "Isomap", "KernelPCA", "KernelRidge", "MDS", "Nystroem", "RBFSampler"}
