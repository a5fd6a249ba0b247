"""Apply fitted models to some rows only, so that many models share one pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from sklearn.base import is_classifier

from dml.base.foreign import targets_at, weights_at
from dml.base.targets import Labels
from dml.engine.collect import Collect
from dml.engine.lockstep.admission import catching
from dml.engine.log import log_taken
from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.rows.kept_rows import KeepRows, kept_rows
from dml.engine.rows.long_vectors import first_row, sample_totals
from dml.engine.sample import Sample, weights_of
from dml.engine.solver import Solver, ask
from dml.engine.view import Reach, Transform
from dml.numerics.arrays import Array, Values
from dml.reductions.target_moments import target_moments
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues, RowVector, taken
from dml.storage.workspace import Workspace

Result = TypeVar("Result")

RESPONSES = ("predict", "predict_proba", "predict_log_proba", "decision_function", "transform")


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows of `X` in `sample`. One of these serves every model that is applied to them."""

    X: Matrix
    # As `_solve` takes it.
    y: Any
    sample: Sample
    # The memory limit.
    limit: int

    @cached_property
    def rows(self) -> RowValues:
        return kept_rows(self.X, self.sample)

    @cached_property
    def weights(self) -> RowValues | None:
        """For reductions: lazy if the rows are."""
        if not isinstance(self.rows, RowVector):
            return self.given_weights
        weights = weights_of(self.sample, self.X.shape[0])
        return taken(weights, self.rows) if first_row(self.X, _not_a_flag, weights)[1] else None

    @cached_property
    def truth(self) -> RowValues:
        """For reductions: the numbers, or the codes of the labels."""
        return taken(self.y.codes if isinstance(self.y, Labels) else self.y, self.rows)

    @cached_property
    def weight(self) -> float:
        return len(self.rows) if self.weights is None else float(sample_totals(self.X, [self.sample])[1][0])

    @cached_property
    def total_squares(self) -> Array:
        return target_moments(self.X, self.y, [self.sample]).squares[0]

    @cached_property
    def given_weights(self) -> Array | None:
        """In memory, for another library's scorer."""
        return weights_at(self.sample, np.asarray(self.rows))

    @cached_property
    def targets(self) -> Any:
        """In memory, as the user gave them."""
        return targets_at(self.y, np.asarray(self.rows))

    def reduce(self, view: Matrix, reduction: Reduction[Result]) -> Solver[Result]:
        """`reduction` over these rows of a view of `X`, numbered from zero."""
        own = len(self.X.transforms)
        extends = view.source is self.X.source and len(view.transforms) >= own
        if extends and all(a is b for a, b in zip(self.X.transforms, view.transforms, strict=False)):
            try:
                return (yield from catching(self._reduce_early(view.transforms[own:], reduction)))
            except ValueError:
                # Dropping rows early renumbers them. Run again without that, so the error names the true row.
                pass
        return (yield from ask(view.then(KeepRows(self.rows)), reduction))

    def _reduce_early(self, steps: tuple[Transform, ...], reduction: Reduction[Result]) -> Solver[Result]:
        """Drop the other rows before `steps`."""
        X = self.X
        kept = Matrix(X.source, (*X.transforms, KeepRows(self.rows), *steps))
        head, after = kept.view.split_for_tiles()
        panel = np.diff(X.source.edges[0]).max() * X.source.shape[1] * X.view.forms[0].cell_bytes
        too_wide = len(X.source.edges[1]) > 2 and panel > self.limit / 16
        if not (too_wide and not X.view.needs_whole_rows and head.transforms[-1].reach is Reach.SUM):
            return (yield from ask(kept, reduction))
        log_taken("Scoring", "column tiles", f"a panel of whole rows needs {panel / 1e6:,.1f} MB")
        # Whole rows are too large, but a matrix product can be summed over column tiles. Its result has few
        # columns, so it is collected, and the remaining steps run in this process.
        block = Block.of((yield from ask(Matrix(X.source, head.transforms), Collect())), 0, 0, Workspace())
        for step in after:
            block = step.apply(block)
        return reduction.finish(reduction.seal(reduction.fold(None, block)))

    def response(self, model: Any, X: Matrix, method: str) -> Solver[Values]:
        """What `model.method` gives for these rows. `X` is the model's view, and the model is `innermost`."""
        view = response_view(model, X, method)
        values = Response.of(model, view, method)((yield from self.reduce(view, Collect())))
        return model.classes_[values] if method == "predict" and is_classifier(model) else values


def _not_a_flag(rows: slice, weights: RowValues) -> Array:
    return (weights[rows] != 0) & (weights[rows] != 1)


@dataclass(frozen=True)
class Response:
    """From the values of a `response_view` to what the method gives. Labels are left as their positions."""

    method: str
    is_vector: bool

    @staticmethod
    def of(model: Any, view: Matrix, method: str) -> "Response":
        return Response(
            method, method == "predict" and (is_classifier(model) or model._predicts_vector(view))
        )

    def __call__(self, values: Values) -> Values:
        if self.is_vector:
            return values[:, 0]
        if self.method == "decision_function" and values.shape[1] <= 2:
            return values[:, 0] if values.shape[1] == 1 else values[:, 1] - values[:, 0]
        with np.errstate(divide="ignore"):
            return np.log(values) if self.method == "predict_log_proba" else values


def response_view(model: Any, X: Matrix, method: str) -> Matrix:
    """The view behind `model.method`, for an `innermost` model."""
    if not hasattr(model, method):
        raise TypeError(f"{type(getattr(model, 'estimator', model)).__name__} has no {method}")
    if method == "decision_function":
        return model._decision(X) if hasattr(model, "_decision") else model._class_scores(X)
    if method == "transform":
        return model._view(X)
    return model._prediction(X) if method == "predict" else model._probabilities(X)
