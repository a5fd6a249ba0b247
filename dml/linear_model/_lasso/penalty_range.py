"""The penalties that a search must cover, when the columns come in very different units.

A grid falls from the penalty at which the first column enters. If that column holds timestamps, the grid
would end long before any other could enter, and the search would never see a good model.
"""

from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import Array

# A column is out of the usual grid's reach if it enters this many times below the first: one that clearly
# bears on the target, or one of median length that is perfectly correlated with it.
_CLEAR_GAP, _MEDIAN_GAP = 100, 1000
_CLEAR_CORRELATION = 0.1


class PenaltyRange(NamedTuple):
    # The least `l1` at which every coefficient is zero.
    largest: float
    # The same for the columns in ordinary units. A search ends at a share of this.
    ordinary: float

    @staticmethod
    def of(largest: float, products: Array, ceilings: Array, shape: tuple[int, int]) -> "PenaltyRange":
        """From the products with the target of all, or the best, columns of a matrix of `shape`.

        `ceilings` are what they would be at a correlation of one. Both are divided by their groups' weights.
        """
        if not largest or not ceilings.any():
            return PenaltyRange(largest, largest)
        by_chance = np.sqrt(4 * np.log(2 * shape[1]) / shape[0])
        bearing = (products > max(_CLEAR_CORRELATION, by_chance) * ceilings) & (ceilings > 0)
        clear = products[bearing].min(initial=largest)
        gaps = (clear, _CLEAR_GAP), (np.median(ceilings[ceilings > 0]), _MEDIAN_GAP)
        ordinary = min((level for level, gap in gaps if gap * level < largest), default=largest)
        return PenaltyRange(largest, float(ordinary))
