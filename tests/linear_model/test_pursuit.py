import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from sklearn import linear_model as sk
from sklearn.exceptions import ConvergenceWarning

import dml
from dml.linear_model import MatchingPursuit
from dml.linear_model import OrthogonalMatchingPursuit as OMP
from dml.random_projection import GaussianRandomProjection
from tests.support import as_storage, counted, to_zarr
from tests.support.selection import (
    greedy_order,
    least_squares,
    matching_pursuit,
    sparse_problem,
    unit_columns,
)

either_shape = pytest.mark.parametrize("shape", [(200, 30), (80, 900)], ids=["tall", "wide"])


@either_shape
def test_paths_equal_scikit_learns_on_unit_columns(shape):
    X, y, _ = sparse_problem(*shape)
    model, unit = OMP(n_nonzero_coefs=8).fit(X, y), unit_columns(X)
    path = sk.orthogonal_mp(unit, y - y.mean(), n_nonzero_coefs=8, return_path=True)
    lengths = X.std(axis=0)[model.selected_, None] * np.sqrt(len(X))
    np.testing.assert_allclose(model.coef_path_[:, 1:] * lengths, path[model.selected_], atol=1e-9)
    np.testing.assert_allclose(model.residual_path_[1:], ((y - y.mean() - (unit @ path).T) ** 2).sum(axis=1))
    np.testing.assert_allclose(model.predict(X), unit @ path[:, -1] + y.mean())
    np.testing.assert_array_equal(model.transform(X), X[:, model.selected_])
    assert model.report_.passes == 1


@either_shape
def test_units_and_large_means_do_not_matter(shape):
    X, y, true = sparse_problem(*shape)
    scales = np.random.default_rng(0).permutation(np.logspace(-2, 2, shape[1]))
    plain, scaled = (OMP(n_nonzero_coefs=5).fit(A, y) for A in (X, (X + 1e6) * scales))
    assert sorted(scaled.selected_) == sorted(true)
    assert scaled.selected_.tolist() == plain.selected_.tolist()
    np.testing.assert_allclose(scaled.coef_ * scales, plain.coef_, rtol=1e-7)


@either_shape
@pytest.mark.parametrize("kind", ["zarr3", "csr", "dask-csc"])
def test_int8_genotypes_act_as_float64(shape, kind, tmp_path):
    rng = np.random.default_rng(0)
    X = (60 * rng.binomial(2, 0.2, shape)).astype("i1")
    y = X[:, [3, 17, 25]] @ [0.1, -0.2, 0.15] + rng.normal(size=len(X))
    with dask.config.set({"dml.memory-limit": "2MB"}):
        model = OMP(n_nonzero_coefs=6).fit(as_storage(kind, X, (70, 300), tmp_path), y)
    assert model.selected_.tolist() == greedy_order(X, y, 6)
    np.testing.assert_allclose(model.coef_[model.selected_], least_squares(X, y, model.selected_)[0])


@either_shape
def test_several_targets_share_the_passes(shape, tmp_path):
    X, y, _ = sparse_problem(*shape)
    Y = np.column_stack([y, X[:, 7] - X[:, 2] + 0.1 * y])
    model = OMP(n_nonzero_coefs=3).fit(X, Y)
    alone = [OMP(n_nonzero_coefs=3).fit(X, target) for target in Y.T]
    assert [list(columns) for columns in model.selected_] == [list(one.selected_) for one in alone]
    np.testing.assert_allclose(model.predict(X), np.column_stack([one.predict(X) for one in alone]))
    assert model.report_.passes == 1
    dml.save(model, tmp_path / "model.zarr")
    assert set(dml.load(tmp_path / "model.zarr").get_feature_names_out()) == set(
        np.concatenate(model.selected_names_)
    )


@either_shape
def test_tol_stops_at_the_first_model_within_it(shape):
    X, y, _ = sparse_problem(*shape)
    rss = OMP(n_nonzero_coefs=5).fit(X, y).residual_path_
    assert OMP(tol=rss[3] * 1.001, n_nonzero_coefs=1).fit(X, y).n_iter_ == 3
    assert OMP(tol=rss[0] * 2).fit(X, y).n_iter_ == 0


@pytest.mark.parametrize(("criterion", "price"), [("aic", 2), ("bic", np.log(200))])
def test_criteria_are_minus_twice_the_log_likelihood_plus_a_price(criterion, price):
    X, y, _ = sparse_problem(200, 30)
    model, order = OMP(criterion=criterion).fit(X, y), greedy_order(X, y, 30)
    residuals = [least_squares(X, y, order[:size])[1] for size in range(31)]
    values = [
        -2 * scipy.stats.norm.logpdf(r, 0, r.std()).sum() + price * (k + 2) for k, r in enumerate(residuals)
    ]
    np.testing.assert_allclose(model.criterion_path_, values)
    assert model.selected_.tolist() == order[: np.argmin(values)]


def test_the_default_finds_a_wide_signal_and_next_to_nothing_in_noise():
    X, y, true = sparse_problem(100, 5000, 4)
    selected = OMP().fit(X, y).selected_
    assert set(selected[:4]) == set(true)
    assert len(selected) <= 5
    noise = OMP().fit(X, np.random.default_rng(1).normal(size=(100, 10)))
    assert noise.criterion_ == "ebic"
    assert sum(map(len, noise.selected_)) <= 3


