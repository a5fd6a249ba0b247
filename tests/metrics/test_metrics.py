import dask.array as da
import numpy as np
import pytest
import sklearn.metrics

import dml

rng = np.random.default_rng(0)
TRUTH = rng.normal(size=(90, 2)) + np.array([0, 1e6])
GUESS = TRUTH + rng.normal(size=(90, 2))
LABELS, CALLS = rng.choice(["a", "b", "c"], 90), rng.choice(["a", "b", "d"], 90)
SHARES = rng.dirichlet([1, 1, 1], 90)


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("weights", [None, np.arange(90) % 3])
@pytest.mark.parametrize(
    ("name", "truth", "guess", "options"),
    [
        ("r2_score", TRUTH[:, 1], GUESS[:, 1], {}),
        ("r2_score", TRUTH, GUESS, {"multioutput": "variance_weighted"}),
        ("r2_score", np.ones(90), GUESS[:, 0], {}),
        ("mean_squared_error", TRUTH, GUESS, {"multioutput": "raw_values"}),
        ("root_mean_squared_error", TRUTH, GUESS, {}),
        ("mean_absolute_error", TRUTH, GUESS, {"multioutput": [1, 3]}),
        ("accuracy_score", LABELS, CALLS, {"normalize": False}),
        ("balanced_accuracy_score", LABELS, CALLS, {}),
        ("f1_score", LABELS, CALLS, {"average": "weighted"}),
        ("f1_score", LABELS == "a", CALLS == "a", {}),
        ("confusion_matrix", LABELS, CALLS, {}),
        ("confusion_matrix", LABELS, CALLS, {"labels": ["b", "a"], "normalize": "true"}),
        ("log_loss", LABELS, SHARES, {}),
        ("log_loss", LABELS == "a", SHARES[:, 0].round(1), {"normalize": False}),
        ("log_loss", np.full(90, "b"), SHARES, {"labels": ["a", "b", "c"]}),
        ("roc_auc_score", LABELS == "a", SHARES[:, 0].round(1), {}),
        ("roc_auc_score", LABELS, SHARES, {"multi_class": "ovr"}),
    ],
)
def test_metrics_equal_scikit_learns_on_any_chunks(name, truth, guess, options, weights):
    expected = getattr(sklearn.metrics, name)(truth, guess, sample_weight=weights, **options)
    lazy = da.from_array(truth, 17), da.from_array(guess, (40, 1)[: guess.ndim])
    found = getattr(dml.metrics, name)(*lazy, sample_weight=weights, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "truth", "guess", "message"),
    [
        ("r2_score", [1, 2, 3], [1, np.nan, 3], "NaN at row 1"),
        ("r2_score", [1, 2, 3], [1, 2], "inconsistent numbers"),
        ("mean_squared_error", TRUTH, GUESS[:, 0], "shape"),
        ("accuracy_score", [0, 1], [0.5, 1], "continuous"),
        ("log_loss", LABELS, SHARES[:, :2], "2 columns"),
        ("log_loss", [0, 1], [0.5, 2], "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(name, truth, guess, message):
    with pytest.raises(ValueError, match=message):
        getattr(dml.metrics, name)(truth, guess)
