"""The log says which routes a linear model takes and rejects, and why."""

import logging

import dask
import dask.array as da
import numpy as np
import pytest

from dml.linear_model import Lasso, LogisticRegression, OrthogonalMatchingPursuit, Ridge
from tests.support.regression import regression


@pytest.fixture
def logged(caplog):
    """A function that gives the messages that begin with some text."""
    caplog.set_level(logging.INFO, logger="dml")
    return lambda start: [message for message in caplog.messages if message.startswith(start)]


@pytest.mark.parametrize(
    ("model", "subject", "route"),
    [
        (Ridge(), "Linear model", "dual_gram"),
        (Lasso(), "Linear model", "working_set"),
        (OrthogonalMatchingPursuit(n_nonzero_coefs=3), "Greedy selection", "speculate-and-verify"),
    ],
)
def test_wide_data_rejects_the_gram_for_its_shape(model, subject, route, logged):
    assert model.fit(*regression(40, 500)).report_.solver == route
    assert len(logged(f"{subject} rejects gram: 40 x 500 has more columns than rows")) == 1
    assert len(logged(f"{subject} takes {route}: 40 x 500")) == 1


def test_a_route_that_does_not_fit_gives_its_memory_and_the_limit(logged):
    with dask.config.set({"dml.memory-limit": "2MB"}):
        Ridge(alpha=1000).fit(*regression(400, 300))
    (rejected,) = logged("Linear model rejects gram")
    assert "needs 2.9 MB" in rejected
    assert "limit is 2 MB" in rejected
    (taken,) = logged("Linear model takes conjugate_gradient")
    assert taken.endswith("of 2.0 MB")


def test_a_repeated_pass_gives_the_error_that_called_for_it(logged):
    X, y = regression(200, 6)
    X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    assert Ridge(alpha=1e-12).fit(X, y).report_.solver == "tsqr"
    assert len(logged("Linear model rejects float64: its error bound")) == 1


def test_logistic_regression_gives_its_route_and_its_hessian(logged):
    X, y = regression(200, 6)
    LogisticRegression().fit(X, y > np.median(y))
    assert len(logged("Logistic regression takes iteration in memory: 200 x 6")) == 1
    assert len(logged("Logistic regression takes full Hessian")) == 1


def test_the_log_does_not_grow_with_the_blocks(logged):
    X, y = regression(40, 500)
    Lasso().fit(da.from_array(X, chunks=(40, 10)), y)
    assert 0 < len(logged("Column search takes column panels")) <= 2
