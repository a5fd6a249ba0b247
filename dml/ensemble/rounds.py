"""Fit one member after another to changing weights, and see what each predicts for the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from dml.base.targets import Labels
from dml.engine.budget import Budget
from dml.engine.report import Meter
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.ensemble.members import answer, answerable
from dml.model_selection.evaluation import fit_any
from dml.numerics.arrays import Array
from dml.storage.row_vectors import RowValues
from dml.storage.scratch.folder import ScratchFolder
from dml.tree._grow.binning import LATER_PASSES, Binned, binned
from dml.tree._grow.growth import grow_trees
from dml.tree._grow.memory import plan_memory
from dml.tree._grow.row_state import RowState
from dml.tree._grow.tree_outputs import CodedPrediction
from dml.tree.decision_tree import DecisionTree
from dml.tree.fitting import TreeMember, solver_name, training_rows, tree_specs

# y, the given and the current weights, the predictions and their losses, and some temporaries, unless lazy.
ROW_BYTES = 64


class Rounds:
    """For any estimator. A round costs its fit, and a pass."""

    solver = "refits"

    def __init__(self, state: RowState, y: Any, sample: Sample, meter: Meter) -> None:
        self.X, self.state, self.y, self.sample, self._meter = state.X, state, y, sample, meter

    def fit(self, member: Any, weights: Sample) -> Solver[RowValues]:
        """Fit `member`, and give its prediction for each row: a value, or a position among the classes."""
        yield from fit_any(member, self.X, self.y, weights, self._meter, {})
        classes = self.y.classes if isinstance(self.y, Labels) else None
        view = answer(member, answerable(self.X, self.sample), "predict", classes)
        return (yield from self.state.collect("predicted", view))


class TreeRounds(Rounds):
    """For decision trees, which share one binning of the rows in `sample`."""

    def __init__(
        self, state: RowState, y: Any, sample: Sample, meter: Meter, count: int, folder: ScratchFolder
    ) -> None:
        super().__init__(state, y, sample, meter)
        self._count, self._folder = count, folder
        self._data: Binned | None = None

    def fit(self, member: DecisionTree, weights: Sample) -> Solver[RowValues]:
        X, rows = self.X, training_rows(self.X, self.y, weights, getattr(member, "class_weight", None))
        (spec,) = tree_specs(X, [TreeMember(member)], self.y, rows)
        if self._data is None:
            row_bytes = 0 if self.state.in_scratch else ROW_BYTES
            self._plan = plan = plan_memory(X.form, spec.rules, self._count, row_bytes, Budget.of(X.source))
            self._data = yield from binned(X, self.sample, plan, self._folder)
            self.solver = solver_name(plan)
        data, plan = self._data, self._plan
        (tree,) = yield from grow_trees(data, [spec], plan, self._count)
        member._adopt(tree, spec.rules, self.y)
        splits = np.copy(tree.splits)
        splits["threshold"] = data.bins.codes_up_to(tree.feature, tree.threshold)
        coded = CodedPrediction(replace(tree, splits=splits), is_classifier(member))
        if data.stored is not None:
            options = {"held_bytes": plan.model_bytes, "again": LATER_PASSES}
            return (yield from self.state.collect("predicted", data.stored.then(coded), **options))
        return self.state.derived(_predicted, coded, data.resident)


def _predicted(rows: slice, coded: CodedPrediction, codes: Array) -> Array:
    return coded.of(codes[rows])
