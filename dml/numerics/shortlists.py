"""For each query, the nearest rows seen so far, ranked by (distance, row number)."""

from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel


class Shortlists(NamedTuple):
    """Squared distances and row numbers, both (n_queries, k), the nearest first."""

    squares: Array
    numbers: Array

    @staticmethod
    def empty(queries: int, k: int) -> "Shortlists":
        return Shortlists(np.full((queries, k), np.inf), np.full((queries, k), -1, np.int64))

    def part(self, rows: slice) -> "Shortlists":
        return Shortlists(self.squares[rows], self.numbers[rows])


@kernel
def offer(squares: Array, numbers: Array, square: float, number: int) -> None:
    """Put a row into one query's list, if it beats the last."""
    last = place = len(squares) - 1
    while place >= 0:
        at = np.uint64(place)
        if squares[at] < square or (squares[at] == square and numbers[at] < number):
            break
        if place < last:
            squares[at + np.uint64(1)], numbers[at + np.uint64(1)] = squares[at], numbers[at]
        place -= 1
    if place < last:
        squares[place + 1], numbers[place + 1] = square, number
