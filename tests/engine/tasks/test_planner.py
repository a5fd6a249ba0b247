from dataclasses import dataclass

import numpy as np
import pytest

import dml
from dml.engine.budget import Budget
from dml.engine.solver import Request
from dml.engine.tasks.planner import plan_pass
from dml.engine.view import Transform
from dml.reductions.moments import ColumnMoments

ROOMY = Budget(10**9, 1)


@dataclass(frozen=True)
class Costly(Transform):
    held: int = 0
    swept: int = 0

    @property
    def held_bytes(self):
        return self.held

    def apply_bytes(self, form):
        return self.swept

    def apply(self, block):
        return block


def layout(*steps, budget=ROOMY):
    matrix = dml.open(np.broadcast_to(0.0, (40_000, 100)))
    return plan_pass([Request(matrix.then(step), ColumnMoments()).work for step in steps], budget)


def test_what_equal_transforms_hold_is_counted_once():
    plain = layout(Costly(), Costly()).memory
    assert layout(Costly(5000), Costly(5000)).memory == plain + 5000
    assert layout(Costly(5000), Costly(7000)).memory == plain + 12_000
    with pytest.raises(MemoryError, match="but the limit is 1"):
        layout(Costly(2 * 10**9))


def test_a_fixed_cost_for_each_block_gets_longer_slabs_while_memory_allows():
    assert layout(Costly(swept=10**7)).slab_lines > 2 * layout(Costly()).slab_lines
    assert layout(Costly(swept=10**7), budget=Budget(40_000_000, 1)).memory <= 40_000_000


def test_what_the_askers_hold_leaves_less_for_the_pass():
    matrix = dml.open(np.broadcast_to(0.0, (40_000, 100)))

    def holding(*sizes):
        return plan_pass([Request(matrix, ColumnMoments(), held_bytes=size).work for size in sizes], ROOMY)

    assert holding(5000, 7000).memory == holding(0, 0).memory + 12_000
    assert holding(ROOMY.limit - holding(0).memory + 1).slab_lines < holding(0).slab_lines
    with pytest.raises(MemoryError, match="but the limit is 1"):
        holding(ROOMY.limit)
