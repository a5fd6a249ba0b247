"""The lines of a Matrix Market file, checked, a block at a time.

SciPy's reader needs the whole matrix in memory, and takes "1,5" for 1.
"""

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.files.data_file import DataFile
from dml.storage.fs.extras import require

pa = require("pyarrow", "Reading Matrix Market")
arrow_csv = require("pyarrow.csv", "Reading Matrix Market")

_BANNER = re.compile(
    r"%%?matrixmarket matrix (coordinate|array) (real|double|integer|unsigned-integer|pattern) "
    r"(general|symmetric|skew-symmetric|hermitian)"
)
_MOST_LINES = 2**31 - 1
# Far more than a line takes, so that a file of another kind is not read whole in search of a line's end.
_LONGEST_LINE = 1 << 20
_BLOCK_CHARACTERS = 8_000_000
# The memory that parsing takes for each character, when entries are single digits.
_BYTES_PER_CHARACTER = 24


@dataclass(frozen=True)
class Header:
    is_dense: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    count: int
    lines: int

    @property
    def mirror_sign(self) -> int:
        return -1 if self.symmetry == "skew-symmetric" else 1

    @property
    def titles(self) -> list[str]:
        """Of the numbers on a line."""
        return ["value"] if self.is_dense else ["row", "column", "value"][: 3 - (self.field == "pattern")]


def read_header(file: DataFile) -> Header:
    with file.text() as stream:
        line, lines = stream.readline(_LONGEST_LINE), 1
        while line.isspace():
            line, lines = stream.readline(_LONGEST_LINE), lines + 1
        banner = _BANNER.fullmatch(" ".join(line.lower().split()))
        if banner is None or banner.group(1, 2) == ("array", "pattern"):
            raise ValueError(
                f"{file}, line {lines}: expected '%%MatrixMarket matrix', then 'coordinate' or 'array' with "
                f"real, integer or pattern entries, and a symmetry. Found {line.strip()[:80]!r}."
            )
        while line.isspace() or line.lstrip().startswith("%"):
            line, lines = stream.readline(_LONGEST_LINE), lines + 1
    is_dense, symmetry, sizes = banner[1] == "array", banner[3], line.split()
    if len(sizes) != 3 - is_dense or not all(map(str.isdecimal, sizes)):
        raise ValueError(f"{file}, line {lines}: expected the size of the matrix, not {line.strip()[:80]!r}.")
    height, width, *count = map(int, sizes)
    if not 0 < min(height, width) <= max(height, width) <= _MOST_LINES:
        raise ValueError(f"{file}, line {lines}: each side must be from 1 to {_MOST_LINES:,} long.")
    if symmetry != "general" and height != width:
        raise ValueError(f"{file}, line {lines}: a {symmetry} matrix must be square.")
    triangle = height * (height + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    cells = height * width if symmetry == "general" else triangle
    return Header(is_dense, banner[2], symmetry, (height, width), count[0] if count else cells, lines)


def read_entries(file: DataFile, header: Header, limit: int) -> Iterator[Array]:
    """Blocks with a row for each entry, and a column for each of `header.titles`."""
    count, sides = 0, set()
    for values in _blocks(file, header, min(_BLOCK_CHARACTERS, max(limit // _BYTES_PER_CHARACTER, 1000))):
        for axis, length in enumerate(() if header.is_dense else header.shape):
            places = values[:, axis]
            if not (inside := (places >= 1) & (places <= length) & (places == places.round())).all():
                entry = int(inside.argmin())
                raise ValueError(
                    f"{file}: entry {count + entry + 1:,} has {header.titles[axis]} {places[entry]:g}, which "
                    f"is not from 1 to {length:,}."
                )
        if header.symmetry != "general" and not header.is_dense:
            sides.update(np.unique(np.sign(values[:, 0] - values[:, 1])).tolist())
            if sides >= {-1, 1}:
                raise ValueError(f"{file} is marked {header.symmetry}, but has entries in both triangles.")
        count += len(values)
        yield values
    if count != header.count:
        raise ValueError(f"{file} has {count:,} entries, but line {header.lines} announces {header.count:,}.")


def _blocks(file: DataFile, header: Header, characters: int) -> Iterator[Array]:
    line, titles = header.lines + 1, header.titles
    options = (
        arrow_csv.ReadOptions(column_names=titles),
        arrow_csv.ParseOptions(delimiter=" "),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(titles, pa.float64()), null_values=[]),
    )
    with file.text() as stream:
        for _ in range(header.lines):
            stream.readline(_LONGEST_LINE)
        while text := stream.read(characters) + stream.readline(_LONGEST_LINE):
            try:
                values = np.array(arrow_csv.read_csv(pa.BufferReader(text.encode()), *options).columns).T
            except pa.ArrowInvalid:
                values = _spaced_entries(text, titles, file, line)
            yield values
            line += text.count("\n")


def _spaced_entries(text: str, titles: list[str], file: DataFile, first_line: int) -> Array:
    """For lines with tabs, runs of spaces or comments, which Arrow refuses. NumPy is slower."""
    try:
        with warnings.catch_warnings(action="ignore"):
            values = np.loadtxt(io.StringIO(text), comments="%", ndmin=2)
        return values.reshape(len(values), len(titles))
    except ValueError as error:
        cause = error
    for number, line in enumerate(text.split("\n"), first_line):
        cells, place = line.partition("%")[0].split(), f"{file}, line {number:,}"
        if cells and len(cells) != len(titles):
            raise ValueError(f"{place}: expected {', '.join(titles)} between spaces, not {line[:60]!r}.")
        for title, cell in zip(titles, cells, strict=False):
            try:
                float(cell)
            except ValueError:
                raise ValueError(f"{place}, column {title!r}: {cell[:60]!r} is not a number.") from None
    raise ValueError(f"{file}, from line {first_line:,} on: {cause}")
