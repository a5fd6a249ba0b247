"""`dml pca`"""

from dataclasses import asdict
from itertools import accumulate
from typing import Any

import click

from dml.cli.jobs import check_output, is_table, output_names, plan_fit, transformed
from dml.cli.options import input_options, number, output_options, prints_result, run_options
from dml.cli.report import Page, report_option
from dml.cli.vectors import open_with_vectors
from dml.cli.workflows import Workflow, workflow_options


def _count_or_share(text: str) -> int | float:
    value = number(text)
    if not (value >= 1 if isinstance(value, int) else 0 < value < 1):
        raise ValueError(f"{text} is neither a whole number from 1 up nor a share between 0 and 1.")
    return value


@click.command()
@click.argument("source", metavar="INPUT")
@click.option(
    "-k",
    "--components",
    "n_components",
    metavar="K",
    type=_count_or_share,
    required=True,
    help="How many components, or the share of the variance to keep, such as 0.9.",
)
@click.option("--scale", is_flag=True, help="Give each column unit variance first.")
@click.option("--whiten", is_flag=True, help="Give each column of scores unit variance.")
@click.option(
    "--solver",
    "svd_solver",
    type=click.Choice(["auto", "covariance_eigh", "tsqr", "full", "randomized"]),
    help="[default: auto]",
)
@click.option("--tol", type=float, help="Relative accuracy of each variance. [default: 1e-4]")
@click.option(
    "--seed",
    "random_state",
    type=click.IntRange(0, 2**32 - 1),
    help="For the randomized solver. [default: 0]",
)
@workflow_options
@output_options
@report_option
@click.option(
    "--color", metavar="PATH", help="Labels or numbers, given like Y, that colour the report's scores."
)
@input_options
@run_options
@prints_result
def pca(
    source: str,
    opening: dict[str, Any],
    workflow: Workflow,
    output: str,
    overwrite: bool,
    dry_run: bool,
    page: Page,
    color: str | None,
    **parameters: Any,
) -> dict[str, Any]:
    """Principal components of a matrix.

    OUTPUT becomes a folder that holds model.zarr, scores.zarr and variance.csv. If it ends in .parquet,
    .csv or .tsv, it becomes a table of the scores alone.
    """
    from dml.decomposition import PCA

    if color is not None and page.path is None:
        raise click.UsageError("--color goes with --report.")
    matrix, _, colors, inputs, _ = open_with_vectors(source, opening, None, color=color)
    model = workflow.model(PCA(**{name: value for name, value in parameters.items() if value is not None}))
    fit_parameters = workflow.checked_parameters(model, source, matrix, overwrite)
    if dry_run:
        check_output(output, overwrite, inputs)
        return plan_fit(model, matrix)
    result = run_pca(model, matrix, inputs, output, overwrite, workflow, **fit_parameters)
    scores = output if is_table(output) else f"{output.rstrip('/')}/scores.zarr"
    workflow.finish(model, source, matrix, scores, overwrite)
    return page.written({**result, "output": output}, model, scores=scores, **colors)


def run_pca(
    model: Any,
    matrix: Any,
    inputs: set[str],
    output: str,
    overwrite: bool,
    workflow: Workflow | None = None,
    **fit_parameters: Any,
) -> dict[str, Any]:
    """Fit, and publish the model, the scores and the variances together."""
    from dml.io.manifest import SCORES
    from dml.io.results import publish_results

    with publish_results(output, "pca", overwrite=overwrite, inputs=inputs, main=SCORES) as results:
        report = model.fit(matrix, **fit_parameters).report_
        variances = _variance_table(model)
        results.add_model(model)
        results.add_array(SCORES, transformed(model, matrix))
        results.add_table("variance.csv", variances)
        if workflow is not None:
            workflow.add_results(results, model, matrix)
    return {"shape": matrix.shape, "components": variances, "report": asdict(report)}


def _variance_table(model: Any) -> list[dict[str, Any]]:
    model = model[-1] if hasattr(model, "steps") else model
    ratios = model.explained_variance_ratio_.tolist()
    columns = {
        "component": output_names(model),
        "variance": model.explained_variance_.tolist(),
        "ratio": ratios,
        "cumulative": accumulate(ratios),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
