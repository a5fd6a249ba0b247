"""`dml fit`, and what `dml cv` shares with it."""

from dataclasses import asdict
from typing import Any

import click

import dml
from dml.cli.estimators import build_model
from dml.cli.jobs import check_output
from dml.cli.options import Command, input_options, output_options, prints_result, run_options, with_options
from dml.cli.report import Page, report_option
from dml.cli.vectors import Data, open_with_vectors, target_options


def model_arguments(command: Command) -> Command:
    """The command gets `model`, `source`, `target`, `drop_unlabelled`, `settings` and `weights`."""
    return with_options(
        command,
        click.argument("model"),
        click.argument("source", metavar="X"),
        target_options,
        click.option("--set", "settings", metavar="NAME=VALUE", multiple=True, help="A parameter of MODEL."),
        click.option("--weights", metavar="PATH", help="A Zarr array or table with a weight for each row."),
    )


def open_data(
    model: Any,
    source: str,
    opening: dict[str, Any],
    target: str | None,
    drop_unlabelled: bool,
    **paths: str | None,
) -> Data:
    from sklearn.utils import get_tags

    if target is None and get_tags(model).target_tags.required:
        raise click.UsageError("Missing argument 'Y': this model learns from targets.")
    return open_with_vectors(source, opening, target, drop_unlabelled, **paths)


def dry_run_result(model: Any, data: Data) -> dict[str, Any]:
    return {"shape": data.X.shape, **data.facts, **asdict(dml.plan(model, data.X, data.y))}


@click.command()
@model_arguments
@output_options
@report_option
@input_options
@run_options
@prints_result
def fit(
    model: str,
    source: str,
    target: str | None,
    drop_unlabelled: bool,
    settings: tuple[str, ...],
    weights: str | None,
    opening: dict[str, Any],
    output: str,
    overwrite: bool,
    dry_run: bool,
    page: Page,
) -> dict[str, Any]:
    """Fit any estimator.

    MODEL is a name such as Ridge, or names with commas for a pipeline: StandardScaler,PCA,Ridge, whose
    parameters are like pca__n_components. Y is a Zarr array or a table of numbers or labels. OUTPUT becomes
    a folder that holds model.zarr.
    """
    estimator = build_model(model, settings)

    from dml.io.results import publish_results

    data = open_data(estimator, source, opening, target, drop_unlabelled, sample_weight=weights)
    if dry_run:
        check_output(output, overwrite, data.inputs, tables=False)
        return dry_run_result(estimator, data)
    with publish_results(output, "fit", overwrite=overwrite, inputs=data.inputs) as results:
        estimator.fit(data.X, data.y, **data.vectors)
        results.add_model(estimator)
    result = {"model": type(estimator).__name__, "shape": data.X.shape, **data.facts}
    return page.written({**result, "report": asdict(estimator.report_), "output": output}, estimator)
