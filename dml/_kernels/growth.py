"""How a fit with no given number of landmarks goes: exact, or on more and more landmarks.

It is exact if that fits the memory limit and takes a reasonable time. Otherwise the landmarks double, and
the estimator measures what each doubling gained, until the error that is left stops mattering. The last step
is an exact fit wherever that fits in memory, since it soon costs less than more landmarks.

The error is a cautious bound, and noise can keep it high. So a step far past a reasonable time is taken only
if the last one surely gained.

The steps follow from the matrix's shape and not from the sample, so folds take those of the refit.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from dml.engine import settings
from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.log import log_rejected, log_taken
from dml.numerics.costs import REASONABLE_SECONDS

# Growth stops at this error, and a model that can grow no further is refused if its last step gained more.
TOLERANCE = 0.01
_FIRST_COUNT = 500
# On a doubt alone, a count may grow to this many times what takes a reasonable time.
MOST_GROWTH = 2
# However costly a pair of rows is, it is worth the time to compare this many.
_ALWAYS_IN_TIME = 2000


class Cost(NamedTuple):
    """Of a fit on that many rows or landmarks. `memory` raises `MemoryLimitError` if they do not fit."""

    memory: Callable[[int], int]
    seconds: Callable[[int], float]

    def shortage(self, count: int) -> MemoryLimitError | None:
        try:
            self.memory(count)
        except MemoryLimitError as error:
            return error.with_traceback(None)
        return None

    def most_in_memory(self, count: int) -> int:
        return _most(count, lambda each: self.shortage(each) is None)

    def most_in_time(self, count: int) -> int:
        return _most(count, lambda each: each <= _ALWAYS_IN_TIME or self.seconds(each) <= REASONABLE_SECONDS)


@dataclass(frozen=True)
class Growth:
    name: str
    # The numbers of landmarks to try in turn. With none, the fit is exact at once.
    counts: tuple[int, ...] = ()
    ends_exact: bool = True
    # The rows of the largest problem that is exact at once, which no larger one may fall behind.
    largest_exact: int = 0
    # What one more doubling would need, if it is memory that ends `counts`.
    shortage: MemoryLimitError | None = None
    # From this count on, only a sure gain is a reason to go on.
    patience: float = math.inf
    unit: str = "landmarks"

    @staticmethod
    def of(model: object, rows: int, exact: Cost, landmarks: Cost, least: int = 0) -> "Growth":
        """For a matrix of that many rows. The method needs `least` landmarks."""
        name, forced, least = type(model).__name__, forced_route(), max(least, 8)
        if is_exact(rows, exact) or rows <= 2 * least:
            return Growth(name)
        in_time = max(exact.most_in_time(rows - 1), 2 * least)
        most = landmarks.most_in_memory(rows - 1)
        # With the very most that fit, a pass would have room for only a few rows at a time.
        most = max(most if most == rows - 1 else most * 9 // 10, 2 * least)
        counts = doublings(max(min(_FIRST_COUNT, most // 8), least), most)
        ends_exact = forced is None and exact.shortage(rows) is None
        if ends_exact:
            cheaper = (count for count in counts if 2 * landmarks.seconds(count) < exact.seconds(rows))
            counts = tuple(count for count in cheaper if landmarks.shortage(count) is None)
            if len(counts) < 2:
                return Growth(name)
        landmarks.memory(counts[-1])
        shortage = landmarks.shortage(min(2 * most, rows - 1))
        steps = pairwise([*counts, rows] if ends_exact else counts)
        patience = next((count for count, after in steps if after > MOST_GROWTH * in_time), math.inf)
        return Growth(name, counts, ends_exact, exact.most_in_memory(in_time), shortage, patience)

    def below(self, present: int) -> list[int]:
        """The steps for a sample of that many rows. If none of them `suffices`, fit exactly."""
        counts = [count for count in self.counts if count < present]
        if len(counts) < 2:
            return []
        log_rejected(self.name, "an exact fit at once", f"it suits at most {self.largest_exact:,} rows")
        return counts

    def suffices(self, count: int, error: float, gained: float, settled: bool = True) -> bool:
        """Whether to stop at `count`, where the last step surely `gained` that much.

        A model that is not `settled` is in doubt however small its error. Raises if the steps end too soon.
        """
        reason, sure = f"the error is up to {error:.2g}", min(error, gained)
        doubt = (error > TOLERANCE or not settled) and count < self.patience
        if (doubt or sure > TOLERANCE) and (count < self.counts[-1] or self.ends_exact):
            log_rejected(self.name, f"{count:,} {self.unit}", reason)
            return False
        if sure > TOLERANCE:
            found = f"{self.name} has not settled on {count:,} {self.unit}: {reason}"
            found += " (set n_landmarks to accept a coarse model)"
            if self.shortage is None:
                raise ValueError(found)
            raise MemoryLimitError(f"{found}. Taking more", self.shortage.needed, self.shortage.limit)
        log_taken(self.name, f"{count:,} {self.unit}", reason)
        return True


def forced_route() -> str | None:
    return settings.forced_route("landmarks", ("exact", "landmarks"))


def is_exact(rows: int, exact: Cost) -> bool:
    """Whether a matrix of that many rows is fitted exactly at once."""
    if route := forced_route():
        return route == "exact"
    return exact.most_in_time(rows) == rows and exact.shortage(rows) is None


def doublings(first: int, last: int) -> tuple[int, ...]:
    """From `first` to `last`, with no step so short that its gain would be lost in chance."""
    counts = [first]
    while 2.8 * counts[-1] <= last:
        counts.append(2 * counts[-1])
    return *counts, last


def error_left(gain: float, before: int, count: int, rows: int) -> float:
    """From what `count` landmarks gained on `before`: thrice what is left if errors fall as `1 / count`.

    A gain can be small by chance, so half of one landmark's share is added. It vanishes as the landmarks
    come to be all the `rows`.
    """
    return float(3 * gain * before / (count - before) + 0.5 / count) * min(1, 2 * (1 - count / rows))


def require(needed: int, what: str) -> int:
    """`needed`, if this process may use that many bytes."""
    Budget.here().require(needed, what)
    return needed


def _most(count: int, allowed: Callable[[int], bool]) -> int:
    return count if allowed(count) else bisect_left(range(1, count), True, key=lambda each: not allowed(each))
