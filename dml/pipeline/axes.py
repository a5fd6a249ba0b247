"""The PCA at the end of a model, in terms of the model's own input."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dml.base.columns import model_columns
from dml.base.inputs import as_matrix
from dml.base.transformer import numbered_names
from dml.decomposition import PCA
from dml.engine.matrix import Matrix
from dml.numerics.arrays import Array
from dml.pipeline.pipeline import Pipeline, adopt


class InputAxes(NamedTuple):
    pca: PCA
    # Of shape (n_components, the input's columns), with NaN for the columns that took no part.
    components: Array
    # A lazy view, with the input's row names.
    scores: Matrix


def input_axes(model: Any, X: Any) -> InputAxes:
    """`model` is a fitted PCA, or a pipeline that changes or drops columns one by one and ends in a PCA."""
    steps = model.steps if hasattr(model, "steps") else [("pca", model)]
    pca = steps[-1][1]
    if not isinstance(pca, PCA):
        raise TypeError(f"Expected dml's PCA, or a pipeline that ends in it, not {type(pca).__name__}")
    check_is_fitted(pca)
    model, matrix = adopt(model), as_matrix(X)
    scores = model._view(model._open_like_fit(matrix))
    # Steps keep the names of the columns that they keep, so names trace each column back.
    names = numbered_names("x", matrix.shape[1])
    taken = names if (columns := model_columns(matrix, model)) is None else names[columns]
    kept = model[:-1]._names_out(taken) if isinstance(model, Pipeline) and len(steps) > 1 else taken
    places = {name: place for place, name in enumerate(names)}
    if kept is None or any(name not in places for name in kept):
        raise ValueError("A step before the PCA makes new columns, so its components are not those of X")
    used = ~np.isnan(pca.mean_) & (True if pca.feature_weight_ is None else pca.feature_weight_ > 0)
    components = np.full((pca.n_components_, len(names)), np.nan, pca.components_.dtype)
    components[:, [places[name] for name in kept[used]]] = pca.components_[:, used]
    return InputAxes(pca, components, scores)
