"""The lazy matrix that users and estimators handle."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import dask.array as da
import numpy as np

from dml.engine.display import facts_html
from dml.engine.passes.to_dask import to_dask
from dml.engine.view import Form, Transform, View
from dml.numerics.arrays import Array
from dml.storage.source import Source

# Millions of stored names are read only if someone asks for them.
Names: TypeAlias = Sequence[str] | Array | Callable[[], Sequence[str] | Array | None] | None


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
        view_of: "Matrix | None" = None,
    ) -> None:
        self.source, self.transforms, self.view = source, transforms, View(source, transforms)
        self._feature_names, self._row_names = feature_names, row_names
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

    @cached_property
    def feature_names(self) -> Array | None:
        return _resolve(self._feature_names)

    @cached_property
    def row_names(self) -> Array | None:
        return _resolve(self._row_names)

    def then(self, transform: Transform, feature_names: Names = None) -> "Matrix":
        """A lazy view through `transform`, which also maps the column names unless they are given."""
        return Matrix(
            self.source,
            (*self.transforms, transform),
            feature_names=(lambda: transform.names(self.feature_names))
            if feature_names is None
            else feature_names,
            row_names=lambda: self.row_names,
            view_of=self,
        )

    def source_names(self, read: bool = True) -> Array | None:
        """The names of the source's columns, for errors. Without `read`, only if they are at hand."""
        if self._view_of is not None:
            return self._view_of.source_names(read)
        return self.feature_names if not self.transforms and (read or "feature_names" in vars(self)) else None

    def to_dask(self) -> da.Array:
        """A lazy Dask array of the same shape. Computing it reads each stored chunk once."""
        return to_dask(self.view, self.source_names(read=False) if self.transforms else None)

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


def _resolve(names: Names) -> Array | None:
    found = names() if callable(names) else names
    return None if found is None else np.asarray(found, dtype=object)
