"""Pictures of which columns matter, and of how a model's size or penalty was chosen."""

from numbers import Real
from typing import Any

import numpy as np

from dml.numerics.arrays import Array
from dml.plotting.canvas import BLUE, GREY, axes, fitted, label, palette, position, ranked_bars, whole_ticks

CV_ATTRIBUTES = "cv_results_", "mse_path_", "scores_"
_MOST_NAMED_STEPS = 30
_MOST_LINES = 10


def importances(model: Any, *, top: int = 20, ax: Any = None) -> Any:
    """The `top` columns by a tree's or an ensemble's `feature_importances_`. Returns the axes."""
    model, names = fitted(model, "feature_importances_")
    return ranked_bars(ax, np.asarray(model.feature_importances_), names, top, "Importance")


def coefficients(model: Any, *, target: int = 0, top: int = 20, ax: Any = None) -> Any:
    """A linear model's `top` coefficients by size, for one target or class. Returns the axes.

    They are in the columns' own units, so sizes compare only if those do.
    """
    model, names = fitted(model, "coef_")
    table = np.atleast_2d(model.coef_)
    return ranked_bars(ax, table[position(target, len(table), "target")], names, top, "Coefficient")


def selection_path(model: Any, *, target: int = 0, ax: Any = None) -> Any:
    """The share of `y` left unexplained as columns enter a pursuit or subset model. Returns the axes."""
    model, _ = fitted(model, "residual_path_")
    several = np.ndim(model.coef_) == 2
    position(target, len(model.coef_) if several else 1, "target")

    def own(attribute: str) -> Any:
        return getattr(model, attribute)[target] if several else getattr(model, attribute)

    residuals, ax = np.asarray(own("residual_path_")), axes(ax)
    steps = np.arange(len(residuals))
    ax.plot(steps, 100 * residuals / (residuals[0] or 1), color=BLUE, marker="o", markersize=4)
    ax.set(ylabel="Residual sum of squares (%)", ylim=(0, 104), xlabel="Step")
    whole_ticks(ax.xaxis)
    if hasattr(model, "subsets_"):
        ax.set_xlabel("Columns in the best subset")
        _mark_choice(ax, len(own("selected_")))
    elif len(steps) <= _MOST_NAMED_STEPS + 1:
        # Matching pursuit may come back to a column, and such a step adds none.
        path = np.asarray(own("coef_path_"))
        entries = {
            int((row != 0).argmax()): name for row, name in zip(path, own("selected_names_"), strict=True)
        }
        names = ["(none)", *(label(entries.get(step, "(again)")) for step in steps[1:])]
        ax.set_xticks(steps, names, rotation=45, ha="right", rotation_mode="anchor", size=8)
        ax.set_xlabel("Column added")
    return ax


def cv_curve(model: Any, *, parameter: str | None = None, scoring: str | None = None, ax: Any = None) -> Any:
    """The held-out score, with one standard error over the folds, along what was tuned. Returns the axes.

    Parameters
    ----------
    model : a fitted search, or an estimator whose name ends in CV
    parameter : str, optional
        For a search: the one along the x axis; by default that with the most values. Each combination of
        the others is a line. Where they form more than ten, candidates are separate points.
    scoring : str, optional
        For a search with several scores; by default the one that decided.
    """
    model, _ = fitted(model, *CV_ATTRIBUTES)
    if hasattr(model, "cv_results_"):
        return _search_curves(axes(ax), model, parameter, scoring)
    if hasattr(model, "n_nonzero_coefs_"):
        folds, name, best = model.mse_path_[None], "Columns", model.n_nonzero_coefs_
        grid, lines = np.arange(1, folds.shape[1] + 1), [""]
    elif hasattr(model, "mse_path_"):
        folds, name, best = model.mse_path_.reshape(-1, *model.mse_path_.shape[-2:]), "alpha", model.alpha_
        grid, lines = model.alphas_, [f"l1_ratio={r:g}" for r in np.ravel(getattr(model, "l1_ratio", 1))]
    elif hasattr(model, "alpha_"):
        folds, name, best = np.moveaxis(np.atleast_3d(model.scores_), 2, 0), "alpha", model.alpha_
        grid, lines = np.ravel(model.alphas), [f"target {target}" for target in range(len(folds))]
    else:
        raise ValueError(f"A {type(model).__name__} holds no cross-validated scores.")
    ax, grids = axes(ax), np.broadcast_to(grid, folds.shape[:2])
    for values, table, line, shade in zip(grids, folds, lines, palette(len(folds)), strict=False):
        _curve(ax, values, table, shade, line if len(folds) > 1 else None)
    quantity = "mean squared error" if hasattr(model, "mse_path_") else model.scoring or "score"
    return _finish(ax, np.ravel(grid), best if np.ndim(best) == 0 else None, name, quantity)


