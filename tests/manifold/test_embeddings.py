import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn import manifold
from sklearn.base import clone
from sklearn.datasets import make_swiss_roll

import dml
from dml.engine.drive import drive
from dml.engine.report import Meter
from dml.engine.sample import Weights
from dml.manifold import MDS, ClassicalMDS, Isomap
from tests.support import counted, to_zarr
from tests.support.awkward import forcing

X, NEW = np.split(np.random.default_rng(0).normal(size=(80, 4)) * [4, 2, 1, 0.5], [60])
TABLE = cdist(X, X, "cityblock")
KINDS = [ClassicalMDS, MDS, Isomap]


def assert_close(actual, expected, tolerance=1e-7):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def fit_weighted(model, values, weights):
    matrix = dml.open(values)
    return drive(clone(model)._fitting(matrix, None, Weights(weights), Meter()), matrix)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        (ClassicalMDS, {"n_components": 3}),
        (ClassicalMDS, {"metric": "minkowski", "metric_params": {"p": 3}}),
        (ClassicalMDS, {"metric": "precomputed"}),
        (MDS, {}),
        (MDS, {"metric": "precomputed", "normalized_stress": True, "n_components": 3}),
        (MDS, {"init": "random", "n_init": 3, "random_state": 1, "max_iter": 15}),
        (MDS, {"metric_mds": False, "max_iter": 15}),
        (MDS, {"metric_mds": False, "metric": "precomputed", "eps": 1e-4}),
        (Isomap, {}),
        (Isomap, {"p": 1, "n_components": 3}),
        (Isomap, {"metric": "precomputed"}),
        (Isomap, {"n_neighbors": None, "radius": 6.0}),
    ],
)
def test_small_data_gives_what_scikit_learn_does(kind, parameters):
    values, new = (
        (TABLE, cdist(NEW, X, "cityblock")) if parameters.get("metric") == "precomputed" else (X, NEW)
    )
    if kind is MDS:
        parameters = {"init": "classical_mds", "n_init": 1} | parameters
        values = values.round(1) if values is TABLE else values  # Ties matter to the ranking.
    ours, theirs = kind(**parameters), getattr(manifold, kind.__name__)(**parameters)
    assert_close(ours.fit_transform(values), theirs.fit_transform(values), 1e-5)
    assert_close(ours.transform(values), ours.embedding_)
    assert "landmark" not in ours.report_.solver
    for name in ("eigenvalues_", "stress_", "n_iter_", "dist_matrix_"):
        if hasattr(theirs, name):
            assert_close(getattr(ours, name), getattr(theirs, name), 1e-5)
    if kind is Isomap:
        assert_close(ours.transform(new), theirs.transform(new))
        assert ours.reconstruction_error() == pytest.approx(theirs.reconstruction_error())


def test_mds_starts_where_it_is_told():
    theirs = manifold.MDS(init="random", n_init=1, max_iter=5).fit_transform(X, init=X[:, 2:])
    assert_close(MDS(max_iter=5).fit_transform(X, init=X[:, 2:]), theirs)
    with pytest.raises(ValueError, match=r"expected \(60, 2\)"):
        MDS().fit(X, init=X)


@pytest.mark.parametrize(
    "model", [ClassicalMDS(), MDS(), MDS(metric_mds=False), Isomap(n_neighbors=519)], ids=repr
)
def test_landmarks_recover_a_plane_from_its_distances(model, tmp_path):
    # Enough landmarks that only some are anchors.
    plane = np.random.default_rng(0).normal(size=(600, 2)) * [3, 1]
    stored, reads = counted(to_zarr(tmp_path / "d.zarr", cdist(plane, plane), (450, 330)))
    points = model.set_params(metric="precomputed", n_landmarks=520).fit_transform(stored)
    assert model.report_.solver.startswith("landmark")
    assert max(reads.values()) == model.report_.passes == dml.plan(model, stored).passes == 1
    assert procrustes(plane, points.compute())[2] < 1e-5


def test_landmark_mds_has_nearly_the_stress_of_exact_mds():
    values = np.random.default_rng(0).normal(size=(700, 8)) / np.arange(1, 9) ** 0.5
    points = MDS(n_landmarks=300).fit_transform(values)
    assert np.square(pdist(points) - pdist(values)).sum() < 1.05 * MDS().fit(values).stress_


@pytest.mark.parametrize(("seed", "noise"), [(0, 0.0), (2, 0.5)])
@pytest.mark.filterwarnings("error")
def test_isomap_unrolls_a_swiss_roll_far_from_the_origin(seed, noise):
    roll, position = make_swiss_roll(10_000, noise=noise, random_state=seed)
    model = Isomap(random_state=seed)
    points = model.fit_transform((roll[np.argsort(position)] + 1e4).astype("f4"))
    assert (model.report_.solver, points.dtype) == ("landmark_isomap", "f4")
    assert abs(spearmanr(points[:, 0], np.sort(position)).statistic) > 0.99
    assert_close(points[model.landmark_indices_], model.embedding_, 1e-5)


