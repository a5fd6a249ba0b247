"""Compute transforms of one input side by side, as many narrow products in one matrix multiply."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dml.engine.signature import signature
from dml.engine.view import Transform, View
from dml.storage.block import Block

# Wider products gain nothing, and their outputs would outgrow the plan.
_WIDEST = 64


@dataclass(frozen=True)
class _Share(Transform):
    """One member's columns of a fused output."""

    start: int
    stop: int

    def apply(self, block: Block) -> Block:
        return block.holding(block.values[:, self.start : self.stop].copy(), column_start=0)


def fuse(views: Sequence[View]) -> list[tuple[Transform, ...]]:
    """For each view, a chain that gives the same blocks. Fused steps are common to several chains."""
    chains = [view.transforms for view in views]
    families: dict[object, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    places = {}
    for index, chain in enumerate(chains if len(chains) > 1 else []):
        for place in reversed(range(len(chain))):
            if (key := chain[place].fusion_key()) is not None:
                places[index] = place
                families[signature(chain[:place]), type(chain[place]), key][signature(chain[place])].append(
                    index
                )
                break
    for family in families.values():
        members = list(family.values())
        widths = [views[first].forms[places[first] + 1].shape[1] for first, *_ in members]
        steps = [views[index].transforms[places[index]] for index, *_ in members]
        nested = steps[0].nested
        step = len(members) if nested else max(_WIDEST // max(*widths, 1), 1)
        for first in range(0, len(members), step):
            group, start = members[first : first + step], 0
            if len(group) == 1:
                continue
            fused = steps[widths.index(max(widths))] if nested else steps[first].fused(steps[first:][:step])
            for indices, width in zip(group, widths[first:], strict=False):
                for index in indices:
                    chain, place = chains[index], places[index]
                    chains[index] = (*chain[:place], fused, _Share(start, start + width), *chain[place + 1 :])
                start += 0 if nested else width
    return chains