def _search_curves(ax: Any, search: Any, parameter: str | None, scoring: str | None) -> Any:
    results, candidates = search.cv_results_, search.cv_results_["params"]
    known = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    scoring = scoring or (search.refit if search.refit in known else known[0])
    if scoring not in known:
        raise ValueError(f"scoring must be one of {known}, not {scoring!r}.")
    folds = np.column_stack([results[f"split{fold}_test_{scoring}"] for fold in range(search.n_splits_)])
    quantity = search.scoring if scoring == "score" and isinstance(search.scoring, str) else scoring
    counts = {name: len({repr(c.get(name)) for c in candidates}) for each in candidates for name in each}
    if not counts:
        ax.plot(np.arange(1, folds.shape[1] + 1), folds[0], "o", color=BLUE)
        ax.axhline(folds.mean(), color=GREY, linestyle="--", linewidth=1, label=f"Mean: {folds.mean():.4g}")
        return _finish(ax, np.arange(folds.shape[1]), None, "Fold", quantity)
    parameter = parameter or max(counts, key=counts.__getitem__)
    if parameter not in counts:
        raise ValueError(f"parameter must be one of {list(counts)}, not {parameter!r}.")
    values = [candidate.get(parameter) for candidate in candidates]
    if not all(isinstance(value, Real) and not isinstance(value, bool) for value in values):
        texts = [str(getattr(value, "__name__", value)) for value in values]
        ticks = list(dict.fromkeys(texts))
        values = [ticks.index(text) for text in texts]
        ax.set_xticks(range(len(ticks)), map(label, ticks))
    x = np.array(values)
    others = [name for name, count in counts.items() if count > 1 and name != parameter]
    lines = np.array([", ".join(f"{n.rpartition('__')[2]}={c.get(n)}" for n in others) for c in candidates])
    distinct = list(dict.fromkeys(lines))
    if len(distinct) > _MOST_LINES:
        ax.errorbar(x, folds.mean(axis=1), _standard_error(folds), fmt="o", color=BLUE, markersize=4)
    else:
        for line, shade in zip(distinct, palette(len(distinct)), strict=True):
            _curve(ax, x[lines == line], folds[lines == line], shade, label(line) or None)
    return _finish(ax, x, x[results[f"rank_test_{scoring}"].argmin()], parameter, quantity)


def _standard_error(folds: Array) -> Array:
    return folds.std(axis=1) / np.sqrt(max(folds.shape[1] - 1, 1))


def _curve(ax: Any, x: Array, folds: Array, shade: Array, name: str | None) -> None:
    order = np.argsort(x)
    x, mean, error = x[order], folds.mean(axis=1)[order], _standard_error(folds)[order]
    ax.fill_between(x, mean - error, mean + error, color=shade, alpha=0.18, linewidth=0)
    ax.plot(x, mean, color=shade, marker="o" if len(x) <= 50 else None, markersize=4, label=name)


def _mark_choice(ax: Any, value: float, text: str | None = None) -> None:
    ax.axvline(
        value, color=GREY, linestyle="--", linewidth=1, label=f"Chosen: {text or format(value, '.4g')}"
    )
    ax.legend(frameon=False, fontsize=9)


def _finish(ax: Any, x: Array, best: Any, name: str, quantity: str) -> Any:
    named_ticks = not hasattr(ax.xaxis.get_major_locator(), "default_params")
    steps = np.diff(np.unique(x))
    if x.min() > 0 and x.max() >= 50 * x.min() and steps.max() > 5 * steps.min():
        ax.set_xscale("log")
    elif x.dtype.kind in "iu" and not named_ticks:
        whole_ticks(ax.xaxis)
    if best is not None:
        _mark_choice(ax, best, ax.get_xticklabels()[best].get_text() if named_ticks else None)
    elif ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize=9)
    ax.set(xlabel=label(name), ylabel=f"Held-out {label(quantity)}")
    return ax
