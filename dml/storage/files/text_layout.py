"""Find a text table's separator, header and decimal mark in its first lines, and ask where in doubt."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.files import phenotypes
from dml.storage.files.cells import MISSING, is_in, is_number, matches, to_numbers
from dml.storage.files.data_file import DataFile
from dml.storage.files.tables import SAMPLE_ROWS, Question, TableOptions, is_identifier

LONGEST_LINE = 50_000_000
# A sample of long lines ends once it has both numbers of one pair: characters, and long lines.
_ENOUGH = (200_000, 12), (500_000, 4)


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        return not any(cell.strip(" \t\xa0-") for cell in self.cells)


@dataclass(frozen=True)
class TextLayout:
    separator: str
    decimal: str
    # The number of the first line below the header, counted from 1.
    first_line: int
    header: list[str] | None
    # The first rows of data, trimmed.
    sample: Array
    is_text: Array
    empty: frozenset[int]
    is_plink: bool


def read_line(stream: IO[str], file: DataFile) -> str:
    line = stream.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise ValueError(f"{file} has a line of more than {LONGEST_LINE:,} characters, which is the limit.")
    return line


def records(lines: Iterable[str], separator: str, first_line: int, file: DataFile) -> Iterator[Record]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            yield Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"{file}, line {line:,}: a quote is misplaced or not closed ({error}).") from None


def find_layout(file: DataFile, options: TableOptions, named: str | None) -> TextLayout:
    lines, separator = _first_lines(file, options), options.separator
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\1*\n', lines[0])):
        separator, lines[0] = separator or declared[1], "\n"
    separator = separator or _separator(lines, file.suffix)
    every = [Record(n, list(map(str.strip, cells))) for n, cells in records(lines, separator, 1, file)]
    rows, width = _from_the_header([row for row in every if not row.is_empty], separator, options, file)
    (line, top), where = rows[0], f"{file}, line {rows[0].line}"
    sample = np.array([cells for _, cells in rows[1:] if len(cells) == width] or [padded(top, width)], object)
    numeric = is_number(sample)
    is_text = (~numeric & ~is_in(sample, MISSING)).sum(axis=0) > numeric.sum(axis=0)
    blank = (sample == "").all(axis=0)
    if len(top) == width - 1 and not blank[-1]:
        _check_row_names(
            sample[:, 0], is_text[0] or separator != "," or lines[line - 1][0] == '"', top, where
        )
        top = ["", *top]
    if any(top[width:]) or not blank[len(top) :].all():
        raise ValueError(
            f"{where} has {len(top):,} cells, but those below have {width:,}. If the table starts further "
            "down, pass skip_lines (--skip-lines) or comment (--comment)."
        )
    top, has_header = padded(top, width), options.header
    implied = None if has_header else phenotypes.implied_header(top, file.suffix)
    if has_header is None:
        wanted = {named, options.name_column, *options.drop} & {*top} or (
            options.keep and {*options.keep} <= {*top}
        )
        has_header = not implied and (bool(wanted) or _is_header(top, sample, is_text, len(rows), where))
    spacers = blank & np.equal(top, "")
    if not has_header:
        _check_no_row_above([row for row in every if row.line < line], width, options, file)
        sample = np.vstack([np.array([top], object), sample[: len(rows) - 1]])
        spacers = np.logical_and.accumulate(spacers[::-1])[::-1]
    elif len(rows) == 1:
        raise ValueError(f"{file} has a header on line {line}, and no rows below it.")
    return TextLayout(
        separator,
        options.decimal or _decimal(separator, sample[:, ~is_text], file),
        next(row.line for row in every if row.line >= line + has_header),
        top if has_header else implied,
        sample,
        is_text,
        frozenset(np.flatnonzero(spacers).tolist()),
        bool(implied) or (has_header and phenotypes.is_header(top, lines[line - 1])),
    )


def padded(cells: list[str], width: int) -> list[str]:
    return cells if any(cells[width:]) else cells[:width] + [""] * (width - len(cells))


def _first_lines(file: DataFile, options: TableOptions) -> list[str]:
    """Lines that the options leave out are blank, so that the others keep their numbers."""
    lines: list[str] = []
    counted = characters = quotes = long_lines = 0
    with file.text(options.encoding) as stream:
        while counted < 2 * SAMPLE_ROWS and (line := read_line(stream, file)):
            if len(lines) < options.skip_lines or options.is_comment(line):
                line = "\n"
            lines.append(line)
            if line != "\n" and (line[0] != "#" or len(lines) > 100 * SAMPLE_ROWS):
                counted, characters, quotes = counted + 1, characters + len(line), quotes + line.count('"')
                long_lines += len(line) > 1000
            long = any(characters > size and long_lines >= count for size, count in _ENOUGH)
            if characters > LONGEST_LINE or ((long or counted >= SAMPLE_ROWS) and quotes % 2 == 0):
                break
    return lines


def _separator(lines: list[str], suffix: str) -> str:
    """The one that splits the header line as it splits the lines below, or else that of the suffix."""
    filled = [line for line in lines if line.strip()]
    if any(phenotypes.is_header(line.split()[:2], line) and "\t" not in line for line in filled[:1]):
        return " "
    filled = [line for line in filled if line[0] != "#"][:50]
    # A quoted cell may hold any separator.
    bare = [re.sub(r'"[^"]*"', "q", line) for line in filled]
    counts = {mark: [line.count(mark) for line in bare] for mark in "\t;|,"}
    for start in range(max(len(bare) - 1, 1)):
        for mark, found in counts.items():
            below = set(found[start + 1 : start + 4] or found)
            if len(below) == 1 and max(below) and found[start] and abs(found[start] - max(below)) <= 1:
                return mark
    # Uneven lines are refused later, with their numbers.
    usual = "\t" if suffix in (".tsv", ".tab") else ","
    for mark in usual + "\t;|,":
        if 2 * np.count_nonzero(counts[mark]) > len(bare):
            return mark
    return " " if filled and _has_spaced_columns(filled, suffix) else usual


def _has_spaced_columns(lines: list[str], suffix: str) -> bool:
    """As against one column of labels such as "T cell"."""
    rows = [line.split(maxsplit=20) for line in lines]
    below = rows[len(rows) // 2 :]
    if 2 * sum(is_number(row).sum() > 1 for row in below) > len(below):
        return True
    if len(rows[0]) < 2 and lines[0][0] != '"':
        return False
    firsts = [row[0] for row in rows[1:]]
    keyed = len(set(firsts)) == len(firsts) or bool(is_number(firsts).all())
    return min(map(len, below)) > (1 if keyed else 2) and (keyed or suffix not in (".csv", ".tsv", ".tab"))


def _from_the_header(
    rows: list[Record], separator: str, options: TableOptions, file: DataFile
) -> tuple[list[Record], int]:
    """The rows below any titles and comments, and their usual number of cells."""
    marks = ("#",) if options.comment is None else ()
    plain = [row.cells for row in rows if not row.cells[0].startswith(marks)] or [row.cells for row in rows]
    if not plain:
        raise ValueError(f"{file} is empty.")
    # Titles at the top may have any width, so only the second half of the rows is counted.
    width = Counter(map(len, reversed(plain[len(plain) // 2 :]))).most_common(1)[0][0]
    usual = max(sum(map(bool, cells)) for cells in plain if len(cells) == width)
    for start, (line, cells) in enumerate(rows[:-1]):
        following = [row.cells for row in rows[start + 1 : start + 6]]
        if cells[0].startswith(marks):
            # NumPy, PLINK and many other tools write the header as the last comment.
            names = [cells[0].lstrip("# "), *cells[1:]][separator == " " and cells[0] == "#" :]
            if len(names) == width and all(names[1:]) and _heads(names, following[0]):
                return [Record(line, names), *rows[start + 1 :]], width
        elif not _is_title(cells, usual, following):
            return rows[start:], width
    return rows[-1:], width


def _heads(names: list[str], below: list[str]) -> bool:
    titled = phenotypes.is_header(names, "#") or (is_identifier(names[0]) and not is_identifier(below[0]))
    return below[0][:1] != "#" and (titled or 2 * is_number(below).sum() >= len(names))


def _is_title(cells: list[str], usual: int, following: list[list[str]]) -> bool:
    """Text in the first cells of an otherwise empty row, or a pair like "Date:,today" above a header."""
    filled = sum(map(bool, cells))
    if filled > 3 or not cells[0] or is_number(cells[:1])[0]:
        return False
    if filled >= usual:
        return cells[0].endswith(":") and not is_number(following[0][1:]).any()
    header_follows = any(sum(map(bool, row)) > 1 and not is_number(row).any() for row in following)
    return filled == 1 < len(cells) or filled < usual - 1 or header_follows


def _check_no_row_above(above: list[Record], width: int, options: TableOptions, file: DataFile) -> None:
    """Without a header between them, a title looks like a row with missing values."""
    for line, cells in above[-1:]:
        if len(cells) == width > 1 and cells[0][:1] != "#" and options.empty_rows != "skip":
            raise Question(
                f"{file}, line {line}: is this a title or data? Pass skip_lines={line} (--skip-lines), or "
                "write NA in its empty cells.",
                skip_lines=line,
            )


def _check_row_names(names: Array, is_clear: bool, top: list[str], where: str) -> None:
    """R leaves out the title above its row names. Numbers that a decimal comma splits look the same."""
    whole = all(map(str.isdecimal, names)) and len(set(names)) == len(names)
    counted = whole and len(top) > 1 and (np.diff(names.astype(float)) == 1).all()
    if not (counted or (is_clear and (whole or not is_number(names).all()))):
        raise ValueError(
            f"{where} has {len(top):,} cells, but the lines below it have one more. Name every column or, "
            "if numbers have decimal commas, pass --separator ';' --decimal ','."
        )


def _is_header(top: list[str], sample: Array, is_text: Array, lines: int, where: str) -> bool:
    numeric = is_number(top)
    words = ~numeric & ~is_in(top, MISSING) & ~is_text
    repeated = (sample == np.array(top, object)).any(axis=0)
    if is_text.all():
        return lines == 1 or not repeated.any()
    names_below = is_text[0] or all(map(str.isdecimal, sample[:, 0]))
    if words.sum() >= max(int((numeric & ~is_text).sum()), 1) or (
        is_identifier(top[0]) and (top[0] or names_below)
    ):
        return True
    in_doubt = words.any() or (is_text.any() and not repeated[is_text].any())
    if in_doubt or _like_titles(np.array(top, object)[numeric], sample[:, numeric]):
        raise Question(
            f"{where}: this may be a header or the first row of data. Say which with header (--header or "
            "--no-header).",
            header=True,
        )
    return False


def _like_titles(top: Array, below: Array) -> bool:
    """Whether numbers look like years or wavelengths: in order, or whole where the data is not."""
    if len(top) < 2 or np.array_equal(top, below[0]):
        return False
    steps = np.diff(to_numbers([cell.replace(",", ".") for cell in top], "."))
    even = (steps == 1).all() or (len(steps) > 1 and (steps == steps[0]).all())
    if ((steps > 0).all() or (steps < 0).all()) and (even or len(top) >= 8):
        return True
    return all(map(str.isdecimal, top)) and len(set(top)) == len(top) and not matches(below[:3], r"\d+").any()


def _decimal(separator: str, sample: Array, file: DataFile) -> str:
    cells = sample[:, : 50_000 // len(sample)]
    grouped = {mark: matches(cells, rf"\D?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}
    votes = {mark: (matches(cells, rf"\S?\d*[{mark}]\d+(e.*)?") & ~grouped[mark]).sum() for mark in ".,"}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # A point may separate thousands in a file with semicolons, which is usual in such countries, or in a
    # column that has both 2.500 and 75.
    suspect = (separator == ";") | (matches(cells, r".*\..*0") & matches(cells, r"-?\d{1,3}").any(axis=0))
    if (doubtful := grouped[","] | (grouped["."] & suspect)).any():
        raise Question(
            f"{file}: {cells[doubtful][0]!r} may have a decimal mark or a thousands separator. Give the "
            "mark with decimal (--decimal), or save the numbers without thousands separators.",
            decimal=".",
        )
    return "," if separator == ";" else "."
