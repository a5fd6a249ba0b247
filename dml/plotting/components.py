"""Pictures of a decomposition's variances and components."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dml.numerics.arrays import Array, as_dense
from dml.plotting.canvas import (
    BLUE,
    ORANGE,
    axes,
    fitted,
    label,
    new_figure,
    position,
    ranked_bars,
    whole_ticks,
)

_IMAGES_IN_A_ROW = 3


def component_title(model: Any, component: int) -> str:
    """Such as "PC1 (62.0%)"."""
    name = f"PC{component + 1}" if type(model).__name__.endswith("PCA") else f"Component {component + 1}"
    ratios = getattr(model, "explained_variance_ratio_", None)
    return name if ratios is None else f"{name} ({ratios[component]:.1%})"


def scree(model: Any, *, cumulative: bool = True, ax: Any = None) -> Any:
    """Each component's share of the variance as a bar, and their running total. Returns the axes."""
    shares = 100 * np.asarray(fitted(model, "explained_variance_ratio_")[0].explained_variance_ratio_)
    numbers, ax = np.arange(1, len(shares) + 1), axes(ax)
    if len(shares) <= 100:
        ax.bar(numbers, shares, color=BLUE, label="Each")
    else:
        ax.fill_between(numbers, shares, step="mid", color=BLUE, label="Each")
    if cumulative:
        marker = "o" if len(shares) <= 50 else None
        ax.plot(numbers, shares.cumsum(), color=ORANGE, marker=marker, markersize=4, label="Cumulative")
        ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    ax.set(xlabel="Component", ylabel="Variance explained (%)", xlim=(0.4, len(shares) + 0.6), ylim=(0, None))
    whole_ticks(ax.xaxis)
    return ax


def loadings(model: Any, component: int = 0, *, top: int = 20, ax: Any = None) -> Any:
    """The `top` columns that weigh most in one component, counted from 0. Returns the axes."""
    model, names = fitted(model, "components_")
    values = _component(model, component)
    return ranked_bars(ax, values, names, top, f"Loading on {component_title(model, component)}")


def component_images(
    model: Any, shape: Sequence[int] | None = None, *, components: int | Sequence[int] = 6
) -> Any:
    """Components as images on a colour scale centred at zero. Returns the figure.

    Parameters
    ----------
    model : a fitted decomposition, or an `xarray.DataArray` of shape (n_components, height, width)
        A DataArray is drawn on its coordinates. Columns that were missing in every row are grey.
    shape : (height, width)
        For a model: what its columns were flattened from, in C order.
    components : int or list of int
        The first so many, or those at these positions.
    """
    labelled = hasattr(model, "dims")
    if not labelled:
        model = fitted(model, "components_")[0]
        if shape is None or len(shape) != 2 or math.prod(shape) != model.components_.shape[1]:
            width = model.components_.shape[1]
            raise ValueError(f"shape must be (height, width), with a product of {width:,}, not {shape}.")
    elif model.ndim != 3:
        raise ValueError(f"Expected a component dimension and two more, not {model.dims}.")
    count = (model if labelled else model.components_).shape[0]
    chosen = range(min(components, count)) if isinstance(components, int) else components
    if not len(chosen):
        raise ValueError("components chooses nothing to draw.")
    across = min(len(chosen), _IMAGES_IN_A_ROW if len(chosen) != 4 else 2)
    down = -(-len(chosen) // across)
    height, width = model.shape[1:] if labelled or shape is None else shape
    figure = new_figure((3.8 * across, down * (0.7 + 2.7 * min(max(height / width, 0.4), 1.5))))
    for place, component in enumerate(chosen, 1):
        ax = figure.add_subplot(down, across, place, facecolor="#bbbbbb")
        if labelled:
            drawn = _draw_map(ax, model[position(component, count, "component")], model.dims[0], component)
        else:
            values = _component(model, component)
            missing = np.isnan(getattr(model, "mean_", 0.0))
            drawn = ax.imshow(np.where(missing, np.nan, values).reshape(height, width), **_centred(values))
            ax.set(xticks=[], yticks=[], title=component_title(model, component))
        figure.colorbar(drawn, ax=ax, shrink=0.8)
    return figure


def _draw_map(ax: Any, image: Any, dimension: Any, component: int) -> Any:
    down, across = image.dims
    values = np.asarray(image)
    name = image[dimension].item() if dimension in image.coords else component + 1
    title = name if isinstance(name, str) else f"{dimension} {name}"
    ax.set(title=label(title), xlabel=label(across), ylabel=label(down))
    y, x = image[down].values, image[across].values
    if x.dtype.kind in "iuf" and np.count_nonzero(np.diff(x) < 0) == 1:
        # Longitudes that cross the date line go on rising, or the cells at the gap would stretch over it.
        rising = np.unwrap(x, period=360)
        x = rising if (np.diff(rising) > 0).all() else x
    ys, xs = np.argsort(y), np.argsort(x)
    grid = x[xs], y[ys]
    return ax.pcolormesh(*grid, values[np.ix_(ys, xs)], rasterized=True, **_centred(values))


def _centred(values: Array) -> dict[str, Any]:
    reach = float(np.abs(np.nan_to_num(values)).max()) or 1.0
    return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}


def _component(model: Any, component: int) -> Array:
    components = model.components_
    row = components[[position(component, components.shape[0], "component")]]
    return np.asarray(as_dense(row))[0]
