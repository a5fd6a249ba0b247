"""A command's result on stdout, for people or as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import click

from dml.engine.display import cell_text
from dml.storage.fs.redaction import without_secrets


def show(result: Mapping[str, Any], as_json: bool) -> None:
    """Print a result. A list of mappings in it is a table; sizes are in bytes."""
    plain = _plain(without_credentials(result))
    click.echo(
        json.dumps(plain, indent=2) if as_json else "\n".join(map(printable, _lines(plain))).strip("\n")
    )


def without_credentials(result: Mapping[str, Any]) -> dict[str, Any]:
    """A result repeats URLs as they were given."""
    return {key: without_secrets(value) if isinstance(value, str) else value for key, value in result.items()}


def printable(text: str) -> str:
    """Escape control characters, so that a name in someone's data cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _plain(value: Any) -> Any:
    """Only what JSON has: NaN and infinity become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _lines(result: Mapping[str, Any]) -> list[str]:
    lines = []
    width = max(map(len, result), default=0)
    for key, value in result.items():
        if isinstance(value, dict):
            lines += [key, *(f"  {line}".rstrip() for line in _lines(value))]
        elif isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
            lines += ["", *_table(value), ""]
        else:
            lines.append(f"{key:{width}}  {cell_text(key, value)}")
    return lines


def _table(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    columns = []
    for key, first in rows[0].items():
        cells = [key, *(cell_text(key, row[key]) for row in rows)]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if isinstance(first, str) else cell.rjust(width) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
