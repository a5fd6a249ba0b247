"""`dml predict`"""

from typing import Any

import click

import dml
from dml.cli.jobs import open_for_model, write_result
from dml.cli.options import input_options, output_options, prints_result, run_options


@click.command()
@click.argument("model")
@click.argument("source", metavar="X")
@click.option("--probabilities", "--proba", "probabilities", is_flag=True, help="A column for each class.")
@output_options
@input_options
@run_options
@prints_result
def predict(
    model: str,
    source: str,
    probabilities: bool,
    opening: dict[str, Any],
    output: str,
    overwrite: bool,
    dry_run: bool,
) -> dict[str, Any]:
    """Predict with a fitted model, in one pass.

    MODEL is the output of `dml fit`, `dml cv` or `dml select`, or of dml.save in Python. OUTPUT becomes a
    Zarr store with the row names of X, or a table if it ends in .parquet, .csv or .tsv.
    """
    from dml.io.writing import NamedArray

    estimator = dml.load(model)
    name, method = type(estimator).__name__, "predict_proba" if probabilities else "predict"
    if not hasattr(estimator, method):
        hint = " Use `dml transform`." if hasattr(estimator, "transform") else ""
        raise TypeError(f"{model} holds a {name}, which has no {method}.{hint}")
    matrix, inputs = open_for_model(model, estimator, source, opening)
    # The result of an X without names has none, but probabilities are of no use without their classes.
    columns = estimator.classes_ if probabilities else None
    named = NamedArray(getattr(estimator, method)(matrix), columns, title="prediction")
    return {"model": name, "shape": matrix.shape, **write_result(named, output, overwrite, dry_run, inputs)}
