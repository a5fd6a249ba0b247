"""Read CSV and its relatives in blocks of whole lines, on several threads.

Arrow parses a block that is plainly regular. Any other goes row by row, which finds the line at fault.
"""

import io
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.files import phenotypes
from dml.storage.files.cells import (
    MISSING,
    MISSING_LABELS,
    QUOTED,
    BadCell,
    pa,
    pc,
    to_numbers,
    to_target,
    unescaped,
)
from dml.storage.files.data_file import DataFile
from dml.storage.files.tables import Batch, Question, Table, TableOptions, is_varied
from dml.storage.files.text_layout import Record, find_layout, padded, read_line, records
from dml.storage.fs.extras import require

arrow_csv = require("pyarrow.csv", "Reading a table")

_BLOCK_CHARACTERS = 4_000_000
# The memory that parsing takes for each character, when cells are single digits.
_BYTES_PER_CHARACTER = 16
# Arrow's reader has a fixed cost for each column of a block. With more columns, splitting lines is quicker.
_MOST_ARROW_COLUMNS = 2_000
_MOST_LINES_IN_A_CELL = 100
# After the spreadsheets' totals come those of HTSeq and STAR.
_TOTAL = re.compile(
    r"(grand |sub)?totals?:?|__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)",
    re.IGNORECASE,
)


class _Parsed(NamedTuple):
    batch: Batch
    # The line of the first empty row that is in doubt, and whether rows follow it in the block.
    gap: int | None = None
    is_followed: bool = False


