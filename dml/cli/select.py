"""`dml select`"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from operator import itemgetter
from typing import Any

import click

import dml
from dml.cli.jobs import check_output
from dml.cli.options import dry_run_option, input_options, overwrite_option, prints_result, run_options
from dml.cli.report import Page, report_option
from dml.cli.vectors import open_with_vectors, target_options

_METHODS = "omp", "mp", "forward", "backward", "best"


@click.command()
@click.argument("source", metavar="X")
@target_options
@click.option(
    "-k",
    "--count",
    metavar="K",
    type=click.IntRange(min=1),
    help="How many columns; with --cv or --criterion, the most. [default: by the criterion]",
)
@click.option(
    "--method",
    type=click.Choice(_METHODS),
    default="omp",
    help="Orthogonal or plain matching pursuit, stepwise regression, or the best subset. [default: omp]",
)
@click.option(
    "--criterion",
    type=click.Choice(["auto", "aic", "bic", "ebic"]),
    default="auto",
    help="What chooses the size. [default: auto, which is BIC when tall and extended BIC when wide]",
)
@click.option("--tol", type=click.FloatRange(min=0), help="Stop a pursuit at this residual sum of squares.")
@click.option(
    "--cv", metavar="FOLDS", type=click.IntRange(min=2), help="Choose the size by cross-validation."
)
@click.option("--no-intercept", is_flag=True, help="Fit through the origin, and centre nothing.")
@click.option("-o", "--output", metavar="OUTPUT", help="Path or URL at which to keep the model and tables.")
@overwrite_option
@dry_run_option
@report_option
@input_options
@run_options
@prints_result
def select(
    source: str,
    target: str | None,
    drop_unlabelled: bool,
    opening: dict[str, Any],
    output: str | None,
    overwrite: bool,
    dry_run: bool,
    page: Page,
    **choices: Any,
) -> dict[str, Any]:
    """The columns of X that explain Y, ranked.

    Y has a number, or one of two labels, for each row of X. A Zarr array may hold several targets.
    OUTPUT becomes a folder that holds model.zarr, selected.csv and, with --cv, cv.csv. If it ends in
    .parquet, .csv or .tsv, it becomes the table of selected columns alone.
    """
    model = _estimator(**choices)
    if target is None:
        raise click.UsageError("Missing argument 'Y', or --target.")

    from sklearn.model_selection import StratifiedKFold

    from dml.io.results import publish_results

    matrix, y, _, inputs, facts = open_with_vectors(source, opening, target, drop_unlabelled)
    y, coding = _as_numbers(y)
    if coding and choices["cv"] and y.ndim == 1:
        # Rows often come sorted by class.
        model.cv = StratifiedKFold(choices["cv"])
    if dry_run:
        check_output(output, overwrite, inputs)
        return {"shape": matrix.shape, **facts, **asdict(dml.plan(model, matrix, y))}
    with ExitStack() as stack:
        publishing = output and publish_results(
            output, "select", overwrite=overwrite, inputs=inputs, main="selected.csv"
        )
        results = stack.enter_context(publishing) if publishing else None
        tables = _tables(model.fit(matrix, y), dml.open(target).feature_names if y.ndim == 2 else None)
        if results is not None:
            results.add_model(model)
            for name, rows in tables.items():
                results.add_table(f"{name}.csv", rows)
    summary = {"intercept": model.intercept_, "criterion": model.criterion_, "report": asdict(model.report_)}
    counted = {"shape": matrix.shape, **facts, "count": len(tables["selected"])}
    result = {**counted, **coding, **tables, **summary, **({"output": output} if output else {})}
    return page.written(result, model)


def _as_numbers(y: Any) -> tuple[Any, dict[str, str]]:
    """Two classes become 0 and 1, which ranks columns as linear discriminant analysis would."""
    if y.dtype.kind not in "OSU":
        return y, {}
    y = y[:]
    classes = sorted(set(y.ravel().tolist()))
    if len(classes) != 2:
        raise ValueError(
            f"Y must hold numbers or two classes, not {len(classes):,} labels such as {classes[-1]!r}."
        )
    return (y == classes[1]).astype(float), {"target": f"{classes[0]} = 0, {classes[1]} = 1"}


def _estimator(
    method: str, count: int | None, criterion: str, tol: float | None, cv: int | None, no_intercept: bool
) -> Any:
    if cv and (method != "omp" or criterion != "auto" or tol is not None):
        raise click.UsageError("--cv goes with --method omp, and with neither --criterion nor --tol.")
    if tol is not None and (method not in ("omp", "mp") or count or criterion != "auto"):
        raise click.UsageError("--tol goes with --method omp or mp, and with neither -k nor --criterion.")
    models, shared = dml.linear_model, {"fit_intercept": not no_intercept}
    if cv:
        return models.OrthogonalMatchingPursuitCV(max_iter=count, cv=cv, **shared)
    if method == "best":
        return models.BestSubsetRegression(count, criterion=criterion, **shared)
    if method in ("forward", "backward"):
        return models.StepwiseRegression(count, direction=method, criterion=criterion, **shared)
    pursuit = models.OrthogonalMatchingPursuit if method == "omp" else models.MatchingPursuit
    return pursuit(n_nonzero_coefs=count, tol=tol, criterion=criterion, **shared)


def _tables(model: Any, target_names: Any) -> dict[str, list[dict[str, Any]]]:
    if model.coef_.ndim == 1:
        rows = _ranked(model, model.coef_, lambda attribute: attribute)
    else:
        rows = [
            {"target": target if target_names is None else target_names[target], **row}
            for target, coef in enumerate(model.coef_)
            for row in _ranked(model, coef, itemgetter(target))
        ]
    if not hasattr(model, "mse_path_"):
        return {"selected": rows}
    curve = [
        {"size": size, "mse": float(errors.mean()), "sd": float(errors.std())}
        for size, errors in enumerate(model.mse_path_, 1)
    ]
    return {"cv": curve, "selected": rows}


def _ranked(model: Any, coef: Any, own: Callable[[Any], Any]) -> list[dict[str, Any]]:
    """The final coefficients, and the residual sum of squares as it stood before the next column entered."""
    columns = own(model.selected_).tolist()
    if hasattr(model, "subsets_"):
        residuals = [model.residual_] * len(columns)
    else:
        entries = [int((path != 0).argmax()) for path in own(model.coef_path_)]
        residuals = own(model.residual_path_)[[*(entry - 1 for entry in entries[1:]), -1]][: len(columns)]
    return [
        {
            "rank": rank,
            "name": name,
            "column": column,
            "coefficient": float(coef[column]),
            "residual": float(rss),
        }
        for rank, (name, column, rss) in enumerate(
            zip(own(model.selected_names_), columns, residuals, strict=True), 1
        )
    ]