@pytest.mark.parametrize("route", ["second pass", "gathered"])
def test_euclidean_scaling_is_exact_past_the_landmarks(route):
    model, lazy = ClassicalMDS(5, n_landmarks=10), da.from_array(X, chunks=(25, 3))
    with forcing(**{"classical-scores": route}):
        points, plan = model.fit_transform(lazy).compute(), dml.plan(model, lazy)
    assert_close(np.abs(points[:, :4]), np.abs(manifold.ClassicalMDS(4).fit_transform(X)))
    assert not points[:, 4].any()
    assert_close(points[model.landmark_indices_], model.embedding_)
    assert model.report_.passes == plan.passes == (1 if route == "gathered" else 2)


@pytest.mark.filterwarnings("ignore:The number of connected", "ignore:Changing the sparsity")
def test_a_disconnected_graph_is_joined_or_refused():
    islands = X + 100 * np.eye(4)[np.arange(60) % 3]
    with pytest.warns(UserWarning, match="disconnected: it has 3 parts, of which the largest holds 20 of 60"):
        assert_close(Isomap().fit_transform(islands), manifold.Isomap().fit_transform(islands))
    with pytest.warns(UserWarning, match="3 parts"):
        paths = Isomap(n_landmarks=59).fit(islands).dist_matrix_
    assert 250 < paths.max() < 350  # Across two links of a triangle whose sides are about 141.
    with pytest.raises(ValueError, match=r"disconnected: it has 600 parts.*Raise radius"):
        Isomap(n_neighbors=None, radius=0.5).fit(np.arange(600.0)[:, None])


@pytest.mark.parametrize("kind", KINDS)
def test_equal_rows_lie_together(kind):
    points = kind().fit_transform(np.vstack([X, X[:3]]))
    assert_close(points[60:], points[:3])
    assert not kind().fit_transform(np.ones((9, 3))).any()


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ((41, 7), 0.5, r"not symmetric: from row (41 \(c41\) to row 7|7 \(c7\) to row 41)"),
        ((9, 9), 1, r"from row 9 \(c9\) to itself is 1"),
        ((3, 50), -1, r"row 3 \(c3\) is -1"),
        ((30, 50), np.nan, "row 30, column 50 is nan"),
    ],
)
def test_a_bad_table_is_refused_by_place_even_outside_the_landmarks(place, value, message):
    table, names = TABLE.copy(), [f"c{number}" for number in range(60)]
    table[place] = value
    with pytest.raises(ValueError, match=message):
        MDS(metric="precomputed", n_landmarks=3).fit(
            dml.open(da.from_array(table, (25, 17)), row_names=names)
        )


def test_other_refusals():
    model, names = ClassicalMDS(metric="precomputed"), [f"c{number}" for number in range(60)]
    with pytest.raises(ValueError, match="square matrix, but X is 60 x 4"):
        model.fit(X)
    with pytest.raises(TypeError, match="must be dense"):
        model.fit(scipy.sparse.csr_array(TABLE))
    with pytest.raises(ValueError, match="different orders: row 0 is 'c59', but column 0 is 'c0'"):
        model.fit(pd.DataFrame(TABLE, names, names)[::-1])
    with pytest.raises(ValueError, match="cannot be negative"):
        model.fit(TABLE).transform(-TABLE)
    with pytest.raises(ValueError, match="'correlation' gives a distance of nan"):
        MDS(metric="correlation").fit(np.vstack([X, np.ones(4)]))
    with pytest.raises(ValueError, match="'V' parameter is required"):
        dml.plan(MDS(metric="seuclidean"), X)
    with pytest.raises(ValueError, match="n_neighbors=60 must be below"):
        Isomap(n_neighbors=60).fit(X)
    with (
        dask.config.set({"dml.memory-limit": "500MB"}),
        pytest.raises(MemoryError, match="n_landmarks=90000"),
    ):
        Isomap(n_landmarks=None).fit(da.zeros((90_000, 3)))
    with dask.config.set({"dml.memory-limit": "5MB"}), pytest.raises(MemoryError, match="90,000 neighbours"):
        Isomap(n_neighbors=None, radius=1).fit(np.zeros((300, 2)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_landmarks", [30, None])
def test_rows_of_weight_zero_do_not_exist(kind, n_landmarks):
    kept = np.arange(60) % 5 > 0
    model = kind(metric="precomputed", n_landmarks=n_landmarks)
    fitted = fit_weighted(model, np.where(np.outer(kept, kept), TABLE, np.nan), kept)
    assert_close(fitted.transform(TABLE), model.fit(TABLE[kept][:, kept]).transform(TABLE[:, kept]))


@pytest.mark.parametrize("model", [ClassicalMDS(), ClassicalMDS(metric="l1"), MDS()], ids=repr)
def test_whole_weights_repeat_rows(model):
    counts = np.arange(60) % 3
    assert_close(fit_weighted(model, X, counts).transform(NEW), model.fit(X.repeat(counts, 0)).transform(NEW))


def test_the_faces_have_three_dimensions(test_data):
    faces = scipy.io.loadmat(test_data / "isomap_faces" / "face_1024.mat")["dataY"].T
    model = Isomap(n_neighbors=6, n_components=4).fit(faces)
    kept = [pdist(model.embedding_[:, :count]) for count in (1, 2, 3, 4)]
    residuals = 1 - np.corrcoef(squareform(model.dist_matrix_, checks=False), kept)[0, 1:] ** 2
    np.testing.assert_allclose(residuals, [0.201, 0.087, 0.026, 0.022], atol=5e-4)
