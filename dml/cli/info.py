"""`dml info`"""

import math
from dataclasses import asdict
from typing import Any

import click

import dml
from dml.cli.options import input_options, prints_result

_NAMES_SHOWN = 5


@click.command()
@click.argument("path")
@input_options
@prints_result
def info(path: str, opening: dict[str, Any]) -> dict[str, Any]:
    """Describe a matrix, a model or an output folder.

    A matrix's values are not read.
    """
    return _describe(path, opening)


def _describe(path: str, opening: dict[str, Any]) -> dict[str, Any]:
    from dml.io.models import model_header
    from dml.io.results import read_manifest
    from dml.storage.targets import Target, inside

    # A chained URL can only be a matrix.
    if "::" not in path:
        folder = Target.parse(path)
        if manifest := read_manifest(folder):
            stores = [name for name in manifest["members"] if name.endswith(".zarr")]
            members = {name: _describe(inside(path, name), {}) for name in stores}
            return {"kind": "output", **manifest, **members}
        if model_header(folder):
            return _model(path)
    return describe_matrix(path, opening)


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
