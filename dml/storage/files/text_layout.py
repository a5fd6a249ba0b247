"""Work out from a text table's first lines how it is laid out, and ask where they leave doubt."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.files.cells import MISSING, is_in, is_number, matches, pa, to_numbers
from dml.storage.files.data_file import DataFile
from dml.storage.files.tables import TableOptions, is_identifier

LONGEST_LINE = 50_000_000
_SAMPLE_LINES = 400
_SAMPLE_CHARACTERS = 200_000
_LEAST_LONG_LINES = 4
_SEPARATORS = "\t;|,"
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


class Record(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class TextLayout:
    separator: str
    decimal: str
    # The line number of the first row of data, counted from 1.
    first_line: int
    header: list[str] | None
    # The first rows of data, trimmed.
    sample: Array
    is_text: Array
    empty: frozenset[int] = frozenset()


def read_line(stream: IO[str], file: DataFile) -> str:
    line = stream.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise ValueError(f"{file} has a line of more than {LONGEST_LINE:,} characters, which is the limit.")
    return line


def records(lines: Iterable[str], separator: str, first_line: int, file: DataFile) -> Iterator[Record]:
    """The rows that hold more than spaces and dashes."""
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line, blank = first_line, " \t\xa0-"
    try:
        for cells in reader:
            if any(cell.strip(blank) for cell in cells):
                yield Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"{file}, line {line:,}: a quote is misplaced or not closed ({error}).") from None


def find_layout(file: DataFile, options: TableOptions, named: str | None) -> TextLayout:
    lines = _first_lines(file, options.encoding)
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\1*\n', lines[0])):
        separator, lines[0] = separator or declared[1], "\n"
    if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\n\r'):
        raise ValueError(f"separator must be one character, 'tab' or 'space', not {separator!r}.")
    separator = separator or _likeliest_separator(lines)
    rows = [Record(n, [cell.strip() for cell in cells]) for n, cells in records(lines, separator, 1, file)]
    rows, width, titles = _from_the_header(rows, separator, file)
    first = rows[0]
    below = [cells for _, cells in rows[1:] if len(cells) == width] or [_padded(first.cells, width)]
    cells = pa.array(list(chain.from_iterable(below)), pa.large_string())
    numeric, missing = (found.reshape(-1, width) for found in (is_number(cells), is_in(cells, MISSING)))
    is_text = (~numeric & ~missing).sum(axis=0) > numeric.sum(axis=0)
    sample = np.array(below, object)
    blank = (sample == "").all(axis=0)
    if len(first.cells) == width - 1 and not blank[-1]:
        first = _header_without_corner(first, sample, is_text, file)
    top = _padded(first.cells, width)
    if len(top) > width or not blank[len(first.cells) :].all():
        raise ValueError(
            f"{file}: line {first.line} has {len(first.cells):,} cells, but those below have {width:,}."
        )
    has_header = options.header
    if has_header is None:
        wanted = {named, options.name_column, *options.drop}.intersection(top)
        has_header = (
            bool(wanted)
            or (len(rows) == 1 and all(is_text))
            or _is_header(top, sample, is_text, f"{file}, line {first.line}")
        )
    skipped = [row for row in titles[-1:] if len(row.cells) == width > 1 and row.cells[0][:1] != "#"]
    if skipped and not has_header:
        raise ValueError(f"{file}, line {skipped[0].line}: is this a title or data? Remove it or fill it in.")
    if has_header and len(rows) == 1:
        raise ValueError(f"{file} has a header on line {first.line}, and no rows below it.")
    spacers = blank & np.equal(top, "")
    if not has_header:
        sample = np.vstack([np.array([top], object), sample[: len(rows) - 1]])
        spacers = np.logical_and.accumulate(spacers[::-1])[::-1]
    return TextLayout(
        separator,
        _decimal(options.decimal, separator, sample[:, ~is_text], file),
        rows[int(has_header)].line,
        top if has_header else None,
        sample,
        is_text,
        frozenset(np.flatnonzero(spacers).tolist()),
    )


def _first_lines(file: DataFile, encoding: str | None) -> list[str]:
    lines: list[str] = []
    characters = quotes = long_lines = 0
    with file.text(encoding) as stream:
        while len(lines) < 2 * _SAMPLE_LINES and (line := read_line(stream, file)):
            lines.append(line)
            characters, quotes = characters + len(line), quotes + line.count('"')
            long_lines += len(line) > 1000
            enough = len(lines) >= _SAMPLE_LINES or (
                characters > _SAMPLE_CHARACTERS and long_lines >= _LEAST_LONG_LINES
            )
            if enough and (quotes % 2 == 0 or characters > LONGEST_LINE):
                break
    return lines


def _likeliest_separator(lines: list[str]) -> str:
    """The one that makes most of the text numbers. Spaces count only where nothing else splits the lines."""
    filled = [line.strip("\n") for line in lines if line.strip() and line[0] != "#"]
    tried = [line[:2000] for line in filled[:1] + filled[1:][-40:]]

    def merit(separator: str) -> tuple[float, ...]:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in tried]
        if 2 * sum(len(row) > 1 for row in rows) <= len(rows):
            return ()
        cells = [cell.strip() for row in rows for cell in row]
        numeric = _numbers(cells)
        if separator == " " and numeric.mean() < 0.4:
            return ()
        return numeric @ np.array(list(map(len, cells))), max(Counter(map(len, rows)).values())

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    if merits[best]:
        return best
    tried = [line.strip() for line in tried]
    return " " if merit(" ") else ","


def _from_the_header(
    rows: list[Record], separator: str, file: DataFile
) -> tuple[list[Record], int, list[Record]]:
    """The rows from the header on, the usual number of cells, and the titles and comments above."""
    plain = [row for row in rows if not row.cells[0].startswith("#")] or rows
    if not plain:
        raise ValueError(f"{file} is empty.")
    # Titles at the top may have any width, so only the second half of the rows is counted.
    width = Counter(len(row.cells) for row in reversed(plain[len(plain) // 2 :])).most_common(1)[0][0]
    usual = max(sum(map(bool, row.cells)) for row in plain if len(row.cells) == width)
    start = 0
    while start + 1 < len(rows):
        line, cells = rows[start]
        if cells[0].startswith("#"):
            # NumPy and many tools write the header as the last comment.
            names = [cells[0].lstrip("# "), *cells[1:]][separator == " " and cells[0] == "#" :]
            following = rows[start + 1].cells
            if len(names) == width and all(names[1:]) and 2 * _numbers(following).sum() >= width:
                rows[start] = Record(line, names)
                break
        elif not _is_title(cells, usual, rows[start + 1 :]):
            break
        start += 1
    return rows[start:], width, rows[:start]


def _is_title(cells: list[str], usual: int, following: list[Record]) -> bool:
    """Text in the first cells of an otherwise empty row, or a pair like "Date:,today" above a header."""
    filled = sum(map(bool, cells))
    if filled > 3 or not cells[0] or _numbers(cells[:1])[0]:
        return False
    if filled >= usual:
        return cells[0].endswith(":") and not _numbers(following[0].cells[1:]).any()
    return filled == 1 < len(cells) or filled < usual - 1 or any(map(_all_words, islice(following, 5)))


def _all_words(row: Record) -> bool:
    return sum(map(bool, row.cells)) > 1 and not _numbers(row.cells).any()


def _numbers(cells: list[str]) -> Array:
    return is_number(pa.array(cells, pa.large_string()))


def _padded(cells: list[str], width: int) -> list[str]:
    return cells if any(cells[width:]) else cells[:width] + [""] * (width - len(cells))


def _header_without_corner(first: Record, sample: Array, is_text: Array, file: DataFile) -> Record:
    """R leaves out the cell above the row names."""
    names = sample[:, 0].tolist()
    counted = all(map(str.isdecimal, names)) and (np.diff([float(name) for name in names]) == 1).all()
    if is_text[0] or (counted and len(first.cells) > 1):
        return Record(first.line, ["", *first.cells])
    raise ValueError(
        f"{file}: line {first.line} has {len(first.cells):,} cells, but the lines below it have one more. "
        "Name every column or, if numbers have decimal commas, pass --separator ';' --decimal ','."
    )


def _is_header(top: list[str], sample: Array, is_text: Array, where: str) -> bool:
    cells = pa.array(top, pa.large_string())
    numeric = is_number(cells)
    words = ~numeric & ~is_in(cells, MISSING)
    repeated = (sample == np.array(top, object)).any(axis=0)
    if is_text.all():
        return not repeated.any()
    if (words & ~is_text).sum() >= max(int((numeric & ~is_text).sum()), 1):
        return True
    names_below = is_text[0] or all(map(str.isdecimal, sample[:, 0]))
    if len(top) > 1 and is_identifier(top[0]) and (top[0] or names_below):
        return True
    categories = [
        column for column in np.flatnonzero(is_text)[:9] if 10 * len(set(sample[:, column])) < len(sample)
    ]
    if len(categories) > 1 and not repeated[categories].any():
        return True
    in_doubt = (words & ~is_text).any() or (is_text.any() and not repeated[is_text].any())
    if in_doubt or _like_titles(np.array(top, object)[numeric], sample[:, numeric]):
        raise ValueError(
            f"{where}: this may be a header or the first row of data. Say which with header (--header or "
            "--no-header)."
        )
    return False


def _like_titles(top: Array, below: Array) -> bool:
    """Whether numbers look like years or wavelengths: in order, or whole where the data is not."""
    values = to_numbers(pa.array([cell.replace(",", ".") for cell in top], pa.large_string()), ".")
    if len(values) < 2 or np.array_equal(top, below[0]):
        return False
    steps = np.diff(values)
    one_way = (steps > 0).all() or (steps < 0).all()
    if (
        (one_way and len(values) >= 8)
        or (steps == 1).all()
        or (one_way and len(steps) > 1 and np.ptp(steps) == 0)
    ):
        return True
    whole = matches(pa.array(below[:3].ravel(), pa.large_string()), r"\d+")
    return all(map(str.isdecimal, top)) and len(set(top)) == len(top) and not whole.any()


def _decimal(given: str | None, separator: str, sample: Array, file: DataFile) -> str:
    if given is not None:
        if given not in (".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {given!r}.")
        return given
    sample = sample[:, : 50_000 // len(sample)]
    cells = pa.array(sample.ravel(), pa.large_string())
    grouped = {mark: matches(cells, rf"\D?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}
    votes = {mark: (matches(cells, rf"\S?\d*[{mark}]\d+(e.*)?") & ~grouped[mark]).sum() for mark in ".,"}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # A point may separate thousands in a file with semicolons, which is usual in such countries, or in a
    # column that has both 2.500 and 75.
    bare, padded = (matches(cells, form).reshape(sample.shape) for form in (r"-?\d{1,3}", r".*\..*0"))
    suspect = (separator == ";") | (padded & bare.any(axis=0)).ravel()
    if (doubtful := grouped[","] | (grouped["."] & suspect)).any():
        raise ValueError(
            f"{file}: {sample.ravel()[doubtful.argmax()]!r} may have a decimal mark or a thousands "
            "separator. Give the mark with decimal (--decimal), or save the numbers without "
            "thousands separators."
        )
    return "," if separator == ";" else "."
