"""A search's `cv_results_`, with scikit-learn's keys."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from dml.model_selection.evaluation import Trial
from dml.numerics.arrays import Array


def tabulate(parameters: Sequence[Mapping[str, Any]], table: Sequence[Sequence[Trial]]) -> dict[str, Any]:
    """`table` has a row for each candidate, and a trial for each fold."""
    results: dict[str, Any] = {}

    def summarise(name: str, values: Array) -> None:
        with np.errstate(invalid="ignore"):
            results[f"mean_{name}"], results[f"std_{name}"] = values.mean(axis=1), values.std(axis=1)

    for name in ("fit_time", "score_time"):
        summarise(name, np.array([[getattr(trial, name) for trial in row] for row in table]))
    for name in dict.fromkeys(name for candidate in parameters for name in candidate):
        results[f"param_{name}"] = _parameter_column(name, parameters)
    results["params"] = list(parameters)
    for name in table[0][0].scores["test"]:
        for part in table[0][0].scores:
            values = np.array([[trial.scores[part][name] for trial in row] for row in table])
            results |= {f"split{fold}_{part}_{name}": column.copy() for fold, column in enumerate(values.T)}
            summarise(f"{part}_{name}", values)
            if part == "test":
                results[f"rank_test_{name}"] = _ranks(results[f"mean_test_{name}"])
    return results


def _ranks(means: Array) -> Array:
    """Ties share the best rank, and NaN comes last."""
    return (np.searchsorted(np.sort(-means), -means) + 1).astype(np.int32)


def _parameter_column(name: str, parameters: Sequence[Mapping[str, Any]]) -> Array:
    """Masked for the candidates that do not set it."""
    given = {index: candidate[name] for index, candidate in enumerate(parameters) if name in candidate}
    numeric = all(isinstance(value, Real | np.bool_) for value in given.values())
    dtype = np.array(list(given.values())).dtype if numeric else object
    values, mask = np.zeros(len(parameters), dtype), np.ones(len(parameters), bool)
    for index, value in given.items():
        values[index], mask[index] = value, False
    return np.ma.MaskedArray(values, mask)
