"""A tree as indented rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dml.base.parameters import check_number
from dml.tree._kernels.nodes import LEAF
from dml.tree.decision_tree import DecisionTree


def export_text(
    decision_tree: DecisionTree,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
    show_missing: bool = False,
) -> str:
    """The rules of a fitted tree, laid out as by scikit-learn, down to `max_depth`.

    Names default to those seen at fit time. `show_weights` adds each class's weight to a leaf, and
    `show_missing` marks the side that NaN takes.
    """
    if not isinstance(decision_tree, DecisionTree):
        raise TypeError(
            f"export_text takes one of dml's decision trees, not a {type(decision_tree).__name__}"
        )
    check_is_fitted(decision_tree)
    check_number(spacing, "spacing", least=1, integer=True)
    check_number(decimals, "decimals", integer=True)
    tree, classes = decision_tree.tree_, getattr(decision_tree, "classes_", None)
    numbered = [f"feature_{column}" for column in range(tree.n_features)]
    names = _names(feature_names, getattr(decision_tree, "feature_names_in_", numbered), "feature_names")
    classes = None if classes is None else _names(class_names, classes, "class_names")

    def leaf(node: int) -> str:
        value = tree.value[node, 0]
        if classes is None:
            return f"value: [{value[0]:.{decimals}f}]"
        weights = ", ".join(f"{weight:.{decimals}f}" for weight in value * tree.weighted_n_node_samples[node])
        return (f"weights: [{weights}] " if show_weights else "") + f"class: {classes[value.argmax()]}"

    def rule(node: int, left: bool) -> str:
        name, threshold = names[tree.feature[node]], tree.threshold[node]
        if np.isinf(threshold):
            return f"{name} is {'not ' * left}missing"
        missing = " or missing" if show_missing and tree.missing_go_to_left[node] == left else ""
        return f"{name} {'<=' if left else '> '} {threshold:.{decimals}f}{missing}"

    lines = []
    waiting: list[tuple[int, int | str]] = [(0, 0)]
    while waiting:
        depth, item = waiting.pop()
        if not isinstance(item, str):
            child = int(tree.children_left[item])
            if child != LEAF and (max_depth is None or depth <= max_depth):
                left, right = ((depth, rule(item, side)) for side in (True, False))
                waiting += [(depth + 1, child + 1), right, (depth + 1, child), left]
                continue
            item = leaf(item) if child == LEAF else "truncated branch"
        lines.append(f"{('|' + ' ' * spacing) * depth}|{'-' * spacing} {item}\n")
    return "".join(lines)


def _names(given: Any, default: Any, parameter: str) -> Any:
    if given is not None and len(given) != len(default):
        raise ValueError(f"{parameter} must have {len(default)} entries, not {len(given)}")
    return list(default if given is None else given)
