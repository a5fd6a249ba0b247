"""What text and Parquet tables share: their options, and the part that each column plays."""

import fnmatch
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from dml.numerics.arrays import FLOAT64, Array
from dml.storage.files.data_file import DataFile
from dml.storage.naming.names import abridged

SAMPLE_ROWS = 400
_IDENTIFIER = re.compile(
    r"|unnamed: 0|index|__index_level_\d+__|row[._ ]?names?|(.*[ _.-])?i?id"
    r"|(sample|patient|subject|row)(id|[ _.]?(name|no|number))?|(gene|cell)(id|[ _.]?name)?",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"[(\-\u2212]?[$€£¥]?\s?-?\d[\d.,'\s]*(%|-|\)|[$€£¥]|\s[^\W\d]{1,4})?")
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
_CHOICES = {"decimal": (".", ","), "empty_rows": ("skip", "missing")}


class Question(ValueError):
    """The table could be read in several ways. `answer` holds options that choose one, if any do."""

    def __init__(self, message: str, **answer: Any) -> None:
        super().__init__(message)
        self.answer = answer


@dataclass(frozen=True)
class TableOptions:
    """As in `dml.open`."""

    name_column: str | bool | None = None
    drop: str | Sequence[str] = ()
    keep: str | Sequence[str] | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int = 0
    comment: str | None = None
    empty_rows: str | None = None
    format: str | None = None
    # For counts from 10x Genomics.
    feature_types: str | Sequence[str] = ()
    genome: str | None = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> "TableOptions":
        known = [option.name for option in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise TypeError(f"Unexpected keyword argument {unknown[0]!r}. A table's options are {known}.")
        for name, choices in _CHOICES.items():
            if given.get(name) not in (None, *choices):
                raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {given[name]!r}.")
        options = cls(**given)
        if not isinstance(options.skip_lines, int | np.integer) or options.skip_lines < 0:
            raise ValueError(f"skip_lines must be a number of lines, not {options.skip_lines!r}.")
        separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\n\r'):
            raise ValueError(f"separator must be one character, 'tab' or 'space', not {separator!r}.")
        keep = None if options.keep is None else _names(options.keep)
        return replace(options, drop=_names(options.drop or ()), keep=keep, separator=separator)

    @classmethod
    def among(cls, opening: dict[str, Any]) -> "TableOptions":
        """From all the options of `dml.open`."""
        return cls.of({option.name: opening[option.name] for option in fields(cls) if option.name in opening})

    def is_comment(self, line: str) -> bool:
        return bool(self.comment and line.startswith((self.comment, f'"{self.comment}')))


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
    # Columns that identify rows, and so are never features.
    keys: frozenset[int] = frozenset()

    @abstractmethod
    def sample(self, column: int) -> list[str]:
        """A column's first cells."""

    @abstractmethod
    def batches(self, numbers: list[int], others: list[int], limit: int, threads: int) -> Iterator[Batch]:
        """All rows in order, using about `limit` bytes."""

    @abstractmethod
    def target(self, column: int, cells: Any, is_weight: bool = False) -> Array:
        """A column's cells as numbers or, unless all are numbers, as labels. Missing labels are None."""

    def place(self, column: int) -> str:
        return f"column {self.columns[column]!r} of {self.file}"

    def dtype(self, numbers: list[int]) -> np.dtype:
        return FLOAT64

    def columns_at_once(self, limit: int) -> int:
        return len(self.columns)

    def find(self, name: str) -> int:
        found = [column for column, known in enumerate(self.columns) if known == name]
        found = found or [c for c, known in enumerate(self.columns) if known.casefold() == name.casefold()]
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
            names = self.name_column([column for column in left if self.columns[column] not in kept])
        if options.keep is None:
            unused = {names, *self.keys, *self.row_numbers()}
            left = [column for column in left if column not in unused]
        else:
            left = [column for column in left if self.columns[column] in kept]
        if levels := [self.columns[column] for column in left if column in self.levels]:
            raise Question(
                f"{self.file} has an index of several levels. Make {listing(levels)} the row names "
                "(--name-column), or leave it out (--drop)."
            )
        if text := list(dict.fromkeys(self.columns[column] for column in left if self.is_text[column])):
            example = next((cell for cell in self.sample(self.columns.index(text[0])) if cell), "")
            raise Question(
                f"{self.file} has text such as {example!r} in the column{'s' * (len(text) > 1)} "
                f"{listing(text)}. Make each plain numbers, the row names (--name-column) or the target "
                "(--target), or leave it out (--drop)."
            )
        if not left:
            raise Question(
                f"{self.file} has no column of numbers left; its columns are {listing(self.columns)}."
            )
        unsaid = options.name_column is None and options.keep is None
        if unsaid and len(left) > 1 and (names is None or names in self.row_numbers()):
            self._ask_about_identifiers(left, names)
        return Roles(left, names, chosen)

    def name_column(self, among: list[int]) -> int | None:
        """The column that plainly names the rows: the index, the leading one, or the only distinct text."""
        numbers = self.index if self.index in among else None
        if numbers is not None and not (numbers in self.row_numbers() and self._counts(numbers)):
            return numbers
        leading = self.leading()
        if leading in among and self.is_titled(leading):
            cells = self.filled(leading)
            if self.is_text[leading] or (is_varied(cells) and are_whole(cells)):
                return leading
        text = islice((column for column in among if self.is_text[column]), 50)
        found = list(filter(self._is_distinct_text, text))
        return found[0] if leading in found or len(found) == 1 else numbers

    def leading(self) -> int:
        """The first column, after any spacers and row numbers. Parquet stores an index last."""
        if self.levels:
            return min(self.levels)
        skipped = self.empty.union(self.row_numbers())
        return next((column for column in range(len(self.columns)) if column not in skipped), 0)

    def row_numbers(self) -> list[int]:
        """The index, if it is whole numbers without a title, as pandas and R write them."""
        if self.index is None:
            return []
        untitled = self.columns[self.index] in (f"x{self.index}", "Unnamed: 0", "__index_level_0__")
        return [self.index] if untitled and are_whole(self.filled(self.index)) else []

    def is_titled(self, column: int) -> bool:
        return is_identifier(self.columns[column])

    def filled(self, column: int) -> list[str]:
        return [cell for cell in self.sample(column) if cell]

    def _is_distinct_text(self, column: int) -> bool:
        # Amounts with units and repeated categories are not names. They are refused later, as features.
        cells = self.filled(column)
        return is_varied(cells) and not any(map(_QUANTITY.fullmatch, cells))

    def _counts(self, column: int) -> bool:
        return all(b - a == 1 for a, b in pairwise(map(float, self.filled(column))))

    def _ask_about_identifiers(self, features: list[int], names: int | None) -> None:
        leading = self.leading()
        for column in (column for column in features if column == leading or self.is_titled(column)):
            cells, title = self.filled(column), self.columns[column]
            if self.is_titled(column):
                in_doubt = column == leading or (are_whole(cells) and is_varied(cells))
            else:
                # A few small numbers are often distinct by chance. Of a wide table, few rows are sampled.
                in_doubt = len(cells) >= 3 and all(map(str.isdecimal, cells)) and are_distinct(cells)
                if in_doubt and len(cells) < 10 and min(map(len, cells)) < 4:
                    has_zeros = any(cell[0] == "0" and cell != "0" for cell in cells)
                    in_doubt = has_zeros or (len(self.columns) > 1000 and self._counts(column))
            if in_doubt:
                other = False if names is None else self.columns[names]
                raise Question(
                    f"The {self.place(column)} may hold identifiers or data: it starts {listing(cells[:3])}. "
                    f"Pass name_column={title!r} (--name-column {title!r}) if it names the rows, or "
                    f"name_column={other!r} (--name-column {other or ''!r}) if it is a feature."
                )

    def _matching(self, pattern: str) -> list[int]:
        exact = [column for column, name in enumerate(self.columns) if name == pattern]
        matches = re.compile(fnmatch.translate(pattern)).match
        found = exact or [column for column, name in enumerate(self.columns) if matches(name)]
        return found or [self.find(pattern)]


def is_varied(cells: list[str]) -> bool:
    return 2 * len(set(cells)) > len(cells)


def are_distinct(cells: Sequence[str] | Array) -> bool:
    """Nearly all: real lists of identifiers repeat a few."""
    return 10 * len(set(cells)) >= 9 * len(cells) > 0


def are_whole(cells: Sequence[str] | Array) -> bool:
    return len(cells) > 0 and all(re.fullmatch(r"\d+(\.0+)?", cell) for cell in cells)


def is_identifier(title: str) -> bool:
    return _IDENTIFIER.fullmatch(title) is not None


def listing(names: Sequence[Any] | Array) -> str:
    return abridged(names, 8, lambda name: repr(str(name)[:60]))


def open_table(file: DataFile, options: TableOptions, named: str | None = None) -> Table:
    """`named` is a column that the caller will ask for. A first line that holds it is the header."""
    if file.format == "text":
        from dml.storage.files.text_table import DelimitedTable

        return DelimitedTable(file, options, named)
    if options != TableOptions(options.name_column, options.drop, options.keep, format=options.format):
        raise ValueError(f"{file} is Parquet: of a table's options it takes name_column, drop and keep.")
    from dml.storage.files.parquet import ParquetTable

    return ParquetTable(file, options)
