"""`dml cv`"""

from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import click

import dml
from dml.cli.estimators import build_grid, build_model
from dml.cli.fit import dry_run_result, model_arguments, open_data
from dml.cli.jobs import check_output, is_table
from dml.cli.options import dry_run_option, input_options, overwrite_option, prints_result, run_options
from dml.cli.report import Page, report_option


@click.command()
@model_arguments
@click.option(
    "--grid", metavar="NAME=A,B,C", multiple=True, help="Values to try. Every combination is tried."
)
@click.option(
    "--scoring",
    metavar="NAME",
    multiple=True,
    help="A scikit-learn scorer; the first decides. [default: the model's own]",
)
@click.option("--folds", "--cv", "folds", type=click.IntRange(min=2), default=5, help="[default: 5]")
@click.option("--shuffle", is_flag=True, help="Deal the rows to the folds at random.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="For --shuffle. [default: 0]")
@click.option("--groups", metavar="PATH", help="Labels, given like Y: rows of one group stay in one fold.")
@click.option("--time-series", is_flag=True, help="Train only on rows before the held-out ones.")
@click.option("-o", "--output", metavar="OUTPUT", help="Refit the best, and keep it and the scores here.")
@overwrite_option
@dry_run_option
@report_option
@input_options
@run_options
@prints_result
def cv(
    model: str,
    source: str,
    target: str | None,
    drop_unlabelled: bool,
    settings: tuple[str, ...],
    weights: str | None,
    grid: tuple[str, ...],
    scoring: tuple[str, ...],
    groups: str | None,
    opening: dict[str, Any],
    output: str | None,
    overwrite: bool,
    dry_run: bool,
    page: Page,
    **splitting: Any,
) -> dict[str, Any]:
    """Cross-validate any estimator, and choose its parameters.

    MODEL and Y are as for `dml fit`. Folds are stratified for a classifier. OUTPUT becomes a folder that
    holds model.zarr and cv.csv. If it ends in .parquet, .csv or .tsv, it becomes that table alone.
    """
    estimator = build_model(model, settings)
    search = dml.model_selection.GridSearchCV(
        estimator,
        build_grid(estimator, grid),
        scoring=list(scoring) if len(scoring) > 1 else next(iter(scoring), None),
        refit=output is not None and not is_table(output) and (scoring[0] if len(scoring) > 1 else True),
        cv=_splitter(estimator, groups is not None, **splitting),
    )

    from dml.io.results import publish_results

    data = open_data(search, source, opening, target, drop_unlabelled, sample_weight=weights, groups=groups)
    if dry_run:
        check_output(output, overwrite, data.inputs)
        return dry_run_result(search, data)
    with ExitStack() as stack:
        publishing = output and publish_results(
            output, "cv", overwrite=overwrite, inputs=data.inputs, main="cv.csv"
        )
        results = stack.enter_context(publishing) if publishing else None
        search.fit(data.X, data.y, **data.vectors)
        names = list(scoring) if len(scoring) > 1 else ["score"]
        if results is not None:
            results.add_model(search)
            results.add_table("cv.csv", _table(search.cv_results_, names, search.n_splits_))
    best = search.cv_results_[f"rank_test_{names[0]}"].argmin()
    result = {
        "shape": data.X.shape,
        **data.facts,
        "candidates": _table(search.cv_results_, names, 0),
        "best_params": _plain(search.cv_results_["params"][best]),
        "best_score": search.cv_results_[f"mean_test_{names[0]}"][best],
        "report": asdict(search.report_),
        **({"output": output} if output else {}),
    }
    return page.written(result, search)


def _splitter(model: Any, grouped: bool, folds: int, shuffle: bool, seed: int, time_series: bool) -> Any:
    from sklearn import model_selection as splitters
    from sklearn.base import is_classifier

    if time_series:
        if shuffle or grouped:
            raise click.UsageError("--time-series goes with neither --shuffle nor --groups.")
        return splitters.TimeSeriesSplit(folds)
    kind = getattr(splitters, f"{'Stratified' * is_classifier(model)}{'Group' * grouped}KFold")
    return kind(folds, shuffle=shuffle, random_state=seed if shuffle else None)


def _plain(parameters: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        if value is None or isinstance(value, int | float | str)
        else getattr(value, "__name__", str(value))
        for name, value in parameters.items()
    }


def _table(results: dict[str, Any], names: list[str], folds: int) -> list[dict[str, Any]]:
    """A row for each candidate, with the scores of `folds` folds."""
    keys = [f"{kind}_test_{name}" for name in names for kind in ("mean", "std", "rank")]
    keys += [f"split{fold}_test_{name}" for name in names for fold in range(folds)]
    return [
        _plain(parameters) | {key: results[key][index].item() for key in keys}
        for index, parameters in enumerate(results["params"])
    ]
