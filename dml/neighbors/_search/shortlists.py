"""For each query, the nearest rows seen so far, ranked by (distance, row number)."""

from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

# The number in a place that no row has taken. It loses every tie.
VACANT = np.iinfo(np.int64).max


class Shortlists(NamedTuple):
    """Squared distances and row numbers, both (n_queries, k), the nearest first."""

    squares: Array
    numbers: Array

    @staticmethod
    def empty(queries: int, k: int) -> "Shortlists":
        return Shortlists(np.full((queries, k), np.inf), np.full((queries, k), VACANT))

    def batch(self) -> "Shortlists":
        """A buffer for rows that enter one list together, so that a long list is not shifted for each."""
        size = min(self.squares.shape[1] // 8 + 1, 64)
        return Shortlists(np.empty(size), np.empty(size, np.int64))

    def part(self, rows: slice) -> "Shortlists":
        return Shortlists(self.squares[rows], self.numbers[rows])

    def cap(self, rank: int) -> None:
        """From now on, take no row that is further away than the one now at `rank`."""
        if rank < self.squares.shape[1]:
            _cap(*self, rank)


@kernel
def _cap(squares: Array, numbers: Array, rank: int) -> None:
    for i in range(len(squares)):
        for place in range(rank + 1, squares.shape[1]):
            if squares[i, place] > squares[i, rank]:
                squares[i, place], numbers[i, place] = squares[i, rank], VACANT


@kernel
def enqueue(batch: Shortlists, count: int, square: float, number: int) -> None:
    """Put a row in its place among the `count` that wait in a `Shortlists.batch`."""
    squares, numbers, one, place = batch.squares, batch.numbers, np.uint64(1), np.uint64(count)
    while place and _beats(square, number, squares[place - one], numbers[place - one]):
        squares[place], numbers[place] = squares[place - one], numbers[place - one]
        place -= one
    squares[place], numbers[place] = square, number


@kernel
def admit(best: Shortlists, query: int, batch: Shortlists, count: int) -> None:
    """Merge the waiting rows into one query's list, from its far end."""
    squares, numbers, one = best.squares, best.numbers, np.uint64(1)
    row, old, new = np.uint64(query), np.uint64(squares.shape[1]), np.uint64(count)
    for _ in range(count):
        if _beats(
            batch.squares[new - one],
            batch.numbers[new - one],
            squares[row, old - one],
            numbers[row, old - one],
        ):
            old -= one
        else:
            new -= one
    while new:
        square, number = batch.squares[new - one], batch.numbers[new - one]
        while old and _beats(square, number, squares[row, old - one], numbers[row, old - one]):
            old -= one
            squares[row, old + new], numbers[row, old + new] = squares[row, old], numbers[row, old]
        new -= one
        squares[row, old + new], numbers[row, old + new] = square, number


@kernel
def _beats(square: float, number: int, other_square: float, other_number: int) -> bool:
    return square < other_square or (square == other_square and number < other_number)
