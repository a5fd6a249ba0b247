"""`dml info`"""

import math
from dataclasses import asdict, replace
from typing import Any

import click

import dml
from dml.cli.options import input_options, prints_result

_NAMES_SHOWN = 5
_COLUMNS_SHOWN = 20
_LARGEST_TABLE_READ = 32_000_000


@click.command()
@click.argument("path")
@input_options
@prints_result
def info(path: str, opening: dict[str, Any]) -> dict[str, Any]:
    """Describe a matrix, a model or an output folder.

    Zarr, .npy and plain HDF5 are described from their metadata. So is a table of over 32 MB, from its
    first lines, without counting its rows. Other files are read whole. For a table that is no matrix
    as it stands, the result says what has to be settled.
    """
    return _describe(path, opening)


def _describe(path: str, opening: dict[str, Any]) -> dict[str, Any]:
    from dml.io.manifest import read_manifest
    from dml.io.models.save_load import model_header
    from dml.storage.fs.paths import FsPath, inside

    # A chained URL can only be a matrix.
    if "::" not in path:
        folder = FsPath.parse(path)
        if manifest := read_manifest(folder):
            stores = [name for name in manifest["members"] if name.endswith(".zarr")]
            members = {name: _describe(inside(path, name), {}) for name in stores}
            return {"kind": "output", **manifest, **members}
        if model_header(folder):
            return _model(path)
    return _table(path, opening) or describe_matrix(path, opening)


def _table(path: str, opening: dict[str, Any]) -> dict[str, Any] | None:
    from dml.storage.files.data_file import find_file
    from dml.storage.files.tables import Question, TableOptions, open_table

    file = find_file(path, format=opening.get("format"))
    if file is None or not file.is_table or file.member:
        return None
    options, questions = TableOptions.among(opening), []
    while True:
        try:
            table = open_table(file, options)
            break
        except Question as question:
            assumed = ", ".join(f"{name}={value!r}" for name, value in question.answer.items())
            questions.append(f"{question} This description assumes {assumed}.")
            options = replace(options, **question.answer)
    found: dict[str, Any] = {"kind": "table", "rows": "not counted"}
    roles = None
    try:
        roles = table.roles(options)
        found |= _outline(table, roles, bool(opening.get("transpose")))
    except Question as question:
        questions.append(str(question))
    entry = file.fs.info(file.path)
    size = file.fs.du(file.path) if entry["type"] == "directory" else entry["size"] or 0
    # Opening a table converts all of it, which for a large one is too much to pay for a look.
    if size <= _LARGEST_TABLE_READ:
        try:
            if questions:
                batches = table.batches([], [table.leading()], _LARGEST_TABLE_READ, 1)
                found[("rows", "features")[roles is not None and "transpose" in opening]] = sum(
                    len(batch.values) for batch in batches
                )
            else:
                found = describe_matrix(path, opening)
        except ValueError as error:
            questions.append(str(error))
    return found | _columns(table, roles) | ({"to_settle": " ".join(questions)} if questions else {})


def _outline(table: Any, roles: Any, transpose: bool) -> dict[str, Any]:
    order = -1 if transpose else 1
    down = None if roles.names is None else table.sample(roles.names)
    across = [table.columns[column] for column in roles.features]
    rows, features = (down, across)[::order]
    return {
        **dict(zip(("rows", "features")[::order], ("not counted", len(across)), strict=True)),
        "dtype": str(table.dtype(roles.features)),
        "first_rows": _first(rows),
        "first_features": _first(features),
    }


def _columns(table: Any, roles: Any) -> dict[str, Any]:
    """Of a wide table, the first columns and the first that hold text."""
    columns = [column for column in range(len(table.columns)) if column not in table.empty]
    text = [column for column in columns if table.is_text[column]]
    kinds = dict.fromkeys(text, "text") | ({roles.names: "row names"} if roles else {})
    shown = [
        {
            "column": table.columns[column],
            "holds": kinds.get(column, "numbers"),
            "first_cells": ", ".join(cell[:20] for cell in table.sample(column)[:3]),
        }
        for column in sorted({*columns[:_COLUMNS_SHOWN], *text[:_COLUMNS_SHOWN]})
    ]
    return {"columns": len(columns), "text_columns": len(text), "first_columns": shown}


def describe_matrix(path: str, opening: dict[str, Any]) -> dict[str, Any]:
    import numpy as np

    matrix = dml.open(path, **opening)
    return {
        "kind": "matrix",
        "shape": matrix.shape,
        "dtype": str(matrix.dtype),
        "chunks": [np.diff(edges).max(initial=0) for edges in matrix.source.edges],
        "bytes": math.prod(matrix.shape) * matrix.dtype.itemsize,
        "first_rows": _first(matrix.row_names),
        "first_features": _first(matrix.feature_names),
    }


def _model(path: str) -> dict[str, Any]:
    estimator = dml.load(path)
    fitted = {name: value for name, value in vars(estimator).items() if name[-1] == "_" and name[0] != "_"}
    report = fitted.pop("report_", None)
    return {
        "kind": "model",
        "class": type(estimator).__name__,
        "parameters": {name: _brief(value) for name, value in estimator.get_params(deep=False).items()},
        "fitted": {name: _brief(value) for name, value in fitted.items()} or None,
        "report": report and asdict(report),
    }


def _first(names: Any) -> list[str] | None:
    return None if names is None else [str(name) for name in names[:_NAMES_SHOWN]]


def _brief(value: Any) -> Any:
    if getattr(value, "ndim", 0):
        return f"{value.dtype} array, {' x '.join(map(str, value.shape))}"
    if isinstance(value, list | tuple | dict) and len(value) > _NAMES_SHOWN:
        return f"{type(value).__name__} of {len(value)}"
    return value
