"""The parts of a Parquet folder, and the columns that its Hive partitions stand for."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from dml.storage.files.cells import pa
from dml.storage.files.data_file import DELTA_LOG, DataFile, is_hidden

_NULL = "__HIVE_DEFAULT_PARTITION__"


def list_parts(file: DataFile) -> list[str]:
    """In the order of the numbers in their paths, so that part.10 follows part.9."""
    if not file.fs.isdir(file.path):
        return [file.path]
    folder = file
    # A partition of a Delta table holds removed files too.
    while "=" in folder.name and not (folder / DELTA_LOG).exists():
        folder = DataFile(file.fs, folder.parent.path, file.format)
    if (folder / DELTA_LOG).exists():
        raise ValueError(
            f"{folder} is a Delta table, whose folder also holds removed rows. Export it as Parquet."
        )
    paths = [path for path in file.fs.find(file.path) if not any(map(is_hidden, _steps(file, path)))]
    if not paths:
        raise ValueError(f"{file} holds no Parquet files.")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))


def partition_columns(file: DataFile, parts: list[str]) -> dict[str, Any]:
    """For each name in folders such as `month=3`, an Arrow array with every part's value."""
    found: dict[str, list[str | None]] = {}
    for number, path in enumerate(parts):
        steps = [step.partition("=") for step in _steps(file, path)[:-1]]
        names = [unquote(name) for name, _, _ in steps]
        if not all(equals for _, equals, _ in steps) or (number and names != list(found)):
            raise ValueError(
                f"{file} holds {'/'.join(_steps(file, path))}. Its folders must be partitions such as "
                "month=3, with the same names for every part."
            )
        for name, (_, _, value) in zip(names, steps, strict=True):
            found.setdefault(name, []).append(None if value == _NULL else unquote(value))
    return {name: _typed(pa.array(values, pa.large_string())) for name, values in found.items()}


def _steps(file: DataFile, path: str) -> list[str]:
    return path.removeprefix(file.path).strip("/").split("/")


def _typed(cells: Any) -> Any:
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind)
    return cells
