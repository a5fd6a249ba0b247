"""Metrics of vectors that are never loaded, against scikit-learn."""

from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.exceptions import UndefinedMetricWarning

import dml
from dml.metrics import _ranking
from tests.support.long_vectors import never_loaded
from tests.support.storage import to_zarr

ROWS = 400
rng = np.random.default_rng(0)
LABELS, WEIGHTS = rng.integers(3, size=ROWS), rng.choice([0, 0.5, 3], ROWS)
SCORES = rng.normal(size=ROWS) + (LABELS == 1)
ODDS = np.exp(rng.normal(size=(ROWS, 3)) + np.eye(3)[LABELS]).round(1) + 0.1
CHANCES = ODDS / ODDS.sum(axis=1, keepdims=True)
WORDS = np.array(["b", "c", "a"])


@pytest.fixture(autouse=True)
def short_ranges(tmp_path):
    """So that each run of scores is read by several tasks."""
    with (
        mock.patch.multiple(_ranking, _STRIDE=8, _RANGE_BYTES=6000),
        dask.config.set({"dml.scratch": tmp_path / "scratch"}),
        never_loaded(),
    ):
        yield


def lazy(values):
    return da.from_array(values, (90, *values.shape[1:]))


CASES = [
    ("r2_score", 1e9 + SCORES, 1e9 + SCORES.round(), {}),
    ("r2_score", ODDS, CHANCES, {"multioutput": "variance_weighted"}),
    ("mean_absolute_error", ODDS, CHANCES, {"multioutput": "raw_values"}),
    ("log_loss", WORDS[LABELS], CHANCES, {}),
    ("f1_score", LABELS, CHANCES.argmax(axis=1), {"average": None}),
    ("confusion_matrix", WORDS[LABELS], WORDS[CHANCES.argmax(axis=1)], {}),
    ("roc_auc_score", LABELS == 1, SCORES, {}),
    ("roc_auc_score", LABELS == 1, np.sort(SCORES).astype(np.float32), {}),
    ("roc_auc_score", LABELS == 1, SCORES.round().astype(np.int8), {"max_fpr": 0.3}),
    ("roc_auc_score", LABELS == 1, SCORES.round(1), {"max_fpr": 0.62}),
    ("roc_auc_score", LABELS == 1, np.ones(ROWS), {}),
    ("roc_auc_score", LABELS, CHANCES, {"multi_class": "ovr", "average": None}),
    ("roc_auc_score", LABELS, CHANCES, {"multi_class": "ovr", "average": "micro"}),
    ("roc_auc_score", WORDS[LABELS], CHANCES, {"multi_class": "ovr", "average": "weighted"}),
    ("roc_auc_score", LABELS, CHANCES, {"multi_class": "ovo", "average": "weighted"}),
    ("roc_auc_score", LABELS & 2, CHANCES, {"multi_class": "ovo", "labels": [0, 1, 2]}),
]


@pytest.mark.parametrize(("name", "truth", "predicted", "options"), CASES)
def test_scores_are_scikit_learns(name, truth, predicted, options, tmp_path):
    stored = (
        lazy(truth) if truth.dtype.kind == "U" else to_zarr(tmp_path / "y.zarr", truth, (64, 2)[: truth.ndim])
    )
    for weights in [None] if options.get("multi_class") == "ovo" else [None, WEIGHTS]:
        found = getattr(dml.metrics, name)(stored, lazy(predicted), sample_weight=weights, **options)
        assert_allclose(
            found, getattr(metrics, name)(truth, predicted, sample_weight=weights, **options), 1e-9
        )
    assert not list(tmp_path.glob("scratch/*"))


def test_predictions_are_computed_once():
    calls = []
    scores = lazy(SCORES).map_blocks(lambda block: calls.append(1) or block, meta=SCORES[:0])
    dml.metrics.roc_auc_score(LABELS == 1, scores)
    assert len(calls) == scores.npartitions


def test_what_has_no_roc_curve():
    with pytest.warns(UndefinedMetricWarning, match="one class"):
        assert np.isnan(dml.metrics.roc_auc_score(np.ones(ROWS, int), lazy(SCORES)))
    with pytest.raises(ValueError, match="NaN"):
        dml.metrics.roc_auc_score(LABELS == 1, lazy(np.where(LABELS, SCORES, np.nan)))
    with pytest.raises(ValueError, match="sum up to 1"):
        dml.metrics.roc_auc_score(LABELS, lazy(ODDS), multi_class="ovr")
    with pytest.raises(ValueError, match="multi_class"):
        dml.metrics.roc_auc_score(LABELS, lazy(CHANCES))
    with pytest.raises(ValueError, match="continuous"):
        dml.metrics.accuracy_score(LABELS, lazy(SCORES))
