"""The names by which a vector is keyed, and where each row or column of a matrix stands among them."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dml.engine.passes.results import implied_rows, note_of, row_names_upstream
from dml.numerics.arrays import Array
from dml.storage.checks import is_instance
from dml.storage.conventions.find_matrix import find_matrix, stored_row_names
from dml.storage.dask_array import stores_read_by
from dml.storage.files.tables import listing
from dml.storage.naming.matching import ABSENT, is_numbered, places_of, positions
from dml.storage.naming.names import LazyNames, as_names, index_names
from dml.storage.zarr.location import locate

_FRAME_MODULES = "pandas", "dask.dataframe"
_NO_TITLES = None, "__null_dask_index__"


@dataclass(frozen=True)
class Keys:
    # Where the names are from, for messages.
    place: str
    names: LazyNames = field(default_factory=LazyNames)
    # Whether the names are titled as identifiers, so that even 0, 1, 2, ... are names.
    are_ids: bool = False
    # Whether they are unnamed whole numbers, which a pandas index may merely have left from a selection.
    may_be_leftover: bool = False

    @staticmethod
    def of(values: Any, name: str) -> "Keys":
        """For what the caller holds: an array, a frame or a Matrix."""
        if not any(is_instance(values, module, "Series", "DataFrame") for module in _FRAME_MODULES):
            return Keys(f"the row names of {name}", row_names_of(values))
        titled = values.index.name not in _NO_TITLES
        leftover = not titled and values.index.dtype.kind in "iu"
        return Keys(f"the index of {name}", row_names_of(values), titled, leftover)

    def order_of(
        self, name: str, wanted: LazyNames, count: int, title: str, unit: str = "row"
    ) -> Array | None:
        """Where each of the `count` names `wanted` stands, or `ABSENT`; None if they are to go by position.

        `name` and `title` are what the user calls the vector and the matrix.
        """
        if self.names.exist and self.names.is_surely(wanted):
            return np.arange(count)
        if unit == "row" and (self.names.implied or wanted.implied):
            return _implied_order(wanted.implied or wanted, self.names.implied or self.names)
        if not self.names.exist:
            # Position is right if the vector was computed from these very rows.
            if unit == "row" and wanted.exist and any(not lost.equals(wanted) for lost in self.names.lost()):
                raise _names_lost(name, title)
            return None
        if not wanted.exist and not wanted.lost():
            return None
        known, names = self.names(), wanted()
        if known is None:
            return None
        if names is None:
            if wanted.lost() and not self.may_be_leftover and (self.are_ids or not is_numbered(known)):
                raise _names_lost(title, name)
            return None
        order = positions(names, known, self.place, are_ids=self.are_ids, unit=unit)
        return None if order is None or (self.may_be_leftover and (order == ABSENT).all()) else order


def _implied_order(wanted: LazyNames, known: LazyNames) -> Array | None:
    """Scripts pair NumPy results with anything by position, so names count only if they match plainly."""
    if not (wanted.exist and known.exist) or wanted.is_surely(known):
        return None
    names, others = wanted(), known()
    if names is None or others is None or is_numbered(names) or is_numbered(others):
        return None
    order, repeated = places_of(names, others)
    return None if repeated or (order == ABSENT).any() else order


def places_in(values: Any, name: str, wanted: LazyNames, count: int, unit: str) -> Array | None:
    """Where each row or column of X stands in a vector, which must have them all. None means by position."""
    keys = Keys.of(values, name)
    if (order := keys.order_of(name, wanted, count, "X", unit)) is None:
        return None
    if (absent := order == ABSENT).any():
        raise ValueError(
            f"{unit.title()}s are matched by name, and {absent.sum():,} of the {count:,} {unit}s of X are "
            f"not in {keys.place}: {listing(np.asarray(wanted())[absent])}. To go by position, pass a "
            "NumPy array."
        )
    return order


def row_names_of(data: Any) -> LazyNames:
    """Those of an array, a frame or a Matrix, whether it holds numbers or text."""
    if hasattr(data, "lazy_row_names"):
        return data.lazy_row_names
    if is_instance(data, "pandas", "DataFrame", "Series"):
        return LazyNames.of(index_names(data.index))
    if is_instance(data, "xarray", "DataArray"):
        if data.ndim and data.dims[0] in data.coords:
            return LazyNames(partial(as_names, data[data.dims[0]].values))
    elif is_instance(data, "dask.dataframe", "DataFrame", "Series"):
        index = data.index
        if index.name not in _NO_TITLES or index.dtype.kind not in "iu":
            return LazyNames(lambda: as_names(index.compute()))
        # Dask's readers number the rows of each part from 0. Known divisions show the user's own.
        if data.known_divisions:
            return LazyNames(lambda: None if is_numbered(names := as_names(index.compute())) else names)
    elif isinstance(data, da.Array):
        note = note_of(data)
        return note.row_names if note else LazyNames(lost=partial(_row_names_upstream, data))
    return implied_rows(data)


def _row_names_upstream(array: da.Array) -> list[LazyNames]:
    """Those of the lazy results and the stores on this machine's disks that `array` was computed from."""
    if found := row_names_upstream(array):
        return found
    for location in filter(os.path.isabs, stores_read_by(array.__dask_graph__())):
        with suppress(OSError, ValueError):
            found.append(stored_row_names(*find_matrix(locate(location), None)))
    return [names for names in found if names.exist]


def _names_lost(nameless: str, named: str) -> ValueError:
    return ValueError(
        f"{nameless} was made by Dask operations from data with row names, and has lost them, so it cannot "
        f"be matched to the row names of {named}. Pass the path, or select with dml.open(result)[rows, "
        "columns], which keeps them. If the rows are unchanged, name them again: dml.open(array, "
        f"row_names=dml.open(original).row_names). To go by position, pass {named} without names."
    )
