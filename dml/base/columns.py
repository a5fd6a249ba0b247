"""Match the columns of new data to those that a model was fitted to, by name."""

import os
from collections import Counter
from typing import Any

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.naming.alleles import variant_keys, with_alleles
from dml.io.files import is_converted
from dml.io.objects import as_pandas, is_instance
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import Array
from dml.storage.files.data_file import first_file
from dml.storage.files.tables import TableOptions, listing, open_table
from dml.storage.naming.names import as_names, column_names
from dml.transforms.columns import select_columns


def column_positions(names: Array, wanted: Array, owner: str) -> Array:
    """Where each of `wanted` stands among `names`, which may hold more. `owner` is the model's name."""
    if np.array_equal(names, wanted):
        return np.arange(len(names))
    needed = set(wanted)
    useful = np.flatnonzero([name in needed for name in names])
    if np.array_equal(names[useful], wanted):
        return useful
    places = dict(zip(names[useful], useful, strict=True))
    if absent := [name for name in dict.fromkeys(wanted) if name not in places]:
        raise ValueError(
            f"Columns are matched by name, and X lacks {len(absent):,} of the {len(wanted):,} feature names "
            f"that {owner} takes: {listing(absent)}. It has {listing(names)}. To go by position, pass an "
            "array without names."
        )
    if repeated := [name for given in (wanted, names[useful]) for name, n in Counter(given).items() if n > 1]:
        raise ValueError(
            f"The columns of X are not in the order that {owner} takes, and cannot be matched by name, "
            f"because these names repeat: {listing(list(dict.fromkeys(repeated)))}. Make the names distinct."
        )
    return np.array([places[name] for name in wanted])


def matched_columns(X: Matrix, wanted: Array | None, owner: str) -> Matrix:
    """A view of those columns, in their order; `X` itself if either side has no names."""
    if wanted is None or X.feature_names is None or np.array_equal(X.feature_names, wanted):
        return X
    return select_columns(X, column_positions(X.feature_names, wanted, owner))


def model_columns(X: Matrix, model: Any) -> Array | None:
    """Where the columns that `model` takes stand in `X`; None if either side has no names."""
    if (wanted := getattr(model, "feature_names_in_", None)) is None or X.feature_names is None:
        return None
    keys = variant_keys(X, wanted, getattr(model, "alleles_in_", None))
    return column_positions(*keys, type(model).__name__)


def matched_to(X: Matrix, model: Any) -> Matrix:
    """A view of the columns that `model` takes, in their order, and for genotypes with its alleles."""
    columns = model_columns(X, model)
    if columns is not None and not np.array_equal(columns, np.arange(X.shape[1])):
        X = select_columns(X, columns)
    alleles = getattr(model, "alleles_in_", None)
    # The caller refuses another number of columns.
    fits = alleles is not None and len(alleles) == X.shape[1]
    return with_alleles(X, alleles, f"the fit of {type(model).__name__}") if fits else X


def without_other_columns(source: Any, model: Any, **opening: Any) -> Any:
    """A table or frame cut down to the model's columns, since the others may be text, which X cannot be.

    Anything else is returned as it is. `opening` holds options of `dml.open`, for a table.
    """
    if (wanted := getattr(model, "feature_names_in_", None)) is None or isinstance(
        source, Matrix | np.ndarray
    ):
        return source
    if isinstance(source, str | os.PathLike):
        file = first_file(source, opening.get("storage_options"), opening.get("format"))
        # A table that was converted whole, as for the fit, has no text, and need not be parsed again.
        if (
            file is None
            or not file.is_table
            or opening.get("transpose")
            or (not opening and is_converted(file))
        ):
            return source
        table = open_table(file, TableOptions.among(opening | {"keep": wanted}))
        if not table.has_header:
            return source
        if not set(wanted) <= set(table.columns):
            # The error lists all that the file has, where a misspelt name shows.
            column_positions(as_names(table.columns), wanted, type(model).__name__)
        return open_matrix(source, **opening, keep=list(wanted))
    frame = as_pandas(source)
    is_frame = is_instance(frame, "pandas", "DataFrame") or is_instance(frame, "dask.dataframe", "DataFrame")
    if not is_frame or column_names(frame.columns) is None or np.array_equal(as_names(frame.columns), wanted):
        return frame
    return frame.iloc[:, column_positions(as_names(frame.columns), wanted, type(model).__name__).tolist()]


def open_for(model: Any, source: Any, **opening: Any) -> Matrix:
    """`dml.open(source, **opening)`, but of a table it reads only the columns that `model` takes."""
    narrowed = without_other_columns(source, model, **opening)
    return (
        narrowed
        if narrowed is not source and isinstance(narrowed, Matrix)
        else open_matrix(narrowed, **opening)
    )
