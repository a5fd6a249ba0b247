"""What text and Parquet tables share: their options, and the part that each column plays."""

import fnmatch
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dml.numerics.arrays import FLOAT64, Array
from dml.storage.files.data_file import DataFile
from dml.storage.names import abridged

_IDENTIFIER = re.compile(
    r"|unnamed: 0|index|__index_level_\d+__|row[._ ]?names?|(.*[ _.-])?id"
    r"|(sample|patient|subject|gene|cell|row)(id|[ _.]?(name|no|number))?",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"[(\-\u2212]?[$€£¥]?\s?-?\d[\d.,'\s]*(%|-|\)|[$€£¥]|\s[^\W\d]{1,4})?")


@dataclass(frozen=True)
class TableOptions:
    """As in `dml.convert`."""

    name_column: str | bool | None = None
    drop: str | Sequence[str] = ()
    keep: str | Sequence[str] | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    # For counts from 10x Genomics.
    feature_types: str | Sequence[str] = ()
    genome: str | None = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> "TableOptions":
        known = [option.name for option in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise TypeError(f"Unexpected keyword argument {unknown[0]!r}. A table's options are {known}.")
        drop, keep = given.get("drop") or (), given.get("keep")
        return replace(cls(**given), drop=_names(drop), keep=None if keep is None else _names(keep))


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))


class Batch(NamedTuple):
    """Consecutive rows: a matrix of the columns read as numbers, and an Arrow array for each other."""

    values: Array
    others: list[Any]


class Roles(NamedTuple):
    """Positions of columns."""

    features: list[int]
    names: int | None
    target: int | None


class Table(ABC):
    file: DataFile
    # A name for every column: x0, x1 and so on where the file has none.
    columns: list[str]
    has_header: bool = True
    is_text: Array
    # Columns with neither a name nor values, which only space out the others.
    empty: frozenset[int] = frozenset()
    # The column that the file itself marks as row names.
    index: int | None = None
    # The columns of a pandas MultiIndex.
    levels: frozenset[int] = frozenset()
    decimal = "."

    @abstractmethod
    def sample(self, column: int) -> list[str]:
        """A column's first cells."""

    @abstractmethod
    def batches(self, numbers: list[int], others: list[int], limit: int, threads: int) -> Iterator[Batch]:
        """All rows in order, using about `limit` bytes."""

    def dtype(self, numbers: list[int]) -> np.dtype:
        return FLOAT64

    def columns_at_once(self, limit: int) -> int:
        return len(self.columns)

    def find(self, name: str) -> int:
        found = [column for column, known in enumerate(self.columns) if known == name]
        if len(found) != 1:
            problem = f"has {len(found)} columns named" if found else "has no column"
            raise ValueError(f"{self.file} {problem} {name!r}. Its columns are {listing(self.columns)}.")
        return found[0]

    def roles(self, options: TableOptions, target: str | None = None) -> Roles:
        """A text column names the rows, is the target, or is an error. It is never silently dropped."""
        chosen = None if target is None else self.find(target)
        names = self.find(options.name_column) if isinstance(options.name_column, str) else None
        unused = {chosen, names, *self.empty}.union(*map(self._matching, options.drop))
        left = [column for column in range(len(self.columns)) if column not in unused]
        kept = set(options.keep or ())
        if names is None and options.name_column is not False:
            free = [column for column in left if self.columns[column] not in kept]
            names = self.name_column(free)
            free = [column for column in free if column != names]
            left = [column for column in left if column != names]
            # pandas and R number the rows of a table that may have names of its own.
            numbered = names is not None and self.is_unnamed(names) and self._counts(names, 2)
            if numbered and (own := self.name_column(free)) is not None:
                names, left = own, [column for column in left if column != own]
        if options.keep is not None:
            left = [column for column in left if self.columns[column] in kept]
        if levels := [self.columns[column] for column in left if column in self.levels]:
            raise ValueError(
                f"{self.file} has an index of several levels. Make {listing(levels)} the row names "
                "(--name-column), or leave it out (--drop)."
            )
        if text := list(dict.fromkeys(self.columns[column] for column in left if self.is_text[column])):
            example = next((cell for cell in self.sample(self.columns.index(text[0])) if cell), "")
            raise ValueError(
                f"{self.file} has text such as {example!r} in the column{'s' * (len(text) > 1)} "
                f"{listing(text)}. Make each plain numbers, the row names (--name-column) or the target "
                "(--target), or leave it out (--drop)."
            )
        if not left:
            raise ValueError(
                f"{self.file} has no column of numbers left; its columns are {listing(self.columns)}."
            )
        unsaid = names is None and options.name_column is None and not kept
        if unsaid and self.has_header and self._counts(left[0], 10):
            warnings.warn(
                f"The column {self.columns[left[0]]!r} of {self.file} seems to number the rows, and is "
                "used as a feature. If it is none, pass it as name_column (--name-column).",
                stacklevel=2,
            )
        return Roles(left, names, chosen)

    def name_column(self, among: list[int]) -> int | None:
        """The column that plainly names the rows, if there is one."""
        if self.index in among:
            return self.index
        text = [column for column in among if self.is_text[column]]
        for column in among[:1] + (text if len(text) == 1 else []):
            if self._names_rows(column):
                return column
        titled = (column for column in among if _IDENTIFIER.fullmatch(self.columns[column]))
        return next(filter(self._names_rows, titled), None)

    def is_unnamed(self, column: int) -> bool:
        """Whether it is an index that had no title when it was saved."""
        titles = f"x{column}", "Unnamed: 0", "__index_level_0__"
        return self.has_header and self.columns[column] in titles

    def _names_rows(self, column: int) -> bool:
        titled = is_identifier(self.columns[column])
        if not (titled or self.is_text[column]):
            return False
        cells = [cell for cell in self.sample(column) if cell]
        varied = is_varied(cells)
        if not self.is_text[column]:
            return varied and all(re.fullmatch(r"\d+(\.0+)?", cell) for cell in cells)
        # Amounts with units and repeated categories are not names. They are refused later, as features.
        return titled or (varied and not any(map(_QUANTITY.fullmatch, cells)))

    def _counts(self, column: int, least: int) -> bool:
        cells = self.sample(column)
        whole = len(cells) >= least and all(cell.isdecimal() for cell in cells)
        return whole and all(b - a == 1 for a, b in pairwise(map(int, cells)))

    def _matching(self, pattern: str) -> list[int]:
        exact = [column for column, name in enumerate(self.columns) if name == pattern]
        matches = re.compile(fnmatch.translate(pattern)).match
        found = exact or [column for column, name in enumerate(self.columns) if matches(name)]
        return found or [self.find(pattern)]


def is_varied(cells: list[str]) -> bool:
    return 2 * len(set(cells)) > len(cells)


def is_identifier(title: str) -> bool:
    return _IDENTIFIER.fullmatch(title) is not None


def listing(names: Sequence[Any] | Array) -> str:
    return abridged(names, 8, lambda name: repr(str(name)[:60]))


def open_table(file: DataFile, options: TableOptions, named: str | None = None) -> Table:
    """`named` is a column that the caller will ask for. A first line that holds it is the header."""
    if file.format == "text":
        from dml.storage.files.text_table import DelimitedTable

        return DelimitedTable.open(file, options, named)
    if options != TableOptions(options.name_column, options.drop, options.keep):
        raise ValueError(f"header, separator, decimal and encoding apply to text files, not to {file}.")
    from dml.storage.files.parquet import ParquetTable

    return ParquetTable(file)
