"""Steps that several commands share."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import dml


def open_input(source: str, opening: dict[str, Any]) -> tuple[Any, set[str]]:
    """The matrix, and the stores that the output must leave alone."""
    from dml.io.writing import inputs_of

    matrix = dml.open(source, **opening)
    return matrix, inputs_of(source, matrix)


def plan_fit(estimator: Any, matrix: Any) -> dict[str, Any]:
    return {"shape": matrix.shape, **asdict(dml.plan(estimator, matrix))}


def open_for_model(path: str, model: Any, source: str, opening: dict[str, Any]) -> tuple[Any, set[str]]:
    """`open_input`, with only the columns of a table that the model at `path` takes."""
    from dml.base.columns import open_for
    from dml.io.models.save_load import model_folder
    from dml.io.writing import inputs_of

    matrix = open_for(model, source, **opening)
    return matrix, inputs_of(source, matrix) | {str(model_folder(path))}


def is_table(output: str) -> bool:
    from dml.storage.fs.paths import FsPath
    from dml.storage.output.targets import table_suffix

    return table_suffix(FsPath.parse(output)) is not None


def check_output(output: str | None, overwrite: bool, inputs: Iterable[str], tables: bool = True) -> None:
    """Refuse in a dry run what a real run would refuse. `tables` says whether the command writes them."""
    from dml.storage.fs.paths import FsPath
    from dml.storage.output.targets import check_table_target, check_target

    if output is not None:
        check = check_table_target if tables and is_table(output) else check_target
        check(FsPath.parse(output), overwrite=overwrite, inputs=inputs)


def write_result(named: Any, output: str, overwrite: bool, dry_run: bool, inputs: set[str]) -> dict[str, Any]:
    """Publish a `NamedArray`, and return what to print about it."""
    from dml.storage.fs.paths import FsPath

    if dry_run:
        check_output(output, overwrite, inputs)
        return {"output_shape": named.shape}
    named.publish(FsPath.parse(output), overwrite, inputs)
    return {"output_shape": named.shape, "output": output}


def transformed(estimator: Any, matrix: Any) -> Any:
    """A `NamedArray`. Unlike in Python, its columns have names even if those of `matrix` have none."""
    from dml.io.writing import NamedArray

    # After `set_output`, the result is a frame in memory, which lacks the row names.
    return NamedArray(estimator.transform(matrix), output_names(estimator), matrix.row_names)


def output_names(estimator: Any) -> list[str]:
    """The names of a transformer's columns. Principal components are PC1, PC2 and so on."""
    from dml.decomposition import PCA

    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    if isinstance(last, PCA):
        return [f"PC{number}" for number in range(1, last.n_components_ + 1)]
    return list(estimator.get_feature_names_out())
