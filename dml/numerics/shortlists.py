"""For each query, the nearest rows seen so far, ranked by (distance, row number)."""

from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

# Long lists are walked this many places at a time.
_STRIDE = np.uint64(16)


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
    one, last = np.uint64(1), np.uint64(len(squares) - 1)
    if squares[last] < square or (squares[last] == square and numbers[last] < number):
        return
    place = last
    while place >= _STRIDE and squares[place - _STRIDE] > square:
        place -= _STRIDE
    # Apart, each of these loops becomes one block move.
    for step in range(last - place):
        squares[last - step] = squares[last - step - one]
    for step in range(last - place):
        numbers[last - step] = numbers[last - step - one]
    while place:
        before = place - one
        if squares[before] < square or (squares[before] == square and numbers[before] < number):
            break
        squares[place], numbers[place], place = squares[before], numbers[before], before
    squares[place], numbers[place] = square, number