def test_the_scale_of_fractional_weights_does_not_matter():
    X, y, true = sparse_problem(100, 1000, 3)
    weights = np.random.default_rng(1).uniform(0.5, 1, 100)
    small, large = (OMP().fit(X, y, sample_weight=scale * weights) for scale in (0.01, 40))
    assert sorted(large.selected_) == sorted(true)
    np.testing.assert_allclose(large.criterion_path_, small.criterion_path_)


def test_the_coefficients_of_many_targets_count_in_the_plan():
    X, Y = scipy.sparse.eye_array(20, 50_000, format="csc"), np.eye(20)
    with dask.config.set({"dml.memory-limit": "12MB"}), pytest.raises(MemoryError, match="20 x 50,000 coef"):
        dml.plan(OMP(n_nonzero_coefs=1), X, Y)


def test_an_empty_model_predicts_the_mean_and_transforms_to_no_columns(tmp_path):
    X, _, _ = sparse_problem(30, 200)
    model = OMP().fit(X, np.full(30, 2.5))
    for stored in (X, scipy.sparse.csr_array(X), to_zarr(tmp_path / "x.zarr", X, (20, 50))):
        predicted, selected = dask.compute(model.predict(stored), model.transform(stored))
        assert (predicted.tolist(), selected.shape) == ([2.5] * 30, (30, 0))


def test_predict_and_transform_read_only_chunks_with_selected_columns(tmp_path):
    X, y, _ = sparse_problem(60, 400, 3)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (60, 20)))
    model = OMP(n_nonzero_coefs=3).fit(stored, y)
    for method in (model.predict, model.transform):
        reads.clear()
        np.testing.assert_allclose(method(stored).compute(), method(X))
        assert reads == {f"c/0/{column // 20}": 1 for column in model.selected_}


def test_large_float32_takes_one_pass_unless_rounding_could_change_the_order():
    X, y, true = sparse_problem(12000, 300)
    X = X.astype("f4")
    assert OMP(n_nonzero_coefs=5).fit(X, y).report_.passes == 1
    X[:, 0] = X[:, true[0]] + 1e-7 * np.random.default_rng(1).normal(size=len(X))
    model = OMP(n_nonzero_coefs=5).fit(X, y)
    assert (model.selected_.tolist(), model.report_.passes) == (greedy_order(X, y, 5), 2)


def test_matching_pursuit_takes_columns_again_and_says_when_it_runs_out_of_steps():
    X, y, _ = sparse_problem(100, 20)
    X += X[:, :1]
    model, (order, residual) = MatchingPursuit(n_nonzero_coefs=9).fit(X, y), matching_pursuit(X, y, 9, 1000)
    assert model.selected_.tolist() == order
    assert model.n_iter_ > 9
    np.testing.assert_allclose(y - model.predict(X), residual, atol=1e-9)
    with pytest.warns(ConvergenceWarning, match="after 3 steps"):
        MatchingPursuit(tol=1e-3, max_iter=3).fit(X, y)


@either_shape
def test_bad_input_is_refused_by_name(shape):
    X, y, _ = sparse_problem(*shape)
    with pytest.raises(ValueError, match="but y has 10"):
        OMP().fit(X, y[:10])
    with pytest.raises(ValueError, match="y contains NaN at row 4"):
        OMP().fit(X, np.where(np.arange(len(y)) == 4, np.nan, y))
    with pytest.raises(ValueError, match="too large to square"):
        OMP().fit(X, 1e170 * y)
    with pytest.raises(ValueError, match="n_nonzero_coefs=1000 cannot be more"):
        OMP(n_nonzero_coefs=1000).fit(X, y)
    with pytest.warns(RuntimeWarning, match="selected 1 of the 2"):
        OMP(n_nonzero_coefs=2).fit(X, X[:, 3])
    X[5, 17] = np.nan
    with pytest.raises(ValueError, match=r"NaN at row 5, column 17 \(g17\)"):
        OMP().fit(pd.DataFrame(X).add_prefix("g"), y)


def test_golubs_genes_come_out_by_name(test_data, tmp_path):
    table = pd.read_csv(test_data / "golub/data_set_ALL_AML_train.csv.gz", index_col="Gene Accession Number")
    frame = table.filter(regex=r"^\d+$").T
    labels = pd.read_csv(test_data / "golub/actual.csv", index_col="patient").cancer
    y = (labels[frame.index.astype(int)] == "AML").to_numpy(float)
    dml.write(frame.to_numpy(), tmp_path / "x.zarr", feature_names=list(frame.columns))
    model = OMP(n_nonzero_coefs=8).fit(tmp_path / "x.zarr", y)
    path = sk.orthogonal_mp(unit_columns(frame.to_numpy()), y - y.mean(), n_nonzero_coefs=8, return_path=True)
    order = np.argsort(-np.count_nonzero(path, axis=1))[:8]
    assert model.selected_names_.tolist() == frame.columns[order].tolist()


def test_a_sparse_signal_is_recovered_from_its_random_projection():
    rng, signal = np.random.default_rng(0), np.zeros(3000)
    signal[rng.choice(3000, 12, replace=False)] = rng.uniform(1, 3, 12) * rng.choice([-1, 1], 12)
    projection = GaussianRandomProjection(200, random_state=0).fit(signal[None])
    sensing = projection.transform(scipy.sparse.eye_array(3000, format="csr")).T
    model = OMP(tol=1e-12, fit_intercept=False).fit(sensing, projection.transform(signal[None])[0])
    assert model.n_iter_ == 12
    np.testing.assert_allclose(model.coef_, signal, atol=1e-5)
