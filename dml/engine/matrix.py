"""The lazy matrix that users and estimators handle."""

from copy import copy
from typing import Any

import dask.array as da
import numpy as np

from dml.engine.display import facts_html
from dml.engine.naming.indexing import chosen
from dml.engine.passes.computed import as_source
from dml.engine.passes.results import NAMED, note_names
from dml.engine.passes.to_dask import to_dask
from dml.engine.view import Form, Transform, View
from dml.numerics.arrays import Array
from dml.storage.derived.selecting import take
from dml.storage.naming.facts import NO_FACTS, Facts
from dml.storage.naming.names import LazyNames, Names
from dml.storage.row_vectors import RowValues
from dml.storage.source import Source


class Matrix:
    """A 2-D matrix that is read tile by tile, never whole. `dml.open` makes one.

    Attributes
    ----------
    shape : (n_rows, n_columns)
    dtype : numpy.dtype
    feature_names, row_names : ndarray of str, or None
    """

    def __init__(
        self,
        source: Source,
        transforms: tuple[Transform, ...] = (),
        *,
        feature_names: Names = None,
        row_names: Names = None,
        facts: Facts = NO_FACTS,
        view_of: "Matrix | None" = None,
    ) -> None:
        self.source, self.transforms, self.view = source, transforms, View(source, transforms)
        self.lazy_feature_names, self.lazy_row_names = LazyNames.of(feature_names), LazyNames.of(row_names)
        self.facts = facts
        # The matrix that this is a view of, which may know the source's names.
        self._view_of = view_of

    @property
    def form(self) -> Form:
        return self.view.form

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    @property
    def dtype(self) -> np.dtype:
        return self.form.dtype

    @property
    def feature_names(self) -> Array | None:
        return self.lazy_feature_names()

    @property
    def row_names(self) -> Array | None:
        return self.lazy_row_names()

    def then(self, transform: Transform, feature_names: Names = None) -> "Matrix":
        """A lazy view through `transform`, which also maps the column names unless they are given."""
        return Matrix(
            self.source,
            (*self.transforms, transform),
            feature_names=(lambda: transform.names(self.feature_names))
            if feature_names is None
            else feature_names,
            row_names=self.lazy_row_names,
            facts=transform.facts(self.facts),
            view_of=self,
        )

    def __getitem__(self, key: Any) -> "Matrix":
        """`X[rows]` or `X[rows, columns]`: a lazy 2-D view with its names. No values of `X` are read.

        Each is a slice, a mask, or one or more positions or names, in any order and with repeats. The two
        are chosen independently, as by `numpy.ix_`. A mask with names, such as a pandas Series, is matched
        by them. A pass reads only the chunks that hold some of the selection. Lines in another order than
        stored may cost each fit one more pass, which copies them to scratch space.
        """
        if isinstance(key, tuple) and len(key) not in (1, 2):
            raise IndexError(f"A matrix takes X[rows] or X[rows, columns], not {len(key)} indices.")
        rows, columns = (*key, ...)[:2] if isinstance(key, tuple) else (key, ...)
        return self._taken(
            chosen(rows, self.lazy_row_names, self.shape[0], "row"),
            chosen(columns, self.lazy_feature_names, self.shape[1], "column"),
        )

    def with_rows(self, rows: RowValues) -> "Matrix":
        """`X[rows]` for valid row numbers, which ascend if they are lazy."""
        return self._taken(rows, None)

    def _taken(self, rows: RowValues | None, columns: Array | None) -> "Matrix":
        if rows is None and columns is None:
            return self
        source, names = as_source(self.view), [self.lazy_row_names, self.lazy_feature_names]
        for axis, positions in enumerate((rows, columns)):
            if positions is not None:
                source, names[axis] = take(source, positions, axis), names[axis].taken(positions)
        facts = self.facts if columns is None else self.facts.of_columns(columns)
        return Matrix(source, row_names=names[0], feature_names=names[1], facts=facts)

    # Python would otherwise iterate through `__getitem__`, and each row would cost a chunk.
    __iter__ = None

    @property
    def origin(self) -> "Matrix":
        """The matrix before all transforms."""
        return self if self._view_of is None else self._view_of.origin

    def source_names(self, read: bool = True) -> Array | None:
        """The names of the source's columns, for errors. Without `read`, only if they are at hand."""
        if self._view_of is not None:
            return self._view_of.source_names(read)
        return (
            self.feature_names
            if not self.transforms and (read or self.lazy_feature_names.are_loaded)
            else None
        )

    def to_dask(self) -> da.Array:
        """A lazy Dask array of the same shape. Computing it reads each stored chunk once.

        `dml.open` gets the names back from it.
        """
        prefix = NAMED if self.lazy_row_names.exist else "dml-view-"
        array = to_dask(self.view, self.source_names(read=False) if self.transforms else None, prefix)
        # The array is lazy and 2-D, so a matrix that is not both cannot stand in for it.
        can_stand_in = not self.source.in_memory and self.source.stored_ndim > 1
        note_names(array, self.lazy_row_names, self.lazy_feature_names, self if can_stand_in else None)
        return array

    def with_names(self, row_names: Names = None, feature_names: Names = None) -> "Matrix":
        """The same matrix, with those names that are given in place of its own."""
        named = copy(self)
        if row_names is not None:
            named.lazy_row_names = LazyNames.of(row_names)
        if feature_names is not None:
            named.lazy_feature_names = LazyNames.of(feature_names)
        return named

    def with_facts(self, facts: Facts) -> "Matrix":
        known = copy(self)
        known.facts = facts
        return known

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("A dml.Matrix is not loaded whole by accident; call .to_dask().compute() to load it")

    def _repr_html_(self) -> str:
        density = self.form.density
        facts = {
            "shape": self.shape,
            "dtype": self.dtype,
            "filled": None if density is None else f"{density:.2%}",
            "bytes": int(self.form.nbytes),
            "chunks": [int(np.diff(edges).max(initial=0)) for edges in self.source.edges],
            "steps": [type(transform).__name__ for transform in self.transforms] or None,
            "rows": _first(self.row_names),
            "features": _first(self.feature_names),
        }
        return facts_html("dml.Matrix", facts)

    def __repr__(self) -> str:
        kind = "" if self.form.density is None else " sparse"
        return f"<dml.Matrix {self.shape[0]:,} x {self.shape[1]:,}{kind} {self.dtype}>"


def _first(names: Array | None) -> list[str] | None:
    return None if names is None else [*names[:5], *["…"][: len(names) > 5]]
