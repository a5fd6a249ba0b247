"""Check a tree's parameters, and turn them into the rules that the kernels follow."""

import math
from numbers import Integral
from typing import Any

from sklearn.base import is_classifier

from dml.base.parameters import check_choice, check_number
from dml.tree._kernels.nodes import ENTROPY, GINI, SQUARED_ERROR, UNLIMITED, Rules

# What a forest hands to each of its trees.
GROWTH_PARAMETERS = (
    "criterion",
    "max_depth",
    "min_samples_split",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "max_features",
    "max_leaf_nodes",
    "min_impurity_decrease",
    "ccp_alpha",
)
_FOR_CLASSES = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY}
_FOR_VALUES = {"squared_error": SQUARED_ERROR}


def rules_of(tree: Any, rows: int, width: int, channels: int) -> Rules:
    """For `rows` training rows of `width` features; `channels` is the number of classes, or 2."""
    criteria = _FOR_CLASSES if is_classifier(tree) else _FOR_VALUES
    check_choice(tree.criterion, "criterion", criteria)
    check_number(tree.min_weight_fraction_leaf, "min_weight_fraction_leaf", most=0.5)
    check_number(tree.min_impurity_decrease, "min_impurity_decrease")
    check_number(tree.ccp_alpha, "ccp_alpha")
    return Rules(
        criterion=criteria[tree.criterion],
        channels=channels,
        max_depth=_limit(tree.max_depth, "max_depth", 1),
        min_rows_to_split=_row_count(tree.min_samples_split, "min_samples_split", 2, rows),
        min_leaf_rows=_row_count(tree.min_samples_leaf, "min_samples_leaf", 1, rows),
        max_features=_feature_count(tree.max_features, width),
        max_leaves=_limit(tree.max_leaf_nodes, "max_leaf_nodes", 2),
        min_leaf_weight=float(tree.min_weight_fraction_leaf),
        min_gain=float(tree.min_impurity_decrease),
    )


def check_share(value: Any, name: str) -> None:
    check_number(value, name, most=1)
    if value == 0:
        raise ValueError(f"{name} must be above 0")


def _limit(value: Any, name: str, least: int) -> int:
    if value is None:
        return UNLIMITED
    check_number(value, name, least=least, integer=True)
    return min(int(value), UNLIMITED)


def _row_count(value: Any, name: str, least: int, rows: int) -> int:
    if isinstance(value, Integral):
        return _limit(value, name, least)
    check_share(value, name)
    return max(math.ceil(value * rows), least)


def _feature_count(value: Any, width: int) -> int:
    if value is None or isinstance(value, str):
        check_choice(value, "max_features", (None, "sqrt", "log2"))
        return max(int({None: width, "sqrt": math.sqrt(width), "log2": math.log2(width)}[value]), 1)
    if isinstance(value, Integral):
        return min(_limit(value, "max_features", 1), width)
    check_share(value, "max_features")
    return max(int(value * width), 1)
