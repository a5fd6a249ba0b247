"""Fit any number of decision trees on one binning. Forests, bagging and boosting all come through here."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dml.base.class_weights import class_weights
from dml.base.estimator import Fitted
from dml.base.inputs import as_seed
from dml.base.targets import Labels
from dml.engine.budget import Budget
from dml.engine.drive import plan_rounds
from dml.engine.matrix import Matrix
from dml.engine.report import Plan, SolverPlan
from dml.engine.rows.bootstrap import Bootstrap
from dml.engine.rows.long_vectors import is_long
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import Array
from dml.numerics.hashing import random_bits
from dml.tree._grow.binning import binned, bins_request, scratch_folder
from dml.tree._grow.growing_tree import TreeSpec
from dml.tree._grow.growth import SORTED_COPIES, grow_trees
from dml.tree._grow.memory import MemoryPlan, plan_memory
from dml.tree._grow.row_state import uses_scratch
from dml.tree._grow.tree_rows import TreeRows, class_totals
from dml.tree.parameters import rules_of

if TYPE_CHECKING:
    from dml.tree.decision_tree import DecisionTree

# y, the weights, and a copy of one of them, unless they are lazy.
ROW_BYTES = 24


class TreeMember(NamedTuple):
    """An unfitted tree, with its own bag of rows and, as if X had only those, its own columns."""

    tree: "DecisionTree"
    bag: Bootstrap | None = None
    features: Array | None = None


def fit_trees(
    X: Matrix, y: Any, sample: Sample, members: Sequence[TreeMember], rows: TreeRows | None = None
) -> Solver[Fitted]:
    """Fit the members' trees, which may differ only in `random_state`, each on `sample` times its bag.

    X is read twice, however many they are. `rows` replaces the first tree's `training_rows`.
    """
    rows = rows or training_rows(X, y, sample, getattr(members[0].tree, "class_weight", None))
    specs, row_bytes = tree_specs(X, members, y, rows), 0 if uses_scratch(X) else ROW_BYTES
    plan = plan_memory(X.form, specs[0].rules, len(specs), row_bytes, Budget.of(X.source))
    with scratch_folder() as folder:
        data = yield from binned(X, sample, plan, folder)
        trees = yield from grow_trees(data, specs, plan)
    for member, spec, tree in zip(members, specs, trees, strict=True):
        member.tree._adopt(tree, spec.rules, y)
    return Fitted(solver_name(plan))


def solver_name(plan: MemoryPlan) -> str:
    return "histograms" if plan.resident else "histograms-out-of-core"


def training_rows(X: Matrix, y: Any, sample: Sample, class_weight: Any) -> TreeRows:
    if not isinstance(y, Labels):
        return TreeRows.of(X, y, sample)
    factors = None if class_weight is None else _factors(X, y, sample, class_weight)
    return TreeRows.of(X, y.codes, sample, factors)


def _factors(X: Matrix, y: Labels, sample: Sample, class_weight: Any) -> Array:
    return class_weights(class_weight, y.classes, class_totals(X, y.codes, sample, len(y.classes)))


def tree_specs(X: Matrix, members: Sequence[TreeMember], y: Any, rows: TreeRows) -> list[TreeSpec]:
    first, specs = members[0], []
    width = X.shape[1] if first.features is None else len(first.features)
    rules = rules_of(first.tree, rows.count, width, len(y.classes) if isinstance(y, Labels) else 2)
    for tree, bag, features in members:
        own = rows
        if bag is not None:
            # A rate above 1 raises the total weight, so the scale falls to keep the sums exact.
            own = replace(
                rows, bag=bag, weight_scale=rows.weight_scale / 2 ** max(math.ceil(math.log2(bag.rate)), 0)
            )
            if getattr(tree, "class_weight", None) == "balanced":
                own = replace(own, class_factors=_factors(X, y, rows.sample * bag, "balanced"))
            # A bag that expects over 50 rows is empty with a chance below exp(-50), so it is not checked.
            if bag.rate * rows.count <= 50 and own.is_empty(X):
                raise ValueError("A tree's bootstrap drew no row; raise max_samples")
        key = int(random_bits(as_seed(tree.random_state), np.zeros(1))[0])
        specs.append(TreeSpec(own, rules, key, float(tree.ccp_alpha), features))
    return specs


def plan_trees(
    X: Matrix,
    y: Any,
    tree: "DecisionTree",
    trees: int,
    share: float,
    rounds: int = 1,
    row_bytes: int = ROW_BYTES,
) -> Plan:
    """For `rounds` of `trees` balanced trees, each on a `share` of the rows."""
    budget, (height, width) = Budget.of(X.source), X.shape
    targets = None if y is None else tree._targets(y, X)
    rules = rules_of(tree, height, width, len(targets.classes) if isinstance(targets, Labels) else 2)
    plan = plan_memory(X.form, rules, trees * rounds, 0 if is_long(X) else row_bytes, budget)
    first = plan_rounds(solver_name(plan), bins_request(X, ALL_ROWS, budget, plan.held_bytes))
    passes, memory = 0, plan.peak_bytes
    if not plan.resident and plan.has_all_codes(trees) and height <= plan.task_rows:
        memory += height * width
    elif not plan.resident:
        alone = plan.by_passes_alone(rules, height, trees)
        levels = rules.max_depth if alone else plan.levels(share * height)
        sorts = math.ceil(trees * share / SORTED_COPIES) if rules.max_depth > levels else 0
        passes = rounds * (min(levels, rules.max_depth) + sorts + (rounds > 1))
    total = first.passes + 1 + passes
    return SolverPlan(first.solver, total, max(first.memory, memory), first.tasks, unserved_passes=passes)
