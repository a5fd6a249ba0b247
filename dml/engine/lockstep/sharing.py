"""Find the least work that answers a set of requests."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from dml.engine.reduction import Panels, Work
from dml.engine.signature import signature


def share(works: Sequence[Work]) -> tuple[list[Work], list[tuple[int, ...]]]:
    """The distinct works to run, and for each given work the ones whose states merge into its own.

    Works that differ only in their sample, as folds do, run once on each disjoint part of the samples.
    """
    if len(works) == 1:
        return list(works), [(0,)]
    families = defaultdict(list)
    for index, work in enumerate(works):
        view, reduction = signature(work.view), signature(work.reduction, ignoring="sample")
        families[view, reduction, work.rows, work.columns].append(index)
    distinct: list[Work] = []
    recipes: list[tuple[int, ...]] = [()] * len(works)
    for members in families.values():
        positions: dict[Hashable, int] = {}
        by_sample = defaultdict(list)
        for index in members:
            by_sample[signature(getattr(works[index].reduction, "sample", None))].append(index)
        samples = [getattr(works[index].reduction, "sample", None) for index, *_ in by_sample.values()]
        # States from whole columns merge across columns, not across rows.
        by_columns = works[members[0]].reduction.panels is Panels.COLUMNS
        split = [(sample,) for sample in samples] if by_columns else _parts(samples)
        for alike, parts in zip(by_sample.values(), split, strict=True):
            for part in parts:
                if signature(part) not in positions:
                    positions[signature(part)] = len(distinct)
                    distinct.append(_on_sample(works[alike[0]], part))
            recipe = tuple(positions[signature(part)] for part in parts)
            for index in alike:
                recipes[index] = recipe
    return distinct, recipes


def _parts(samples: list[Any]) -> list[tuple[Any, ...]]:
    whole = [(sample,) for sample in samples]
    count = len(samples)
    if count == 1:
        return whole
    split = [sample.parts() for sample in samples]
    return split if len({signature(part) for parts in split for part in parts}) <= count + 1 else whole


def _on_sample(work: Work, sample: Any) -> Work:
    reduction: Any = work.reduction
    return work if sample is None else replace(work, reduction=replace(reduction, sample=sample))
