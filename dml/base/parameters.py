"""Check estimators' parameters, in words that name the parameter."""

from collections.abc import Collection
from typing import Any

import numpy as np


def check_choice(value: Any, name: str, choices: Collection[Any]) -> None:
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_flag(value: Any, name: str) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")


def check_number(
    value: Any,
    name: str,
    *,
    least: float = 0,
    most: float = np.inf,
    integer: bool = False,
    strict: bool = False,
) -> None:
    """`least <= value <= most`; with `strict`, the bounds themselves are not allowed."""
    kinds = (int, np.integer) if integer else (int, float, np.integer, np.floating)
    kind = "an integer" if integer else "a number"
    if isinstance(value, bool) or not isinstance(value, kinds):
        raise TypeError(f"{name} must be {kind}, not {value!r}")
    if not (least < value < most if strict else least <= value <= most):
        lower, upper = ("above", "below") if strict else ("at least", "at most")
        bounds = f"{lower} {least:g}" + (f" and {upper} {most:g}" if most < np.inf else "")
        raise ValueError(f"{name} must be {kind} {bounds}, not {value!r}")
