"""The `class_weight` parameter of classifiers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from dml.numerics.arrays import Array


def class_weights(class_weight: Any, classes: Array, totals: Array) -> Array:
    """A factor for each class, given the sum of its rows' weights. "balanced" ignores classes with none."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        even = totals.sum() / max(np.count_nonzero(totals), 1)
        return np.divide(even, totals, out=np.ones(len(totals)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")
    factors = compute_class_weight(dict(class_weight), classes=classes, y=classes)
    for code in np.flatnonzero(~(np.isfinite(factors) & (factors >= 0)))[:1]:
        raise ValueError(
            f"class_weight is {factors[code]} for class {classes.tolist()[code]!r}; "
            "weights must be finite and not negative"
        )
    return factors
