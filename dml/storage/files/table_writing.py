"""Stream a table into the layout of `dml.write`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.files.cells import pa, to_names
from dml.storage.files.tables import Roles, Table
from dml.storage.output.appending import Appender, chunk_shape
from dml.storage.output.drafts import Draft
from dml.storage.output.zarr_writer import DIMENSIONS, FORMAT, TEXT, create_group, put_array


def write_table(
    table: Table,
    roles: Roles,
    draft: Draft,
    dtype: np.dtype | None,
    transpose: bool,
    limit: int,
    threads: int,
    advance: Callable[[int], Any],
) -> None:
    """One pass, within about `limit` bytes. Only the target is held whole. `advance` counts cells."""
    features, dtype = roles.features, dtype or table.dtype(roles.features)
    down, across = DIMENSIONS[::-1] if transpose else DIMENSIONS
    at_once = table.columns_at_once(limit // 4)
    chunks = chunk_shape(len(features), dtype, min(limit // 8, 1 << 28), at_once)
    step = len(features) if at_once >= len(features) else at_once // chunks[1] * chunks[1]
    others = [column for column in (roles.names, roles.target) if column is not None]
    is_group = bool(others) or table.has_header
    names, targets = Appender(draft / down, TEXT), []
    with ThreadPoolExecutor(threads, "dml") as pool:
        for start in range(0, len(features), step):
            place = draft / "X" if is_group else draft
            matrix = Appender(place, dtype, chunks, pool=pool, first_column=start, transposed=transpose)
            batches: Any = table.batches(
                features[start : start + step], [] if start else others, limit // 4, threads
            )
            with closing(batches):
                for values, cells in batches:
                    _append(matrix, values, table)
                    advance(values.size)
                    if cells and roles.names is not None:
                        names.append(to_names(cells[0]))
                    if cells and roles.target is not None:
                        targets.append(cells[-1])
            if not matrix.length:
                raise ValueError(f"{table.file} has no rows.")
            matrix.close([len(features)], DIMENSIONS)
    if roles.names is not None:
        names.close(dimensions=[down])
    if table.has_header:
        put_array(draft / across, np.array([table.columns[column] for column in features], TEXT), [across])
    if roles.target is not None:
        target = table.target(roles.target, pa.chunked_array(targets))
        target = complete_labels(target, f"The {table.place(roles.target)}")
        put_array(draft / "y", target.astype(TEXT) if target.dtype == object else target, [down])
    if is_group:
        create_group(draft, {"format": FORMAT, "kind": "matrix"})


def _append(matrix: Appender, values: Array, table: Table) -> None:
    try:
        with np.errstate(over="raise"):
            matrix.append(values)
    except FloatingPointError:
        raise ValueError(f"{table.file} holds a number too large for float32. Use float64.") from None


def complete_labels(values: Array, where: str) -> Array:
    """A missing number can be NaN, but a missing label must not become a class."""
    if values.dtype == object and (missing := np.equal(values, np.array(None))).any():
        raise ValueError(f"{where} has no label in row {missing.argmax() + 1:,} of its data.")
    return values
