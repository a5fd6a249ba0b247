"""Divide the memory limit between the trees, the bin codes and the tasks that grow subtrees."""

import math
from dataclasses import dataclass

from dml.engine import settings
from dml.engine.budget import Budget
from dml.engine.view import Form
from dml.tree._grow.find_bins import bins_bytes
from dml.tree._grow.tree_nodes import histogram_bytes
from dml.tree._kernels.growth import histogram_shape, most_possible_nodes
from dml.tree._kernels.histograms import BINS, ENTRY
from dml.tree._kernels.nodes import SQUARED_ERROR, TOTALS, Rules
from dml.tree._kernels.tree import node_bytes

_FEWEST_ROWS = 256
# A thread needs room for this many times its histograms.
_HISTOGRAM_ROOM = 4
# A pass keeps several copies of its histograms: one in each task, and some that wait to be merged.
_HISTOGRAM_COPIES = 8
_SHALLOW_DEPTH = 3


@dataclass(frozen=True)
class MemoryPlan:
    """How the memory is divided. This decides how a tree is grown, or that it is refused, but no split."""

    limit: int
    threads: int
    # The bins, and the vectors with an entry for each row unless those are lazy.
    held_bytes: int
    model_bytes: int
    # The most nodes that one tree may have.
    most_nodes: int
    # Whether the codes stay in memory, and the most bytes that they may take there.
    resident: bool
    most_code_bytes: int
    # They are in scratch space only to spare the client, and each worker has room for all of them.
    workers_can_load: bool
    # For histograms during a pass, and then for the tasks that grow subtrees.
    working_bytes: int
    # The most rows that such a task can take.
    task_rows: int
    # The expected peak.
    peak_bytes: int

    def has_all_codes(self, trees: int) -> bool:
        """Whether a task may have the codes of all rows. Loading them for one tree would not pay."""
        return self.resident or (self.workers_can_load and trees > 1)

    def levels(self, rows: float) -> int:
        """The levels of a balanced tree that passes split, before its nodes fit in tasks."""
        return max(math.ceil(math.log2(rows / self.task_rows)), 0) + 1

    @property
    def histogram_bytes(self) -> int:
        """The size of the histograms that one pass gathers."""
        return self.working_bytes // (_HISTOGRAM_COPIES + 2 * self.threads)

    def by_passes_alone(self, rules: Rules, rows: int, trees: int) -> bool:
        """Whether so few passes finish the trees that they cost less than handing rows to tasks."""
        if rules.max_depth > max(_SHALLOW_DEPTH, self.levels(rows) + 1):
            return False
        widest = 2 ** (rules.max_depth - 1) * histogram_bytes(rules.max_features, rules)
        return trees * widest <= self.histogram_bytes


def table_bytes(rules: Rules) -> int:
    """For each node of a growing tree: its row of the table, a copy, and the arrays that put it in order."""
    return 16 * (TOTALS + rules.channels) + 32


def plan_memory(form: Form, rules: Rules, trees: int, row_bytes: int, budget: Budget) -> MemoryPlan:
    """`row_bytes` is what the caller holds for each row, such as targets: 0 if its vectors are lazy."""
    (height, width), threads = form.shape, budget.threads
    held = row_bytes * height + bins_bytes(form)
    budget.require(held + held // 4, f"Growing trees on {height:,} x {width:,} values")
    # The client holds the model, and the codes if they stay in memory.
    limit = budget.shared_limit
    free = limit - held
    outputs = 1 if rules.criterion == SQUARED_ERROR else rules.channels
    node = trees * node_bytes(outputs) + min(threads, trees) * table_bytes(rules)
    if outputs > 2:
        _require_room_for_classes(outputs, most_possible_nodes(height, 0, rules), node, held, budget)
    most_nodes = free // 2 // node
    model = min(most_possible_nodes(height, 0, rules), most_nodes) * node
    # Collecting the codes holds them twice, as pieces and joined, and the pass needs memory to read.
    most_codes = (free - model) // 3
    codes = settings.forced_route("codes", ("memory", "scratch space"))
    if codes == "memory":
        budget.require(held + model + 3 * height * width, "Keeping the bin codes in memory")
    fits = height * width <= most_codes and codes != "scratch space"
    resident = fits and (row_bytes > 0 or not budget.on_cluster or codes == "memory")
    # A cluster's workers keep what they can of codes that are in scratch space.
    working = free - model - (fits or budget.on_cluster) * min(height * width, most_codes)
    histograms = 8 * math.prod(histogram_shape(rules, width, height)) + 16 * width
    threads = max(min(threads, working // (_HISTOGRAM_ROOM * histograms)), 1)
    per_row = 2 * ENTRY.itemsize + 8 + (0 if resident else width)
    task_rows = max(int(0.8 * working / threads - histograms) // per_row, _FEWEST_ROWS)
    tasks = threads * (min(task_rows, height) * per_row + histograms)
    peak = min(held + model + (2 * height * width + tasks if resident else working), limit)
    return MemoryPlan(
        limit,
        threads,
        held,
        model,
        most_nodes,
        resident,
        most_codes,
        fits and not resident,
        working,
        task_rows,
        peak,
    )


def _require_room_for_classes(
    classes: int, possible_nodes: int, node: int, held: int, budget: Budget
) -> None:
    """Every node and bin has a total for each class, and a tree needs a leaf for each that it predicts."""
    # With fewer nodes than classes, a tree could predict no more than half of them.
    model = min(classes, possible_nodes) * node
    needed = held + max(2 * model, model + _HISTOGRAM_ROOM * 8 * BINS * classes)
    what = f"y has {classes:,} classes (if it holds measurements, use a regressor), so growing trees"
    budget.require(needed, what)


def too_many_nodes(plan: MemoryPlan, trees: int) -> MemoryError:
    what = "The tree" if trees == 1 else f"One of the {trees:,} trees"
    return MemoryError(
        f"{what} has grown past {plan.most_nodes:,} nodes, so the model would outgrow the memory limit of "
        f"{plan.limit / 1e6:,.4g} MB; set max_depth, min_samples_leaf or max_leaf_nodes, or raise "
        "dml.memory-limit (--memory-limit)"
    )
