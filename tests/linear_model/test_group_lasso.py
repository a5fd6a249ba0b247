import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from dml.linear_model import GroupLasso, GroupLassoCV
from dml.linear_model._lasso import wide as lasso_wide
from tests.support import as_storage
from tests.support.regression import counts, regression

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("kind", ["zarr3", "csr"])
@pytest.mark.parametrize("shape", [(90, 24), (40, 400)])
def test_the_optimality_conditions_hold(shape, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(lasso_wide, "_LEAST_GROWTH", 6)
    (X, y), weights = regression(*shape), counts(shape[0])
    labels = np.random.default_rng(0).integers(shape[1] // 3, size=shape[1])
    # A full set of dummies, which is singular once it is centred.
    X[:, :3], labels[:3] = 9 * np.eye(3)[np.arange(len(y)) % 3], -1
    y = y + 3 * X[:, 0]
    model = GroupLasso(labels, 0.4).fit(as_storage(kind, X, (50, 150), tmp_path), y, weights)
    slopes = (weights * (y - model.predict(X))) @ X / weights.sum()
    used = 0
    for label in np.unique(labels):
        coef, slope = model.coef_[labels == label], slopes[labels == label]
        penalty = 0.4 * np.sqrt(len(coef))
        if coef.any():
            used += 1
            np.testing.assert_allclose(slope, penalty * coef / np.linalg.norm(coef), atol=1e-8)
        assert np.linalg.norm(slope) <= penalty * (1 + 1e-4)
    assert model.coef_[0] > 0
    assert 2 < used < len(np.unique(labels))


def test_every_way_to_give_groups_agrees():
    X, y = regression(60, 6)
    expected = GroupLasso(2, 0.5, weights=[1, 2, 9]).fit(X, y).coef_
    for groups, weights in [
        ([2, 2, 2], [1, 2, 9]),
        (list("bbaacc"), [2, 1, 9]),
        ([[4, 5], [1, 0], [2, 3]], [9, 1, 2]),
    ]:
        np.testing.assert_allclose(
            GroupLasso(groups, 0.5, weights=weights).fit(X, y).coef_, expected, atol=1e-10
        )


@pytest.mark.parametrize("shape", [(90, 12), (30, 400)])
def test_cross_validation_is_a_grid_search_from_the_empty_model(shape):
    X, y = regression(*shape)
    model = GroupLassoCV(4, alphas=3, eps=0.05, cv=3).fit(X, y)
    search = GridSearchCV(
        GroupLasso(4), {"alpha": model.alphas_}, cv=3, scoring="neg_mean_squared_error"
    ).fit(X, y)
    np.testing.assert_allclose(
        model.mse_path_.mean(axis=1), -search.cv_results_["mean_test_score"], rtol=1e-3
    )
    np.testing.assert_allclose(model.coef_, search.best_estimator_.coef_, atol=1e-8)
    assert not GroupLasso(4, model.alphas_[0]).fit(X, y).coef_.any()
    assert GroupLasso(4, 0.99 * model.alphas_[0]).fit(X, y).coef_.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 4}, "does not divide"),
        ({"groups": [1, 2]}, "groups has 2 entries"),
        ({"groups": [[0, 1, 2], [2, 3, 4, 5]]}, "Column 2 is in 2 groups"),
        ({"groups": [[0, 1], [3, 4, 5]]}, "Column 2 is in 0 groups"),
        ({"groups": [[0, 9]]}, "from 0 to 5"),
        ({"groups": 3, "weights": [1, 0]}, "above zero"),
    ],
)
def test_bad_groups(options, message):
    with pytest.raises(ValueError, match=message):
        GroupLasso(**options).fit(*regression(20, 6))
