"""A column of a table file as a vector, and the column that names its rows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.io.files import options_if_read_from
from dml.numerics.arrays import Array
from dml.storage.files.data_file import DataFile
from dml.storage.files.tables import (
    Table,
    TableOptions,
    are_distinct,
    are_whole,
    is_varied,
    listing,
    open_table,
)
from dml.storage.naming.matching import comparable
from dml.storage.naming.names import LazyNames

_MOST_KEYS = 8
_MOST_COLUMNS_SAMPLED = 100


class Column(NamedTuple):
    # Missing labels are None.
    values: Array
    names: Array | None = None
    # Where the names are from, and whether their column is titled as identifiers.
    place: str = ""
    are_ids: bool = False
    is_plink: bool = False


def table_column(file: DataFile, X: Matrix | None, rows: LazyNames | None, is_weight: bool = False) -> Column:
    """The column `file.member`, or the only one beside the names.

    Its names are from the column that best covers `rows`. They are not read if there is nothing to match.
    """
    own = None if X is None else options_if_read_from(X, file)
    table = open_table(file, own or TableOptions(), file.member)

    from dml.storage.files.cells import pa, to_names

    names = None if rows is None else rows()
    wanted = set() if names is None else set(map(comparable, names))
    columns = [column for column in range(len(table.columns)) if column not in table.empty]
    chosen = _only_column(table, columns, wanted) if file.member is None else table.find(file.member)
    title = table.columns[chosen]
    if own is not None and X is not None and X.feature_names is not None and title in set(X.feature_names):
        raise ValueError(
            f"The {table.place(chosen)} is also a feature of X, which would give the answer away. "
            f"Open X with dml.open(path, drop={title!r})."
        )
    others = [column for column in columns if column != chosen]
    given = own and own.name_column
    plain = (
        table.find(given)
        if isinstance(given, str) and table.find(given) != chosen
        else table.name_column(others)
    )
    wants_names = rows is None or names is not None or bool(rows.lost())
    keys = _possible_keys(table, others, plain, wanted) if wants_names else []
    budget = Budget.here()
    batches = [
        batch.others for batch in table.batches([], [*keys, chosen], budget.limit // 2, budget.threads)
    ]
    if not batches:
        raise ValueError(f"{file} has no rows.")
    *labels, cells = map(pa.chunked_array, zip(*batches, strict=True))
    values = table.target(chosen, cells.combine_chunks(), is_weight)
    found = dict(zip(keys, map(to_names, labels), strict=True))
    key = _matching_key(table, found, plain, wanted)
    if key is None:
        # Names that match nothing are still names: the caller refuses them, and does not go by position.
        holding = [column for column in keys if column == plain or _holds_names(table, column, found[column])]
        key = min(holding, key=lambda column: column in table.row_numbers(), default=None)
    if key is None:
        return Column(values, is_plink=bool(table.keys))
    are_ids = (table.is_titled(key) or key == table.index) and key not in table.row_numbers()
    return Column(values, found[key], f"the {table.place(key)}", are_ids, bool(table.keys))


def _only_column(table: Table, columns: list[int], wanted: set[str]) -> int:
    left = [column for column in columns if column not in (table.index, *table.keys)] or columns
    if len(left) == 2:
        # Only its place or X's names can tell identifiers from a target.
        plain = table.name_column(left)
        likely = (c for c in left if c in (plain, table.leading()) or table.is_titled(c))
        shared = {c: _shared(table.sample(c), wanted) for c in likely if is_varied(table.sample(c))}
        if plain == table.leading():
            left.remove(plain)
        elif any(shared.values()):
            left.remove(max(shared, key=shared.__getitem__))
    if len(left) != 1:
        raise ValueError(
            f"{table.file} has the columns {listing(table.columns)}. Choose one by adding it to the path, "
            f"as in {table.file.name}/{table.columns[left[-1]]}, or with --target."
        )
    return left[0]


def _possible_keys(table: Table, columns: list[int], plain: int | None, wanted: set[str]) -> list[int]:
    """The likeliest first, judged by their first cells."""
    merits = {}
    marked = {plain, table.index, table.leading()}
    by_look = sorted(columns, key=lambda c: (c not in marked, not table.is_titled(c), not table.is_text[c]))
    for column in by_look[:_MOST_COLUMNS_SAMPLED]:
        cells = table.filled(column)
        shared = _shared(cells, wanted) if table.is_text[column] or is_varied(cells) else 0
        if column in marked or shared or table.is_titled(column) or _is_key_like(table, column, cells):
            merits[column] = column in marked, table.is_titled(column), shared, len(set(cells))
    return sorted(merits, key=merits.__getitem__, reverse=True)[:_MOST_KEYS]


def _matching_key(table: Table, found: dict[int, Array], plain: int | None, wanted: set[str]) -> int | None:
    """The column that holds the `wanted` names, if one does."""
    merits, numbers = {}, table.row_numbers()
    for key, cells in found.items():
        shared = _shared(cells, wanted)
        # Small numbers, such as ranks and the row numbers of pandas and R, may be X's names by chance.
        declared = key not in numbers and (key == plain or table.is_titled(key) or table.is_text[key])
        if shared and (declared or shared == len(wanted) or are_distinct(cells)):
            merits[key] = declared, shared, key not in numbers, key == plain, table.is_titled(key)
    if not merits:
        return None
    best, *rivals = (key for key, merit in merits.items() if merit == max(merits.values()))
    if rivals := [key for key in rivals if not np.array_equal(found[key], found[best])]:
        raise ValueError(
            f"The names of X's rows are both in the {table.place(best)} and in its column "
            f"{table.columns[rivals[0]]!r}. Title the one to match by 'id', and put it first."
        )
    if merits[best][0] or best in (table.leading(), *numbers) or not _may_be_chance(found[best]):
        return best
    if merits[best][1] < len(wanted):
        return None
    raise ValueError(
        f"The {table.place(best)} holds the numbers that name X's rows, which may be chance. Title it 'id' "
        "or put it first to match by it, or pass a NumPy array to go by position."
    )


def _may_be_chance(cells: Array) -> bool:
    return all(len(comparable(cell)) <= len(str(10 * len(cells))) for cell in cells)


def _shared(cells: Iterable[str], wanted: set[str]) -> int:
    return len(wanted.intersection(map(comparable, cells))) if wanted else 0


def _is_key_like(table: Table, column: int, cells: list[str]) -> bool:
    return is_varied(cells) and (table.is_text[column] or are_whole(cells))


def _holds_names(table: Table, column: int, cells: Array) -> bool:
    filled = [cell for cell in cells if cell]
    if table.is_titled(column):
        return column == table.leading() or _is_key_like(table, column, filled)
    # Among identifiers that are mostly numbers, some may have letters, but none has a fraction.
    whole = column == table.leading() and all(comparable(cell).isalnum() for cell in filled)
    return column == table.index or ((table.is_text[column] or whole) and are_distinct(filled))
