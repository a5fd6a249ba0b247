"""Find the least work that answers a set of requests."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from dml.engine.reduction import Panels, Work
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.signature import signature


def family_of(work: Work) -> Hashable:
    """A key that is equal for works that differ at most in their sample."""
    return signature(work.view), signature(work.reduction.on_sample(ALL_ROWS)), work.rows, work.columns


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make a state: merge those of `parts` or, without any, take that of the work `first`."""

    # The position of its first work among the distinct ones, and the number of its works.
    first: int
    size: int = 1
    parts: tuple["Recipe", ...] = ()


def share(works: Sequence[Work]) -> tuple[list[Work], list[Recipe]]:
    """The distinct works to run, and for each given work its recipe. Equal works get one recipe.

    Works that differ only in their sample, as folds do, run once on each disjoint part of the samples.
    """
    if len(works) == 1:
        return list(works), [Recipe(0)]
    families: dict[Hashable, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, work in enumerate(works):
        families[family_of(work)][signature(work.reduction.shared_sample())].append(index)
    distinct: list[Work] = []
    recipes: dict[int, Recipe] = {}
    for by_sample in families.values():
        members = [works[first] for first, *_ in by_sample.values()]
        parts, own = _divided(members, len(distinct))
        coverage, work = 1 / max(recipe.size for recipe in own), members[0]
        distinct += [replace(work, reduction=work.reduction.on_sample(p), coverage=coverage) for p in parts]
        for equals, recipe in zip(by_sample.values(), own, strict=True):
            recipes |= dict.fromkeys(equals, recipe)
    return distinct, [recipes[index] for index in range(len(works))]


def _divided(family: list[Work], start: int) -> tuple[list[Sample], list[Recipe]]:
    """The samples to compute on, placed from `start`, and each work's recipe.

    They are the smallest parts of the works' samples, if that adds at most one state.
    """
    samples = [work.reduction.shared_sample() or ALL_ROWS for work in family]
    smallest: list[Sample] = []
    known: dict[Hashable, Recipe] = {}

    def recipe_of(sample: Sample) -> Recipe:
        if (key := signature(sample)) not in known:
            if len(parts := sample.parts()) == 1:
                known[key] = Recipe(start + len(smallest))
                smallest.append(sample)
            else:
                inner = tuple(map(recipe_of, parts))
                known[key] = Recipe(inner[0].first, sum(part.size for part in inner), inner)
        return known[key]

    # States from whole columns merge across columns, not across rows.
    if len(family) > 1 and family[0].reduction.panels is not Panels.COLUMNS:
        recipes = list(map(recipe_of, samples))
        # Samples with no part in common, such as one fold's two sides, have no work to share.
        if len(smallest) <= len(family) + 1 and len(smallest) < sum(recipe.size for recipe in recipes):
            return smallest, recipes
    return samples, [Recipe(at) for at in range(start, start + len(samples))]
