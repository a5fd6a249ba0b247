"""Targets, groups and weights from a table's column, put in the order of a matrix's rows."""

import os
from typing import Any
from unicodedata import normalize

import numpy as np
import zarr

from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.io.files import options_if_read_from
from dml.numerics.arrays import Array
from dml.storage.conventions.anndata import enclosing_anndata, read_index
from dml.storage.conventions.find_matrix import find_matrix
from dml.storage.conventions.xarray import label_loaders
from dml.storage.files.data_file import DataFile
from dml.storage.files.tables import Table, TableOptions, is_identifier, listing, open_table
from dml.storage.zarr.array import written_by_dml
from dml.storage.zarr.location import locate

_MOST_KEYS = 8


def table_column(file: DataFile, X: Matrix | None) -> Array:
    """The column `file.member`, or the only one beside the names. Matched by name where there are names."""
    own = None if X is None else options_if_read_from(X, file)
    if (
        X is not None
        and own is not None
        and X.feature_names is not None
        and file.member in set(X.feature_names)
    ):
        raise ValueError(
            f"The column {file.member!r} of {file} is also a feature of X, which would give the answer away. "
            f"Open X with dml.open(path, drop={file.member!r})."
        )
    table = open_table(file, own or TableOptions(), file.member)

    from dml.storage.files.cells import pa, to_names, to_target
    from dml.storage.files.table_writing import complete_labels

    columns = [column for column in range(len(table.columns)) if column not in table.empty]
    chosen = _only_column(table, columns) if file.member is None else table.find(file.member)
    names = None if X is None or own is not None else X.row_names
    keys = [] if names is None else _possible_keys(table, [column for column in columns if column != chosen])
    budget = Budget.here()
    batches = [
        batch.others for batch in table.batches([], [*keys, chosen], budget.limit // 2, budget.threads)
    ]
    if not batches:
        raise ValueError(f"{file} has no rows.")
    *labels, cells = map(pa.chunked_array, zip(*batches, strict=True))
    where = f"The column {table.columns[chosen]!r} of {file}"
    values = to_target(cells.combine_chunks(), table.decimal, where)
    if names is not None and keys:
        wanted, found = set(map(_key, names)), dict(zip(keys, map(to_names, labels), strict=True))
        shared = {key: len(wanted.intersection(map(_key, found[key]))) for key in keys}
        titled = {key: is_identifier(table.columns[key]) and not table.is_unnamed(key) for key in keys}
        holds = {key: _holds_names(table, key, found[key]) for key in keys}
        # The numbers that pandas or R put before the rows may cover X's names by chance, so they come last.
        best = max(keys, key=lambda key: (shared[key], titled[key], holds[key], not table.is_unnamed(key)))
        alike = shared[best] == len(wanted) or (shared[best] and table.is_text[best])
        if alike or holds[best]:
            place = f"the column {table.columns[best]!r} of {file}"
            order = positions(names, found[best], place, are_ids=titled[best])
            return complete_labels(values[order], where, None if isinstance(order, slice) else names)
    return complete_labels(values, where)


def obs_column(X: Matrix, name: str) -> str:
    """The path of that column of `obs`, if X is from a local AnnData store and `name` is no path."""
    if "/" in name or os.path.lexists(name):
        return name
    for location in X.source.locations():
        found = None if "://" in location else enclosing_anndata(locate(location))
        # An unknown name without a dot is taken for a column, so that the error lists the columns.
        if found and ("." not in name or found[0].child(f"obs/{name}").node() is not None):
            return f"{found[0]}/obs/{name}"
    return name


def stored_row_names(path: Any) -> Array | None:
    """Those of a Zarr vector or matrix, whether it holds numbers or text."""
    place, stored = find_matrix(locate(path), None)
    if found := enclosing_anndata(place):
        root, (table, _) = found
        return read_index(root.child(table))
    if not isinstance(stored, zarr.Array) or not stored.ndim:
        return None
    load = label_loaders(place, stored, written_by_dml(place, stored))[0]
    return None if load is None else load()


def positions(names: Array, known: Array, place: str, *, are_ids: bool = False) -> Any:
    """Where each of a matrix's row names stands among `known`, which may hold more.

    pandas and AnnData number rows that have no names, so 0, 1, 2, ... count as names only with `are_ids`.
    """
    if np.array_equal(names, known):
        return slice(None)
    names, known = (np.array(list(map(_key, labels)), object) for labels in (names, known))
    if np.array_equal(names, known):
        return slice(None)
    if _is_numbered(names) or _is_numbered(known):
        if set(names).isdisjoint(known):
            return slice(None)
        if not are_ids and (_is_numbered(names) or len(names) == len(known)):
            raise ValueError(
                f"The rows of X are {listing(names)}, and {place} has {listing(known)}. Numbers from 0 may "
                "be no names, so the rows could match by name or by position. Put both in the same order "
                "with the same names, or title a table's column 'id' to match by it."
            )
    rows: dict[str, int] = {}
    repeated = {name for row, name in enumerate(known) if rows.setdefault(name, row) != row}
    if absent := [name for name in names if name not in rows]:
        raise ValueError(
            f"Rows are matched by name, and {len(absent):,} of the {len(names):,} rows of X are not in "
            f"{place}: {listing(absent)}. It has {listing(known)}."
        )
    if twice := sorted(repeated.intersection(names)):
        raise ValueError(f"Rows are matched by name, but {place} repeats {listing(twice)}.")
    return np.array([rows[name] for name in names])


def check_order(X: Matrix, index: Any, name: str) -> None:
    """A pandas object goes by position, as in scikit-learn, unless its text labels show that to be wrong."""
    if index.inferred_type != "string" or X.row_names is None:
        return
    if not np.array_equal(X.row_names, index) and set(X.row_names) == set(index):
        raise ValueError(
            f"{name} has the rows of X in another order. Reorder it with .loc[dml.open(X).row_names], or "
            "pass its .to_numpy() to go by position."
        )


def _is_numbered(names: Array) -> bool:
    return all(name == str(row) for row, name in enumerate(names))


def _key(name: str) -> str:
    """The form in which names are compared: accents encoded one way, and "12.0" as "12"."""
    if not name.isascii():
        return normalize("NFC", name)
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


def _only_column(table: Table, columns: list[int]) -> int:
    if len(columns) == 2:
        # Prefer a column with a title such as "id" to the first column.
        ranked = sorted(columns, key=lambda column: not is_identifier(table.columns[column]))
        first = np.array(table.sample(ranked[0]), object)
        key = ranked[0] if _holds_names(table, ranked[0], first) else table.name_column(columns)
        columns = [column for column in columns if column != key]
    if len(columns) != 1:
        raise ValueError(
            f"{table.file} has the columns {listing(table.columns)}. Choose one by adding it to the path, "
            f"as in {table.file.path.rpartition('/')[2]}/{table.columns[-1]}, or with --target."
        )
    return columns[0]


def _possible_keys(table: Table, columns: list[int]) -> list[int]:
    """The likeliest first."""
    if not columns:
        return []
    likely = [column for column in columns if table.is_text[column] or is_identifier(table.columns[column])]
    keys = dict.fromkeys([table.name_column(columns), columns[0], *likely])
    return [column for column in keys if column is not None][:_MOST_KEYS]


def _holds_names(table: Table, column: int, cells: Array) -> bool:
    plain = table.is_text[column] or all(_key(cell).isdecimal() for cell in cells)
    return (
        column == table.index
        or (plain and 10 * len(set(cells)) >= 9 * len(cells))
        or table.name_column([column]) is not None
    )
