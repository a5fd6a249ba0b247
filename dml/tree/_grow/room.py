"""Divide the memory limit between the trees, the bin codes and the tasks that grow subtrees."""

import math
from dataclasses import dataclass

from dml.engine.budget import Budget
from dml.engine.view import Form
from dml.tree._grow.bin_survey import bins_bytes
from dml.tree._kernels.growth import histogram_shape, most_possible_nodes
from dml.tree._kernels.histograms import ENTRY
from dml.tree._kernels.nodes import SQUARED_ERROR, TOTALS, Rules
from dml.tree._kernels.tree import node_bytes

_FEWEST_ROWS = 256


@dataclass(frozen=True)
class Room:
    """None of this changes a tree: only how it is grown, and whether it is refused."""

    limit: int
    threads: int
    # The vectors with an entry for each row, and the bins.
    held_bytes: int
    model_bytes: int
    # The most nodes that one tree may have.
    most_nodes: int
    resident: bool
    # For histograms during a pass, and then for the tasks that grow subtrees.
    working_bytes: int
    # The most rows that such a task can take.
    task_rows: int
    # The expected peak.
    memory: int


def table_bytes(rules: Rules) -> int:
    """For each node of a growing tree: its row of the table, a copy, and the arrays that put it in order."""
    return 16 * (TOTALS + rules.channels) + 32


def make_room(form: Form, rules: Rules, trees: int, row_bytes: int, budget: Budget) -> Room:
    """`row_bytes` is what the caller holds for each row: targets, weights and the like."""
    (height, width), threads = form.shape, budget.threads
    held = row_bytes * height + bins_bytes(form)
    budget.require(held + held // 4, f"Growing trees on {height:,} x {width:,} values")
    free = budget.limit - held
    outputs = 1 if rules.criterion == SQUARED_ERROR else rules.channels
    node = trees * node_bytes(outputs) + min(threads, trees) * table_bytes(rules)
    most_nodes = free // 2 // node
    model = min(most_possible_nodes(height, 0, rules), most_nodes) * node
    # The pieces are joined into a second copy, while a pass is still reading.
    resident = height * width <= (free - model) / 3
    working = free - model - resident * height * width
    histograms = 8 * math.prod(histogram_shape(rules, width, height)) + 16 * width
    threads = max(min(threads, working // (4 * histograms)), 1)
    per_row = 2 * ENTRY.itemsize + 8 + (0 if resident else width)
    task_rows = max(int(0.8 * working / threads - histograms) // per_row, _FEWEST_ROWS)
    tasks = threads * (min(task_rows, height) * per_row + histograms)
    memory = min(held + model + (2 * height * width + tasks if resident else working), budget.limit)
    return Room(budget.limit, threads, held, model, most_nodes, resident, working, task_rows, memory)


def too_many_nodes(room: Room, trees: int) -> MemoryError:
    what = "The tree" if trees == 1 else f"One of the {trees:,} trees"
    return MemoryError(
        f"{what} has grown past {room.most_nodes:,} nodes, so the model would outgrow the memory limit of "
        f"{room.limit / 1e6:,.4g} MB; set max_depth, min_samples_leaf or max_leaf_nodes, or raise "
        "dml.memory-limit (--memory-limit)"
    )
