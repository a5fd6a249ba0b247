"""The error that says where a matrix holds NaN or infinity."""

import numpy as np

from dml.numerics.arrays import Array


class NonFiniteError(ValueError):
    """A NaN or an infinity, with its place in the whole matrix."""

    # A transform counts the columns of its own input. Once the value is traced to the source, `column` and
    # `source_width` are the source's.
    in_transform = False
    source_width: int | None = None

    def __init__(self, value: float, row: int, column: int, name: str | None = None) -> None:
        super().__init__(value, row, column, name)
        self.value, self.row, self.column, self.name = value, row, column, name

    def name_from_source(self, names: Array | None) -> "NonFiniteError":
        """The same error, with the column's name if it is one of these, the source's."""
        if names is None or self.source_width != len(names):
            return self
        return NonFiniteError(self.value, self.row, self.column, names[self.column])

    def __str__(self) -> str:
        place = f"row {self.row:,}, column {self.column:,}" + (f" ({self.name})" if self.name else "")
        if np.isnan(self.value):
            return f"NaN at {place}; impute the missing values or leave out their rows"
        return f"Infinite value ({self.value}) at {place}; replace it or leave out its row"
