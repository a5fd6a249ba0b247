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


def check_output(output: str | None, overwrite: bool, inputs: Iterable[str]) -> None:
    """Refuse in a dry run what a real run would refuse."""
    from dml.storage.fs.paths import FsPath
    from dml.storage.output.targets import check_target

    if output is not None:
        check_target(FsPath.parse(output), overwrite=overwrite, inputs=inputs)


def write_transformed(draft: Any, estimator: Any, matrix: Any) -> tuple[int, ...]:
    """Write `estimator.transform(matrix)` with its row and column names, and return its shape."""
    from dml.io.writing import NamedArray

    named = NamedArray(estimator.transform(matrix), output_names(estimator), matrix.row_names)
    named.write(draft)
    return named.shape


def output_names(estimator: Any) -> list[str]:
    """The names of a transformer's columns. Principal components are PC1, PC2 and so on."""
    from dml.decomposition import PCA

    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    if isinstance(last, PCA):
        return [f"PC{number}" for number in range(1, last.n_components_ + 1)]
    return list(estimator.get_feature_names_out())
