"""Keep text from running as a formula in a spreadsheet, by a leading apostrophe that reading takes off."""

import re
from typing import Any

from dml.storage.fs.extras import require

# Text that already has such apostrophes gets one more, so that reading restores any text exactly.
_RISKY = r"('*[ \n]*[=+\-@\t\r])"


def guarded(text: str) -> str:
    return "'" + text if re.match(_RISKY, text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and re.match(_RISKY, text[1:]) else text


def guarded_cells(cells: Any) -> Any:
    """`guarded`, for an Arrow array."""
    return _replaced(cells, f"^{_RISKY}", r"'\1")


def unguarded_cells(cells: Any) -> Any:
    """`unguarded`, for an Arrow array."""
    return _replaced(cells, f"^'{_RISKY}", r"\1")


def _replaced(cells: Any, pattern: str, replacement: str) -> Any:
    compute = require("pyarrow.compute", "A table")
    # Most text starts with a letter or a digit, which is several times quicker to see.
    if compute.all(compute.ascii_is_alnum(compute.utf8_slice_codeunits(cells, 0, 1))).as_py():
        return cells
    return compute.replace_substring_regex(cells, pattern, replacement)
