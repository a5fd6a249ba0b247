"""A column of a table file as a vector, and the column that names its rows."""

from typing import NamedTuple

import numpy as np

from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.io.files import options_if_read_from
from dml.numerics.arrays import Array
from dml.storage.files.data_file import DataFile
from dml.storage.files.tables import Table, TableOptions, is_identifier, listing, open_table
from dml.storage.matching import comparable
from dml.storage.names import LazyNames

_MOST_KEYS = 8


class Column(NamedTuple):
    # Missing labels are None.
    values: Array
    names: Array | None = None
    # Where the names are from, and whether their column is titled as identifiers.
    place: str = ""
    are_ids: bool = False


def table_column(file: DataFile, X: Matrix | None, rows: LazyNames | None) -> Column:
    """The column `file.member`, or the only one beside the names.

    Its names are from the column that best covers `rows`. They are not read if there is nothing to match.
    """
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

    columns = [column for column in range(len(table.columns)) if column not in table.empty]
    chosen = _only_column(table, columns) if file.member is None else table.find(file.member)
    names = None if rows is None else rows()
    wants_names = rows is None or names is not None or bool(rows.lost())
    keys = _possible_keys(table, [column for column in columns if column != chosen]) if wants_names else []
    budget = Budget.here()
    batches = [
        batch.others for batch in table.batches([], [*keys, chosen], budget.limit // 2, budget.threads)
    ]
    if not batches:
        raise ValueError(f"{file} has no rows.")
    *labels, cells = map(pa.chunked_array, zip(*batches, strict=True))
    where = f"The column {table.columns[chosen]!r} of {file}"
    values = to_target(cells.combine_chunks(), table.decimal, where)
    if not keys:
        return Column(values)
    wanted = set() if names is None else set(map(comparable, names))
    found = dict(zip(keys, map(to_names, labels), strict=True))
    shared = {key: len(wanted.intersection(map(comparable, found[key]))) for key in keys}
    titled = {key: is_identifier(table.columns[key]) and not table.is_unnamed(key) for key in keys}
    holds = {key: _holds_names(table, key, found[key]) for key in keys}
    # The numbers that pandas or R put before the rows may cover X's names by chance, so they come last.
    best = max(keys, key=lambda key: (shared[key], titled[key], holds[key], not table.is_unnamed(key)))
    if holds[best] or (shared[best] and (shared[best] == len(wanted) or table.is_text[best])):
        return Column(values, found[best], f"the column {table.columns[best]!r} of {file}", titled[best])
    return Column(values)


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
    plain = table.is_text[column] or all(comparable(cell).isdecimal() for cell in cells)
    return (
        column == table.index
        or (plain and 10 * len(set(cells)) >= 9 * len(cells))
        or table.name_column([column]) is not None
    )
