"""How many columns a criterion keeps, whatever the weights mean."""

import numpy as np
import pytest

from dml.linear_model import (
    BestSubsetRegression,
    MatchingPursuit,
    OrthogonalMatchingPursuit,
    StepwiseRegression,
)

MODELS = [
    OrthogonalMatchingPursuit(),
    MatchingPursuit(),
    StepwiseRegression(),
    StepwiseRegression(direction="backward"),
    BestSubsetRegression(),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("meaning", ["inverse variances", "survey"])
def test_the_true_columns_are_kept_at_any_scale_of_the_weights(model, meaning):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(1000, 20)), rng.normal(size=1000)
    if meaning == "survey":
        y, weights = 0.3 * X[:, :3].sum(axis=1) + noise, rng.integers(500, 3000, 1000)
    else:
        spreads = rng.lognormal(0, 1.2, 1000)
        y, weights = 0.1 * X[:, :3].sum(axis=1) + spreads * noise, spreads**-2
    chosen, rescaled = (set(model.fit(X, y, scale * weights).selected_) for scale in (1, 1e-7))
    assert chosen == rescaled
    assert {0, 1, 2} <= chosen
    assert len(chosen) <= 4
