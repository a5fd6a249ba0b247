"""Draw each member's rows and columns, and say how many rows would fit when a member must hold them."""

import itertools
import math
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from dml.base.parameters import check_number
from dml.base.targets import Labels
from dml.engine.budget import MemoryLimitError
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.requests.gathered import OnGatheredRows
from dml.engine.rows.bootstrap import Bootstrap
from dml.engine.rows.kept_rows import rows_of
from dml.engine.rows.long_vectors import sample_totals
from dml.engine.sample import ALL_ROWS, Sample, Weights
from dml.engine.solver import Solver
from dml.numerics.arrays import Array
from dml.numerics.hashing import random_bits
from dml.numerics.resampling import draw_counts
from dml.storage.row_vectors import RowValues

Result = TypeVar("Result")

# A bag that expects this many rows of a kind is sure to hold one.
_SURE = 50
_REDRAWS = 100
# How much more or less often than the average a class is drawn. A row drawn more often would hardly ever be
# out of bag, and a class drawn less often would lose most of its rows.
_RAREST, _COMMONEST = 2.0**-3, 2.0**1.5


@dataclass(frozen=True)
class ClassBootstrap(Bootstrap):
    """Each row `rate` times the factor of its class, on average."""

    factors: tuple[float, ...] = ()
    codes: RowValues = field(kw_only=True, compare=False)

    def counts(self, start: int, stop: int) -> Array:
        counts, factors = np.empty(stop - start, np.int32), np.take(self.factors, self.codes[start:stop])
        for factor in set(self.factors):
            drawn = draw_counts(self.seed, self.replicate, self.rate * factor, self.replace, start, stop)
            np.copyto(counts, drawn, where=factors == factor)
        return counts


def drawing_factors(class_weights: Array, sizes: Array) -> Array:
    """How often to draw the rows of each class, which has `sizes` rows, relative to the average row.

    Weights alone change little in a tree that is grown until its leaves are pure; more draws do. The factors
    are powers of the root of 2, because each distinct one costs a draw for all the rows.
    """
    relative = np.clip(class_weights / np.average(class_weights, weights=sizes), _RAREST, _COMMONEST)
    return 2 ** (np.rint(2 * np.log2(relative)) / 2)


def share_of(value: Any, name: str, total: int, limited: bool) -> float:
    """A count or a share of `total`, as a share. It comes to at least one."""
    counts = isinstance(value, Integral)
    check_number(value, name, strict=True)
    check_number(value, name, most=(total if counts else 1) if limited else np.inf)
    return max(value / total if counts else float(value), 1 / total)


def draw_bags(
    X: Matrix,
    y: Any,
    sample: Sample,
    seed: int,
    count: int,
    rate: float,
    repeats: bool,
    factors: Array | None = None,
) -> list[Bootstrap]:
    """A bag may hold no row of a very small `sample`, or only one class, and is then drawn again.

    `factors` multiply the `rate` of each class.
    """

    def sizes_in(rows: Sample) -> Array:
        return (y.totals(X, rows) if isinstance(y, Labels) else sample_totals(X, [rows]))[0]

    sizes = sizes_in(sample)
    expected = rate * sizes * (1 if factors is None else factors)
    kinds = min(int(np.count_nonzero(sizes)), 2)
    sure = expected.sum() - (kinds - 1) * expected.max() > _SURE
    kind = (
        Bootstrap
        if factors is None
        else partial(ClassBootstrap, factors=tuple(factors.tolist()), codes=y.codes)
    )

    def serves(bag: Bootstrap, attempt: int) -> bool:
        return bool(sure or np.count_nonzero(sizes_in(sample * bag)) >= (kinds if attempt < _REDRAWS else 1))

    def draw(number: int) -> Bootstrap:
        bags = (kind(seed, number + (attempt << 32), rate, repeats) for attempt in itertools.count())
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
