"""A model's own copy of the rows that it was fitted to."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from dml.engine.budget import Budget
from dml.engine.log import log_taken
from dml.engine.sample import are_counts
from dml.neighbors._search.nearest import TREE_COLUMNS, RowSearch, on_sphere
from dml.numerics.arrays import Array, Values
from dml.storage.scratch.kept_array import KeptArray, pickles_need_values
from dml.storage.source import Reading, Source, Tile

_building = threading.Lock()


@dataclass(frozen=True, eq=False)
class StoredRows:
    """All rows, under their own numbers, so that folds share one copy. Rows of weight zero are skipped."""

    shape: tuple[int, int]
    # By first row, in order: the values of a dense panel, or the data, indices and indptr of a CSR panel.
    panels: dict[int, tuple[KeptArray, ...]]
    # Whether they came from data in memory.
    in_memory: bool
    weights: Array | None = None
    targets: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __deepcopy__(self, memo: dict[int, Any]) -> "StoredRows":
        return self

    def by_value(self) -> "StoredRows":
        """A copy whose pickle holds the values, and so stays valid after the scratch files are gone."""
        if self.is_resident or not pickles_need_values():
            return self
        Budget.here().require(int(self.sizes.sum()), "Pickling a model's rows, unlike dml.save,")
        panels = {top: tuple(part.by_value for part in panel) for top, panel in self.panels.items()}
        return replace(self, panels=panels)

    @cached_property
    def edges(self) -> Array:
        return np.array([*self.panels, self.shape[0]])

    @cached_property
    def present(self) -> int:
        return self.shape[0] if self.weights is None else int(np.count_nonzero(self.weights))

    @cached_property
    def repeats(self) -> Array | None:
        """The weights, if they stand for repeated rows."""
        return self.weights if self.weights is not None and are_counts(self.weights) else None

    @cached_property
    def sizes(self) -> Array:
        """The bytes of each panel."""
        panels = self.panels.values()
        return np.array([sum(math.prod(a.shape) * a.dtype.itemsize for a in panel) for panel in panels])

    @cached_property
    def resident_bytes(self) -> int:
        return int(self.sizes @ [panel[0].values is not None for panel in self.panels.values()])

    @property
    def is_resident(self) -> bool:
        return bool(self.resident_bytes == self.sizes.sum())

    @property
    def sparse(self) -> bool:
        return len(self.panels[0]) > 1

    def panel(self, index: int) -> Values:
        top, bottom = self.edges[index : index + 2].tolist()
        parts = tuple(part.load() for part in self.panels[top])
        return scipy.sparse.csr_array(parts, shape=(bottom - top, self.shape[1])) if self.sparse else parts[0]

    def search_bytes(self, cosine: bool) -> Array:
        """For each panel, the memory that a search of it holds, beyond the panel."""
        heights = np.diff(self.edges)
        tree = 24 * (self.shape[1] + 2) * heights if self._may_have_tree else 0
        return 24 * heights + tree + (4 * self.sizes + 16 * heights) * cosine

    def searches(self, cosine: bool, most_bytes: int) -> Iterator[RowSearch]:
        """All the rows, part by part. A tree takes as many panels as fit in `most_bytes` bytes."""
        parts = np.arange(len(self.panels))
        if self._may_have_tree:
            parts = (np.cumsum(self.search_bytes(cosine) + self.sizes) - 1) // most_bytes
        for group in np.split(np.arange(len(parts)), np.flatnonzero(np.diff(parts)) + 1):
            top, bottom = self.edges[[group[0], group[-1] + 1]].tolist()
            present = None if self.weights is None else self.weights[top:bottom] > 0
            if present is None or present.any():
                rows = (
                    self.panel(group[0])
                    if len(group) == 1
                    else np.vstack([self.panel(i) for i in group.tolist()])
                )
                rows = on_sphere(rows, present) if cosine else rows
                yield RowSearch(rows, None if present is None else np.flatnonzero(present), top)

    def cached_searches(self, cosine: bool) -> list[RowSearch]:
        """`searches`, made once in each process."""
        with _building:
            if cosine not in self._cached:
                self._cached[cosine] = searches = list(self.searches(cosine, 2**62))
                route = "a k-d tree" if any(search.tree for search in searches) else "screening by products"
                kind, width = "sparse" if self.sparse else "dense", self.shape[1]
                log_taken("Neighbour search", route, f"{self.present:,} {kind} rows of {width:,} columns")
            return self._cached[cosine]

    @cached_property
    def _cached(self) -> dict[bool, list[RowSearch]]:
        return {}

    @property
    def _may_have_tree(self) -> bool:
        return not self.sparse and self.shape[1] <= TREE_COLUMNS


class StoredRowsSource(Source):
    """The stored rows as queries."""

    def __init__(self, stored: StoredRows) -> None:
        self._stored, self.edges = stored, (stored.edges, np.array([0, stored.shape[1]]))
        self.dtype, self.in_memory = stored.panels[0][0].dtype, stored.in_memory
        if stored.sparse:
            self.density = sum(panel[0].shape[0] for panel in stored.panels.values()) / math.prod(self.shape)

    def identity(self) -> Any:
        return self._stored.panels

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        return [self._stored.panel(index) for index, _ in tiles]
