"""What the pictures share: axes, colours, names, and finding the model inside a wrapper."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from dml.base.parameters import check_number
from dml.numerics.arrays import Array
from dml.storage.fs.extras import require

BLUE, ORANGE, GREY = "#2a6fb0", "#d9730d", "#6b6b6b"
SIZE = 6.4, 4.4
_LONGEST_NAME = 32


def new_figure(size: tuple[float, float] = SIZE) -> Any:
    return require("matplotlib.pyplot", "Plotting").figure(figsize=size, layout="constrained")


def axes(ax: Any) -> Any:
    ax = new_figure().add_subplot() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def palette(count: int) -> Array:
    """`count` colours as rows of RGB. The first ten are the easiest to tell apart."""
    pairs = np.array(require("matplotlib", "Plotting").colormaps["tab20"].colors)
    return np.resize(np.concatenate([pairs[::2], pairs[1::2]]), (count, 3))


def label(name: Any) -> str:
    """A user's text on one short line, where matplotlib will not take it for a formula."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    if len(text) > _LONGEST_NAME:
        # Names often differ only at their ends.
        text = f"{text[: _LONGEST_NAME - 11]}…{text[-10:]}"
    return text.replace("$", r"\$")


def whole_ticks(axis: Any) -> None:
    axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def parts(model: Any, names: Array | None = None) -> Iterator[tuple[Any, Array | None]]:
    """A model and those inside it, last step first, each with the names of its columns if they are known."""
    names = getattr(model, "feature_names_in_", names)
    if hasattr(model, "steps"):
        for _, step in reversed(model.steps):
            yield from parts(step, names if step is model.steps[0][1] else None)
        return
    yield model, names
    if hasattr(model, "best_estimator_"):
        yield from parts(model.best_estimator_, names)


def find(model: Any, *attributes: str) -> tuple[Any, Array | None] | None:
    """The first of `parts` that has one of these attributes."""
    having = (part for part in parts(model) if any(getattr(part[0], a, None) is not None for a in attributes))
    return next(having, None)


def fitted(model: Any, *attributes: str) -> tuple[Any, Array | None]:
    if (found := find(model, *attributes)) is None:
        raise ValueError(
            f"This picture needs a fitted model with {' or '.join(attributes)}, "
            f"which this {type(model).__name__} lacks."
        )
    return found


def position(value: Any, count: int, argument: str) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) < count:
        raise ValueError(f"{argument} must be from 0 to {count - 1}, not {value!r}.")
    return int(value)


def ranked_bars(ax: Any, values: Array, names: Array | None, top: int, quantity: str) -> Any:
    """The `top` values of largest size, as named bars."""
    check_number(top, "top", least=1, integer=True)
    sizes = np.abs(np.nan_to_num(values))
    shown = np.argsort(-sizes, kind="stable")[: min(top, np.count_nonzero(sizes))]
    shown = shown[np.argsort(-values[shown], kind="stable")]
    if ax is None:
        ax = new_figure((SIZE[0], max(SIZE[1], 0.2 * len(shown)))).add_subplot()
    ax = axes(ax)
    ax.barh(range(len(shown)), values[shown], color=[ORANGE if v < 0 else BLUE for v in values[shown]])
    ax.set_yticks(range(len(shown)), [f"x{i}" if names is None else label(names[i]) for i in shown], size=9)
    ax.set_ylim(max(len(shown), 1) - 0.3, -0.7)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.locator_params(axis="x", nbins=6)
    hidden = len(shown) < len(values)
    ax.set_xlabel(f"{quantity} (largest {len(shown)} of {len(values):,})" if hidden else quantity)
    return ax
