"""Draw each member's rows and columns, and say how many rows would fit when a member must hold them."""

import itertools
import math
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from dml.base.parameters import check_number
from dml.base.targets import Labels
from dml.engine.bootstrap import Bootstrap
from dml.engine.budget import MemoryLimitError
from dml.engine.kept_rows import rows_of
from dml.engine.report import Plan
from dml.engine.requests.gathered import OnGatheredRows
from dml.engine.sample import ALL_ROWS, Sample, Weights
from dml.engine.solver import Solver
from dml.numerics.arrays import Array
from dml.numerics.hashing import random_bits

Result = TypeVar("Result")

# A bag that expects this many rows of a kind is sure to hold one.
_SURE = 50
_REDRAWS = 100


def share_of(value: Any, name: str, total: int, limited: bool) -> float:
    """A count or a share of `total`, as a share. It comes to at least one."""
    counts = isinstance(value, Integral)
    check_number(value, name, strict=True)
    check_number(value, name, most=(total if counts else 1) if limited else np.inf)
    return max(value / total if counts else float(value), 1 / total)


def draw_bags(seed: int, count: int, rate: float, repeats: bool, y: Any, rows: Array) -> list[Bootstrap]:
    """A bag of very few `rows` may hold none of them, or only one class, and is then drawn again."""
    codes = y.codes[rows] if isinstance(y, Labels) else np.zeros(len(rows), np.intp)
    sizes = np.sort(np.bincount(codes))[::-1]
    kinds = min(int(np.count_nonzero(sizes)), 2)

    def serves(bag: Bootstrap, attempt: int) -> bool:
        if rate * sizes[kinds - 1] > _SURE:
            return True
        drawn = codes[bag.counts(0, int(rows[-1]) + 1)[rows] > 0]
        return len(np.unique(drawn)) >= (kinds if attempt < _REDRAWS else 1)

    def draw(number: int) -> Bootstrap:
        bags = (Bootstrap(seed, number + (attempt << 32), rate, repeats) for attempt in itertools.count())
        return next(bag for attempt, bag in enumerate(bags) if serves(bag, attempt))

    return [draw(number) for number in range(count)]


def draw_columns(key: int, width: int, count: int, repeats: bool) -> Array:
    if repeats:
        return np.sort(random_bits(key, np.arange(count)) % np.uint64(width)).astype(np.intp)
    return np.sort(np.argpartition(random_bits(key, np.arange(width)), count - 1)[:count])


def refusing_large_bags(solver: Solver[Result], sample: Sample, repeats: bool) -> Solver[Result]:
    """`solver`, unless it would gather more rows than a worker holds."""
    try:
        requests = next(solver)
        while True:
            for request in requests:
                if isinstance(request, OnGatheredRows):
                    _require_room(request, sample, repeats)
            requests = solver.send((yield requests))
    except StopIteration as stop:
        return stop.value
    finally:
        solver.close()


def gathering_plan(request: OnGatheredRows, repeats: bool) -> Plan:
    """For one member that must hold its bag."""
    _require_room(request, ALL_ROWS, repeats)
    return request.plan()


def _require_room(request: OnGatheredRows, sample: Sample, repeats: bool) -> None:
    if error := _refusal(request):
        raise MemoryError(f"{error}{_advice(request, sample, repeats)}")


def _refusal(request: OnGatheredRows) -> MemoryLimitError | None:
    try:
        request.plan()
    except MemoryLimitError as error:
        return error
    return None


def _advice(request: OnGatheredRows, sample: Sample, repeats: bool) -> str:
    length = request.matrix.shape[0]
    fits, too_many = 0, len(request.rows())
    while too_many - fits > max(fits // 100, 1):
        count = (fits + too_many) // 2
        trial = replace(request, chosen=Weights(np.arange(length) < count))
        fits, too_many = (fits, count) if _refusal(trial) else (count, too_many)
    # Bags vary in size, and the largest must fit too.
    if (expected := fits - 4 * math.sqrt(fits)) < 1:
        return ", since no max_samples would fit"
    share = expected / len(rows_of(sample, length))
    rate = -math.log1p(-share) if repeats else share
    digits = 1 - math.floor(math.log10(rate))
    return f", or set max_samples={math.floor(rate * 10**digits) / 10**digits}"