class DelimitedTable(Table):
    def __init__(self, file: DataFile, options: TableOptions, named: str | None) -> None:
        layout = find_layout(file, options, named)
        self.file, self.layout, self.options = file, layout, options
        self.is_text, self.empty, self.has_header = layout.is_text, layout.empty, layout.header is not None
        titles = unescaped(layout.header or [""] * len(layout.is_text)).to_pylist()
        self.columns = [title or f"x{column}" for column, title in enumerate(titles)]
        if layout.is_plink:
            self.index = titles.index("IID")
            self.keys = frozenset(column for column, name in enumerate(titles) if name in phenotypes.PEDIGREE)
        elif self.has_header and titles[self.leading()] in ("", "Unnamed: 0"):
            self.index = self.leading()

    def target(self, column: int, cells: Any, is_weight: bool = False) -> Array:
        coded = self.layout.is_plink and column not in self.keys
        no_label = MISSING_LABELS + phenotypes.MISSING_LABELS * coded
        values = to_target(cells, self.layout.decimal, no_label, f"The {self.place(column)}")
        if coded and values.dtype != object:
            return phenotypes.decoded(values, not is_weight and self.columns[column] != "SEX")
        return values

    def sample(self, column: int) -> list[str]:
        return self.layout.sample[:, column].tolist()

    def batches(self, numbers: list[int], others: list[int], limit: int, threads: int) -> Iterator[Batch]:
        parser = _Parser(self, numbers, others)
        threads = max(min(threads, limit // (_BYTES_PER_CHARACTER * _BLOCK_CHARACTERS)), 1)
        characters = min(_BLOCK_CHARACTERS, max(limit // (_BYTES_PER_CHARACTER * (threads + 1)), 1000))
        pending: deque[Future[_Parsed]] = deque()
        gap = None
        with ThreadPoolExecutor(threads, "dml") as pool:
            blocks = self._blocks(characters, bool(others))
            while True:
                pending += (pool.submit(parser.parse, *b) for b in islice(blocks, threads + 1 - len(pending)))
                if not pending:
                    return
                (values, cells), own_gap, is_followed = pending.popleft().result()
                if is_followed or (gap and len(values)):
                    raise Question(
                        f"{self.file}, line {gap or own_gap:,}: this empty row may be a gap or a sample "
                        "whose values are all missing. Remove it, write NA in it, or pass "
                        "empty_rows='skip' or 'missing' (--empty-rows)."
                    )
                gap = gap or own_gap
                if self.layout.is_plink:
                    values = np.where(values == phenotypes.MISSING_NUMBER, np.nan, values)
                yield Batch(values, list(map(unescaped, cells)))

    def _blocks(self, characters: int, marks_quotes: bool) -> Iterator[tuple[bytes, int, int]]:
        """Whole rows as UTF-8, the number of their first line, and how many lines there are."""
        line = self.layout.first_line
        with self.file.text(self.options.encoding) as stream:
            for _ in range(line - 1):
                read_line(stream, self.file)
            while text := stream.read(characters):
                parts = [text, read_line(stream, self.file)]
                quotes = sum(part.count('"') for part in parts if '"' in part)
                while quotes % 2 and len(parts) < _MOST_LINES_IN_A_CELL and len(parts[-1]) < characters:
                    parts.append(read_line(stream, self.file))
                    quotes += parts[-1].count('"')
                block = b"".join(map(str.encode, parts))
                if quotes and marks_quotes:
                    block = block.replace(b'"NA"', f'"NA{QUOTED}"'.encode())
                count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10)) + (block[-1] != 10)
                yield block, line, count
                line += count


@dataclass(frozen=True)
class _Parser:
    table: DelimitedTable
    numbers: list[int]
    others: list[int]

    def parse(self, block: bytes, line: int, count: int) -> _Parsed:
        options = self.table.options
        if not (options.comment and options.comment.encode() in block):
            quick = self._by_columns if self._width <= _MOST_ARROW_COLUMNS else self._by_splitting
            with suppress(pa.ArrowInvalid, BadCell):
                if (batch := quick(block)) and len(batch.values) == count and self._is_plain(batch):
                    return _Parsed(batch)
        # In parts, because Python's strings are large.
        batches: list[Batch] = []
        rows: list[Record] = []
        gap = None
        lines = ("--\n" if options.is_comment(text) else text for text in io.StringIO(block.decode()))
        for row in records(lines, self.table.layout.separator, line, self.table.file):
            if row.is_empty:
                # A blank line, or a rule of dashes, is no row.
                if len(row.cells) < self._width > 1 or "--" in "".join(row.cells[:1]):
                    continue
                if self._empty_rows != "missing":
                    gap = gap or (None if self._empty_rows else row.line)
                    continue
                row = Record(row.line, [""] * self._width)
            elif self._is_comment(row.cells):
                continue
            if gap:
                return _Parsed(self._by_rows([]), gap, True)
            rows.append(row)
            if len(rows) * self._width > 100_000:
                batches, rows = [*batches, self._by_rows(rows)], []
        values, others = zip(*batches, self._by_rows(rows), strict=True)
        others = tuple(map(pa.concat_arrays, zip(*others, strict=True)))
        return _Parsed(Batch(np.concatenate(values), list(others)), gap)

    @cached_property
    def _empty_rows(self) -> str | None:
        """Where samples have names, a row without one is no sample."""
        table = self.table
        if table.options.empty_rows or isinstance(table.options.name_column, str):
            return table.options.empty_rows or "skip"
        return None if table.name_column(list(range(self._width))) is None else "skip"

    @cached_property
    def _width(self) -> int:
        return len(self.table.columns)

    @cached_property
    def _has_names(self) -> bool:
        """Whether the first of `others` names rows. Only then is "total" suspect: it is a valid class."""
        return bool(self.others) and is_varied(self.table.sample(self.others[0]))

    def _is_comment(self, cells: list[str]) -> bool:
        is_row = len(cells) == self._width and (any(cells[1:]) or cells[0] in MISSING)
        return self.table.options.comment is None and cells[0].startswith("#") and not is_row

    @cached_property
    def _arrow_options(self) -> tuple[Any, Any]:
        layout = self.table.layout
        types = {f"f{column}": pa.float64() for column in self.numbers}
        types |= {f"f{column}": pa.large_string() for column in (*self.others, *layout.empty)}
        missing = [word for word in MISSING if word or layout.separator != " "]
        return arrow_csv.ParseOptions(delimiter=layout.separator), arrow_csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=missing, decimal_point=layout.decimal
        )

    def _by_columns(self, block: bytes) -> Batch | None:
        names = [f"f{column}" for column in range(self._width)]
        reading = arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1)
        read = arrow_csv.read_csv(pa.BufferReader(block), reading, *self._arrow_options).combine_chunks()
        if not len(read) or any(_holds_text(read[f"f{column}"]) for column in self.table.empty):
            return None
        (columns,) = read.to_batches()
        values = np.empty((len(read), 0))
        if self.numbers:
            values = columns.select(range(len(self.numbers))).to_tensor(null_to_nan=True).to_numpy()
        return Batch(values, [pc.utf8_trim_whitespace(columns[f"f{column}"]) for column in self.others])

    def _by_splitting(self, block: bytes) -> Batch | None:
        lines = pa.array(block.removesuffix(b"\n").split(b"\n"), pa.large_string())
        rows = pc.split_pattern(lines, self.table.layout.separator)
        if (np.diff(rows.offsets) != self._width).any():
            return None
        cells = rows.flatten()
        if _holds_text(self._take(cells, sorted(self.table.empty))):
            return None
        values, others = self._from_cells(cells)
        return Batch(
            values, [pc.replace_substring_regex(text, r'^"\s*([^"]*?)\s*"$', r"\1") for text in others]
        )

    def _is_plain(self, batch: Batch) -> bool:
        """Whether it is free of stray quotes, comments, totals and empty rows, which need `_by_rows`."""
        odd = f'^["#]|^-+$|^(?i:{_TOTAL.pattern})$'
        if any(pc.any(pc.match_substring_regex(text, odd)).as_py() for text in batch.others):
            return False
        maybe_empty = np.isnan(batch.values[:, :1]).all(axis=1)
        for text in batch.others:
            maybe_empty &= pc.equal(text, "").to_numpy(zero_copy_only=False)
        return not np.isnan(batch.values[maybe_empty]).all(axis=1).any()

    def _by_rows(self, rows: list[Record]) -> Batch:
        table, width = self.table, self._width
        flat: list[str] = []
        for line, cells in rows:
            if len(cells) != width:
                if any(map(str.strip, cells[width:])) or not table.empty.issuperset(range(len(cells), width)):
                    raise ValueError(
                        f"{table.file}, line {line:,}: there are {len(cells):,} cells, where other lines "
                        f"have {width:,}. It starts {table.layout.separator.join(cells)[:40]!r}."
                    )
                cells = padded(list(map(str.strip, cells)), width)
            if filled := [column for column in table.empty if cells[column].strip()]:
                raise ValueError(
                    f"{table.file}, line {line:,}: {cells[filled[0]]!r} stands in column {filled[0] + 1}, "
                    "which has no name and was empty above."
                )
            if self._has_names and _TOTAL.fullmatch(name := cells[self.others[0]].strip()):
                start = name if name[0].isalpha() and name[1] != "_" else name[:2]
                raise ValueError(
                    f"{table.file}, line {line:,}: the row {name!r} seems to be a total. Remove or rename "
                    f"it, or skip the lines that start like it with comment={start!r} (--comment)."
                )
            flat += cells
        try:
            return self._from_cells(pa.array(flat, pa.large_string()))
        except BadCell as error:
            row, column = divmod(error.position, len(self.numbers))
            raise self._not_a_number(*rows[row], self.numbers[column]) from None

    def _not_a_number(self, line: int, cells: list[str], column: int) -> ValueError:
        cell, hint = (
            cells[column].strip(),
            "Correct it, leave the cell empty, or leave out the column (--drop).",
        )
        if re.fullmatch(r"-?\d[\d.,'\s]*", cell):
            mark = self.table.layout.decimal
            hint = f"The decimal mark is {mark!r} (--decimal), and thousands may not be separated."
        elif line == self.table.layout.first_line and self.table.has_header:
            hint += " A header has one line."
        place = f"{self.table.file}, line {line:,}, column {self.table.columns[column]!r}"
        return ValueError(f"{place}: {cell[:60]!r} is not a number. {hint}")

    def _from_cells(self, cells: Any) -> Batch:
        values = to_numbers(self._take(cells, self._number_positions), self.table.layout.decimal)
        others = [pc.utf8_trim_whitespace(self._take(cells, [column])) for column in self.others]
        return Batch(values.reshape(len(cells) // self._width, len(self.numbers)), others)

    @cached_property
    def _number_positions(self) -> Array:
        return np.array(self.numbers, np.intp)

    def _take(self, cells: Any, columns: Any) -> Any:
        """The cells of these columns, in row order like `cells`."""
        if len(columns) == self._width:
            return cells
        starts = np.arange(0, len(cells), self._width)
        return cells.take(np.add.outer(starts, np.asarray(columns, np.intp)).ravel())


def _holds_text(cells: Any) -> bool:
    return bool(pc.any(pc.not_equal(cells, "")).as_py())
