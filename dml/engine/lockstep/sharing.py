"""Find the least work that answers a set of requests."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from dml.engine.reduction import Panels, Work
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.signature import signature


def family_of(work: Work) -> Hashable:
    """A key that is equal for works that differ at most in their sample."""
    return signature(work.view), signature(work.reduction.on_sample(ALL_ROWS)), work.rows, work.columns


def share(works: Sequence[Work]) -> tuple[list[Work], list[tuple[int, ...]]]:
    """The distinct works to run, and for each given work its recipe: those whose states merge into its own.

    Works that differ only in their sample, as folds do, run once on each disjoint part of the samples.
    """
    if len(works) == 1:
        return list(works), [(0,)]
    families: dict[Hashable, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, work in enumerate(works):
        families[family_of(work)][signature(work.reduction.shared_sample())].append(index)
    distinct: list[Work] = []
    recipes: list[tuple[int, ...]] = [()] * len(works)
    for by_sample in families.values():
        members = [works[first] for first, *_ in by_sample.values()]
        positions: dict[Hashable, int] = {}
        split = _parts(members)
        coverage = 1 / max(map(len, split))
        for work, equals, parts in zip(members, by_sample.values(), split, strict=True):
            for part in parts:
                if signature(part) not in positions:
                    positions[signature(part)] = len(distinct)
                    distinct.append(
                        replace(work, reduction=work.reduction.on_sample(part), coverage=coverage)
                    )
            recipe = tuple(positions[signature(part)] for part in parts)
            for index in equals:
                recipes[index] = recipe
    return distinct, recipes


def _parts(family: list[Work]) -> list[tuple[Sample, ...]]:
    """For each work, the samples to compute it on: the parts of its own, if that adds at most one state."""
    samples = [work.reduction.shared_sample() or ALL_ROWS for work in family]
    # States from whole columns merge across columns, not across rows.
    if len(family) > 1 and family[0].reduction.panels is not Panels.COLUMNS:
        split = [sample.parts() for sample in samples]
        count = len({signature(part) for parts in split for part in parts})
        # Samples with no part in common, such as one fold's two sides, have no work to share.
        if count <= len(family) + 1 and count < sum(map(len, split)):
            return split
    return [(sample,) for sample in samples]
