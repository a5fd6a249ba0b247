"""Fit and score every candidate on every fold, in lockstep."""

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from dml.base.folds import Folds, Split
from dml.base.foreign import unwrapped
from dml.engine.budget import Budget
from dml.engine.lockstep.admission import catching, within_memory
from dml.engine.matrix import Matrix
from dml.engine.report import Meter
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver, together
from dml.metrics.held_out import HeldOut
from dml.metrics.scoring import Scored, follows_from_squares, resolved, scores, targets_for
from dml.numerics.arrays import Array
from dml.pipeline.pipeline import Pipeline, adopt
from dml.pipeline.steps import SharedSteps, fit_last
from dml.storage.block import NonFiniteError

_FAILURES_SHOWN = 5


def fit_any(
    model: Any,
    X: Matrix,
    y: Any,
    sample: Sample,
    meter: Meter,
    options: Mapping[str, Any],
    held_out: Sequence[Sample] = (),
    shared: SharedSteps | None = None,
) -> Solver[tuple[Scored, Sequence[Array | None]]]:
    """Fit an adopted estimator, and give its squared errors on `held_out` if they need no further pass."""
    if isinstance(model, Pipeline):
        return (yield from model._fit_steps(X, y, sample, meter, options, held_out, shared))
    errors = yield from fit_last(model, X, y, sample, meter, options, held_out)
    return Scored(model, model, X), errors


def fresh(estimator: Any) -> Any:
    """An unfitted, adopted copy."""
    return adopt(clone(unwrapped(estimator)))


def in_fold(error: Exception, fold: int, candidate: str, X: Matrix) -> Exception:
    """The same kind of error, naming where it happened."""
    if isinstance(error, NonFiniteError) and error.in_transform:
        error = error.name_from_source(X.source_names())
    elif isinstance(error, NonFiniteError) and error.name is None and X.feature_names is not None:
        # In a pipeline, the column may be one of a later step's.
        name = (
            None
            if candidate.startswith("Pipeline") or error.column >= X.shape[1]
            else X.feature_names[error.column]
        )
        error = NonFiniteError(error.value, error.row, error.column, name)
    kinds = ValueError, TypeError, MemoryError, OSError
    kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
    cause = str(error) if kind is not RuntimeError else f"{type(error).__name__}: {error}"
    named = kind(f"Fold {fold} of {candidate} failed: {cause}")
    named.__cause__ = error
    return named


def describe(estimator: Any, parameters: Mapping[str, Any] | None = None) -> str:
    name = type(unwrapped(estimator)).__name__
    settings = ", ".join(f"{key}={value!r}" for key, value in (parameters or {}).items())
    return f"{name} with {settings}" if settings else name


@dataclass
class Trial:
    """One candidate on one fold. Times are by the clock, so those of trials in lockstep overlap."""

    # For "test" and perhaps "train", each score by name.
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    estimator: Any = None
    error: Exception | None = None


@dataclass
class Evaluation:
    """`y` is as `targets_for` gives it. `fit_weights` apply to fits; the folds' own also to scores."""

    X: Matrix
    y: Any
    folds: Folds
    scorings: Mapping[str, Any]
    meter: Meter
    error_score: Any
    options: Mapping[str, Any] = field(default_factory=dict)
    fit_weights: Sample = ALL_ROWS
    train_scores: bool = False
    keep_estimators: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.error_score, Real) or self.error_score == "raise"):
            raise ValueError(f'error_score must be a number or "raise", not {self.error_score!r}')
        self.limit = Budget.of(self.X.source).shared_limit

    def trials(self, candidates: Sequence[Any], labels: Sequence[str]) -> Solver[list[list[Trial]]]:
        """For each adopted candidate, its trial on each fold."""
        # Half of the memory is left for reading.
        trials = yield from within_memory(self._solvers(candidates, labels), self.limit // 2)
        table = [trials[index :: len(candidates)] for index in range(len(candidates))]
        _report_failures(table, self.error_score)
        return table

    def _solvers(self, candidates: Sequence[Any], labels: Sequence[str]) -> Iterator[Solver[Trial]]:
        """Fold by fold, because the candidates of a fold share the most."""
        scorings = [
            {name: resolved(one, model) for name, one in self.scorings.items()} for model in candidates
        ]
        targets = [targets_for(model, self.y, self.X) for model in candidates]
        for number, split in enumerate(self.folds):
            shared, held = SharedSteps(), {id(y): self._held_out(split, y) for y in targets}
            train = split.train * self.fit_weights
            for candidate, label, scoring, y in zip(candidates, labels, scorings, targets, strict=True):
                trial = Trial()
                solver = self._fit_and_score(trial, fresh(candidate), scoring, train, held[id(y)], shared)
                yield self._guarded(solver, trial, number, label)

    def _held_out(self, split: Split, y: Any) -> dict[str, HeldOut]:
        samples = {"test": split.test} | ({"train": split.train} if self.train_scores else {})
        return {name: HeldOut(self.X, y, sample, self.limit) for name, sample in samples.items()}

    def _guarded(self, solver: Solver[None], trial: Trial, fold: int, label: str) -> Solver[Trial]:
        try:
            yield from catching(solver)
        except Exception as error:
            trial.error = in_fold(error, fold, label, self.X)
            if self.error_score == "raise" or isinstance(error, MemoryError):
                raise trial.error from error
        return trial

    def _fit_and_score(
        self,
        trial: Trial,
        model: Any,
        scorings: Mapping[str, Any],
        train: Sample,
        held: Mapping[str, HeldOut],
        shared: SharedSteps,
    ) -> Solver[None]:
        started, y = time.perf_counter(), held["test"].y
        from_squares = all(map(follows_from_squares, scorings.values()))
        samples = [rows.sample for rows in held.values()] if from_squares else []
        fitted, squares = yield from fit_any(
            model, self.X, y, train, self.meter, self.options, samples, shared
        )
        trial.fit_time = time.perf_counter() - started
        trial.estimator = unwrapped(model) if self.keep_estimators else None
        found = yield from together(
            scores(scorings, fitted, rows, known)
            for rows, known in zip(held.values(), squares or [None] * len(held), strict=True)
        )
        trial.scores = dict(zip(held, found, strict=True))
        trial.score_time = time.perf_counter() - started - trial.fit_time


def _report_failures(table: list[list[Trial]], error_score: Any) -> None:
    """Raise if there is nothing to go on; otherwise warn, and give the failed trials `error_score`."""
    trials = [trial for row in table for trial in row]
    errors = [trial.error for trial in trials if trial.error is not None]
    if len(errors) == len(trials):
        raise errors[0]
    if errors:
        shown = "\n".join(map(str, errors[:_FAILURES_SHOWN]))
        message = f"{len(errors)} of {len(trials)} fits failed, and score {error_score}:\n{shown}"
        warnings.warn(message, FitFailedWarning, stacklevel=2)
    names = next(trial.scores for trial in trials if trial.error is None)
    for trial in trials:
        if trial.error is not None:
            trial.scores = {part: dict.fromkeys(found, float(error_score)) for part, found in names.items()}
