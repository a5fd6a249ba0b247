"""From the text of cells to numbers."""

import warnings
from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.fs.extras import require

pa, pc = (require(module, "Reading a table") for module in ("pyarrow", "pyarrow.compute"))

# Parsers forget quotes, so a quoted NA gets this invisible mark first. It is a label, as for North America.
QUOTED = "\u2060"
MISSING_LABELS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"]
MISSING = [*MISSING_LABELS, f"NA{QUOTED}", "na", "NAN", "Null", "None", "none", ".", "-", "?", r"\N"]
# Numbers as spreadsheets show them: in groups of thousands, or with a fraction and a currency or per cent.
_FORMATTED = r"-?[$€£¥]?\d{1,3}([.,' \x{a0}\x{202f}]\d{3})+([.,]\d+)?|-?([$€£¥]\d+[.,]\d+|\d+[.,]\d+.?[%€])"
# Negative amounts as accounts show them. Without a fraction they may be labels, such as the grade "2-".
_DEBITS = r"\([$€£¥]?\d[\d.,]*[.,]\d+\)|[$€£¥]?\d[\d.,]*[.,]\d+-"
_FLAGS = {"1": ["TRUE", "True", "true"], "0": ["FALSE", "False", "false"]}


def _arrow(cells: Any) -> Any:
    """Cells are an Arrow array, a list, or a NumPy array of any shape."""
    if isinstance(cells, list | np.ndarray):
        return pa.array(cells if isinstance(cells, list) else cells.ravel(), pa.large_string())
    return cells


def is_in(cells: Any, words: list[str]) -> Array:
    found = pc.is_in(_arrow(cells), _arrow(words))
    return found.to_numpy(zero_copy_only=False).reshape(getattr(cells, "shape", -1))


def matches(cells: Any, pattern: str) -> Array:
    found = pc.match_substring_regex(_arrow(cells), f"^(?i:{pattern})$")
    return found.to_numpy(zero_copy_only=False).reshape(getattr(cells, "shape", -1))


def is_number(cells: Any, decimals: str = ".,") -> Array:
    """For trimmed cells, with any of these decimal marks."""
    digits = rf"(\d+[{decimals}]?\d*|[{decimals}]\d+)(e[-+]?\d+)?"
    return matches(cells, f"[-+\u2212]?({digits}|inf|infinity|nan)|true|false")


def to_numbers(cells: Any, decimal: str) -> Array:
    """float64, with NaN for missing cells. Raises `BadCell` for the first that is neither."""
    cells = _arrow(cells)
    # The cheaper ways go first. They would misread a point that separates thousands.
    cheaper: list[Any] = [None, _without_missing] if decimal == "." else []
    for prepare in (*cheaper, partial(_tidied, decimal=decimal)):
        try:
            plain = cells if prepare is None else prepare(cells)
            # A cast that fails still works through every cell, slowly, so try a few cells first.
            pc.cast(plain[:1000], pa.float64())
            return pc.cast(plain, pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            continue
    trimmed = pc.utf8_trim_whitespace(cells)
    raise BadCell(int(np.argmin(is_number(trimmed, decimal) | is_in(trimmed, MISSING))))


class BadCell(Exception):
    def __init__(self, position: int) -> None:
        self.position = position


def _without_missing(cells: Any) -> Any:
    return pc.if_else(is_in(cells, MISSING), pa.scalar(None, cells.type), cells)


def _tidied(cells: Any, decimal: str) -> Any:
    cells = pc.replace_substring(_without_missing(pc.utf8_trim_whitespace(cells)), "\u2212", "-")
    if decimal != ".":
        # A point may then separate thousands, so make a cell that has one fail to parse.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), decimal, ".")
    for digit, words in _FLAGS.items():
        if (flagged := is_in(cells, words)).any():
            cells = pc.if_else(flagged, pa.scalar(digit, cells.type), cells)
    return cells


def unescaped(cells: Any) -> Any:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula."""
    if not pc.any(pc.starts_with(cells := _arrow(cells), "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, r"^'('*[ \n]*[-=+@\t\r])", r"\1")


def to_names(cells: Any) -> Array:
    """Any Arrow column as an object array of str."""
    cells = pc.fill_null(pc.cast(cells, pa.large_string()), "")
    return pc.replace_substring(cells, QUOTED, "").to_numpy(zero_copy_only=False)


def to_target(cells: Any, decimal: str, no_label: list[str], where: str) -> Array:
    """Numbers if all cells are, and otherwise labels, of which the missing ones are None."""
    if pa.types.is_dictionary(cells.type):
        cells = pc.cast(cells, cells.type.value_type)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        return cells.to_numpy(zero_copy_only=False)
    cells = pc.fill_null(pc.cast(cells, pa.large_string()), "")
    numeric = is_number(cells, decimal)
    if not (numeric | is_in(cells, MISSING)).all() or not numeric.any():
        formatted = matches(cells, f"{_FORMATTED}|{_DEBITS}") & ~numeric
        fractions = (numeric & matches(cells, r".*\d[.,]\d.*")) | formatted
        known = numeric | is_in(cells, MISSING)
        if 2 * fractions.sum() > len(cells) or (formatted.any() and (known | formatted).all()):
            row = int(np.argmin(known))
            raise ValueError(
                f"{where} holds numbers, but {cells[row].as_py()!r} in row {row + 1:,} of its data. Save "
                "plain numbers, without units or thousands separators, and with any minus in front."
            )
        return _labels(cells, no_label, where)
    if matches(cells, r"-?\d{1,18}").all():
        return pc.cast(cells, pa.int64()).to_numpy()
    return to_numbers(cells, decimal)


def _labels(cells: Any, no_label: list[str], where: str) -> Array:
    """Labels are equal however their accents are encoded. Labels that look like typos get a warning."""
    distinct = pc.unique(cells)
    labels = np.array([normalize("NFC", label) for label in to_names(distinct)], object)
    seen: dict[str, str] = {}
    for label in labels:
        if (twin := seen.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)) != label:
            warnings.warn(f"{where} has {twin!r} and {label!r}, which count as two labels.", stacklevel=2)
            break
    labels[is_in(distinct, no_label)] = None
    return labels[pc.index_in(cells, distinct).to_numpy()]
