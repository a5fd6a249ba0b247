"""Two columns against each other: dots for a few rows, and their density for many."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dml.base.alignment import read_vector
from dml.base.inputs import as_matrix
from dml.engine.drive import in_memory
from dml.numerics.arrays import Array, as_dense
from dml.plotting.canvas import BLUE, axes, find, label, palette, position
from dml.plotting.components import component_title
from dml.storage.fs.extras import require
from dml.transforms.columns import select_columns

_MOST_DOTS = 20_000
_MOST_NAMED = 50
_MOST_CLASSES = 20
_BINS = 200


def scores(
    data: Any,
    X: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    color: Any = None,
    density: bool | None = None,
    ax: Any = None,
) -> Any:
    """Rows in the plane of two components. Returns the axes.

    Takes one pass, and memory for a few numbers a row.

    Parameters
    ----------
    data : a fitted transformer, or scores as anything that `dml.open` takes
    X : the matrix to transform, if `data` is a transformer
    components : two positions, counted from 0
    color : vector of length n_samples, optional
        Given like `y`. Text, and whole numbers with up to 20 values, are classes; other numbers get a scale.
    density : bool, optional
        Count rows on a grid in place of drawing each. By default, above 20,000 rows.
    """
    model = data if hasattr(data, "fit") else None
    if (model is None) != (X is None):
        raise TypeError("Pass a fitted transformer and X, or the scores alone.")
    rows = as_matrix(data if model is None else X)
    matrix = rows if model is None else as_matrix(model.transform(X if rows.source.in_memory else rows))
    if len(components) != 2:
        raise ValueError(f"components must be two positions, not {components!r}.")
    pair = [position(component, matrix.shape[1], "Each of components") for component in components]
    colors = None if color is None else read_vector(color, "color", rows).reshape(rows.shape[0])
    columns, order = np.unique(pair, return_inverse=True)
    points = as_dense(in_memory(select_columns(matrix, columns)))[:, order]
    if model is None:
        names = matrix.feature_names
        titles = [f"Component {i + 1}" if names is None else label(names[i]) for i in pair]
    else:
        last = (find(model, "components_") or (model,))[0]
        titles = [component_title(last, component) for component in pair]
    ax = axes(ax)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    named = len(points) <= _MOST_NAMED and not density
    _draw(ax, points, colors, len(points) > _MOST_DOTS if density is None else density)
    if named and rows.row_names is not None:
        _name_points(ax, points, rows.row_names)
    return ax


def _name_points(ax: Any, points: Array, names: Array) -> None:
    """A name is left out where it would cover another."""
    ax.autoscale_view()
    taken: list[Any] = []
    for name, point in zip(names, points, strict=True):
        text = ax.annotate(label(name), point, (4, 2), textcoords="offset points", size=7, color="#444444")
        box = text.get_window_extent()
        if box.count_overlaps(taken):
            text.remove()
        else:
            taken.append(box)


def _draw(ax: Any, points: Array, colors: Array | None, density: bool) -> None:
    finite = np.isfinite(points).all(axis=1)
    if not finite.any():
        raise ValueError("No row has finite values in both columns.")
    if not finite.all():
        points, colors = points[finite], None if colors is None else colors[finite]
        ax.set_title(
            f"{np.count_nonzero(~finite):,} rows with missing values are left out", loc="right", size=8
        )
    classes = None if colors is None else _classes(colors)
    if classes is not None:
        names, codes = classes
        shades = palette(len(names))
        dots = [ax.plot([], [], "o", color=shade)[0] for shade in shades]
        ax.legend(dots, map(label, names), fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
        if density:
            _class_density(ax, points, codes, shades)
        else:
            _dots(ax, points, shades[codes])
    elif density:
        _density(ax, points, colors)
    elif colors is None:
        _dots(ax, points, None)
    else:
        ax.figure.colorbar(_dots(ax, points, colors), ax=ax)


def _classes(colors: Array) -> tuple[list[Any], Array] | None:
    """The classes and each row's position among them; None for measurements. Rare classes are pooled."""
    is_text = colors.dtype.kind not in "biuf"
    if colors.dtype.kind == "f" and not (colors == colors.round()).all():
        return None
    if colors.dtype == object:
        # Sorting millions of Python strings takes far longer than hashing them.
        seen: dict[str, int] = {}
        codes = np.fromiter(
            (seen.setdefault(str(value), len(seen)) for value in colors), np.intp, len(colors)
        )
        values, ranks = np.unique(list(seen), return_inverse=True)
        codes = ranks[codes]
    else:
        values, codes = np.unique(colors, return_inverse=True)
    names = (values.astype(np.int64) if values.dtype.kind == "f" else values).tolist()
    if len(names) <= _MOST_CLASSES:
        return names, codes
    if not is_text:
        return None
    common = np.sort(np.argsort(-np.bincount(codes), kind="stable")[: _MOST_CLASSES - 1])
    pooled = np.full(len(names), len(common))
    pooled[common] = range(len(common))
    return [*values[common], f"{len(names) - len(common):,} others"], pooled[codes]


def _dots(ax: Any, points: Array, colors: Array | None) -> Any:
    # Rows sorted by class would bury the first class under the last.
    order = np.random.default_rng(0).permutation(len(points))
    style = {"color": BLUE} if colors is None else {"c": colors[order]}
    size = float(np.clip(12_000 / len(points), 2, 28))
    return ax.scatter(*points[order].T, s=size, linewidths=0, rasterized=len(points) > 1000, **style)


def _grid(points: Array) -> tuple[Array, list[float]]:
    """Each point's cell, numbered along rows from the bottom left, and the grid's extent."""
    cells, extent = np.zeros(len(points), np.intp), []
    for values, stride in zip(points.T, (1, _BINS), strict=True):
        low, high = float(values.min()), float(values.max())
        margin = 0.02 * (high - low) or 0.5
        low, high = low - margin, high + margin
        cells += stride * ((values - np.float64(low)) * (_BINS / (high - low))).astype(np.intp)
        extent += [low, high]
    return cells, extent


def _totals(cells: Array, weights: Array | None = None) -> Array:
    return np.bincount(cells, weights, _BINS**2).reshape(_BINS, _BINS)


def _show(ax: Any, image: Array, extent: list[float], **style: Any) -> Any:
    return ax.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="nearest", **style)


def _density(ax: Any, points: Array, values: Array | None) -> None:
    cells, extent = _grid(points)
    if values is None:
        counts = np.ma.masked_equal(_totals(cells), 0)
        scale = require("matplotlib.colors", "Plotting").LogNorm(1, max(counts.max(), 10))
        drawn, meaning = _show(ax, counts, extent, norm=scale), f"Rows in a cell, of {len(points):,}"
    else:
        known = np.isfinite(values)
        means = _totals(cells[known], values[known]) / np.ma.masked_equal(_totals(cells[known]), 0)
        drawn, meaning = _show(ax, means, extent), "Mean in a cell"
    ax.figure.colorbar(drawn, ax=ax, label=meaning)


def _class_density(ax: Any, points: Array, codes: Array, shades: Array) -> None:
    """A cell mixes the colours of its rows, and is the more opaque the more it holds."""
    cells, extent = _grid(points)
    counts = _totals(cells)
    mixed = [_totals(cells, channel[codes]) / np.maximum(counts, 1) for channel in shades.T]
    opacity = (counts > 0) * (0.25 + 0.75 * np.log(np.maximum(counts, 1)) / np.log(max(counts.max(), 2)))
    _show(ax, np.dstack([*mixed, opacity]).clip(0, 1), extent)
