"""How badly coordinates fit a table of distances, row by row, and what one embedding gains on another.

A misfit is a weighted sum of squared differences at the coordinates' best scale, as a share of the sum of
squares that was aimed at. Unlike the coordinates, it does not depend on which of two equal axes a fit chose.
"""

import numpy as np

from dml.numerics.arrays import Array


def misfit(wanted: Array, found: Array, down: Array, across: Array) -> Array:
    """Each row's part, under the weights of the rows and of the columns. Overwrites both tables."""

    def products(first: Array, second: Array) -> Array:
        return down * np.einsum("ij,ij,j->i", first, second, across)

    for table in (wanted, found):
        table /= max(table.max(), -table.min()) or 1.0
    found *= products(wanted, found).sum() / (products(found, found).sum() or 1.0)
    found -= wanted
    return products(found, found) / (products(wanted, wanted).sum() or 1.0)


def strain(distances: Array, points: Array, others: Array, down: Array, across: Array) -> Array:
    """The misfit of classical scaling, for `distances` from the rows at `points` to those at `others`."""
    down, across, wanted = down / down.sum(), across / across.sum(), -np.square(distances)
    wanted -= down @ wanted
    wanted -= (wanted @ across)[:, None]
    return misfit(wanted, (points - down @ points) @ (others - across @ others).T, down, across)


def measured_gain(before: Array, after: Array, chances: Array) -> tuple[float, float]:
    """The fall in misfit, and two standard errors of it, on rows that were drawn with those chances."""
    gains = before - after
    # A row counts twice, as a row and as a column.
    return float(gains.sum()), float(4 * np.sqrt((1 - chances) @ np.square(gains - gains.mean())))
