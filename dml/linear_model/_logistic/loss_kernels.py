"""The logistic loss of scores. Two classes have one score, that of the second; more have one each."""

import math

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel


def score_count(classes: int) -> int:
    return 1 if classes <= 2 else classes


@kernel
def log_loss(scores: Array, codes: Array, weights: Array, probabilities: Array, residuals: Array) -> float:
    """The weighted sum of losses. Fills in each class's probability, and the derivative by each score.

    Nothing is subtracted from one, so that rows which are nearly certain keep their digits.
    """
    total, classes = 0.0, probabilities.shape[1]
    for i in range(len(scores)):
        code, weight = codes[i], weights[i]
        if classes == 2:
            margin = scores[i, 0] if code else -scores[i, 0]
            small = math.exp(-abs(margin))
            likely = 1 / (1 + small)
            wrong = small * likely if margin > 0 else likely
            probabilities[i, code] = likely if margin > 0 else small * likely
            probabilities[i, 1 - code] = wrong
            residuals[i, 0] = -weight * wrong if code else weight * wrong
            total += weight * (math.log1p(small) + max(-margin, 0.0))
            continue
        top, others = scores[i, 0], 0.0
        for k in range(classes):
            top = max(top, scores[i, k])
        for k in range(classes):
            probabilities[i, k] = math.exp(scores[i, k] - top)
            others += probabilities[i, k] if k != code else 0.0
        own = probabilities[i, code]
        share = 1 / (own + others)
        for k in range(classes):
            probabilities[i, k] *= share
            residuals[i, k] = weight * probabilities[i, k]
        residuals[i, code] = -weight * others * share
        total += weight * (math.log1p(others) if own == 1 else math.log(own + others) + top - scores[i, code])
    return total


def margin_range(scores: Array, codes: Array) -> tuple[float, float]:
    """The least and the most by which a row's own class leads another class."""
    if scores.shape[1] == 1:
        margins = np.where(codes, scores[:, 0], -scores[:, 0])
    else:
        own = np.arange(scores.shape[1]) == codes[:, None]
        margins = (scores[own][:, None] - scores)[~own]
    return float(margins.min()), float(margins.max())
