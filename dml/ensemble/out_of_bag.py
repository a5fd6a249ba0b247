"""Score each training row by the members that did not see it."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from dml.base.targets import Labels
from dml.numerics.arrays import Array


class OutOfBagScoring:
    oob_score: Any

    def _forget_out_of_bag(self) -> None:
        for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
            self.__dict__.pop(name, None)

    def _score_out_of_bag(self, means: Array, y: Any, weights: Array | None) -> None:
        """`means` has a row of NaN where no member can answer, and is kept."""
        weights = np.ones(len(means)) if weights is None else weights
        means[weights == 0] = np.nan
        scored = ~np.isnan(means[:, 0])
        if unscored := np.count_nonzero(weights[~scored]):
            message = f"{unscored:,} rows are in every member's bag, and have no out-of-bag prediction"
            warnings.warn(f"{message}; raise n_estimators", stacklevel=2)
        if isinstance(y, Labels):
            self.oob_decision_function_, metric = means, accuracy_score
            pair = y.codes[scored], means[scored].argmax(axis=1)
            pair = (y.classes[pair[0]], y.classes[pair[1]]) if callable(self.oob_score) else pair
        else:
            self.oob_prediction_, metric = means[:, 0], r2_score
            pair = y[scored], means[scored, 0]
        if not scored.any():
            self.oob_score_ = math.nan
        elif callable(self.oob_score):
            self.oob_score_ = self.oob_score(*pair)
        else:
            self.oob_score_ = float(metric(*pair, sample_weight=weights[scored]))
