"""Turn linear scores into probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from dml.engine.view import Form, Reach, Transform
from dml.storage.block import Block


@dataclass(frozen=True)
class Softmax(Transform):
    """One column for each class. A single score is the log odds of the second of two classes."""

    dtype: np.dtype
    log: bool = False

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        scores = block.dense()
        if scores.shape[1] == 1:
            values = (log_expit if self.log else expit)(np.hstack([-scores, scores]))
        else:
            values = (log_softmax if self.log else softmax)(scores, axis=1)
        return block.holding(values.astype(self.dtype, copy=False), column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], max(form.shape[1], 2)), self.dtype)
