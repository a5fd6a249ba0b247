"""A stored matrix as a grid of tiles, with a picklable recipe for loading them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from dml.numerics.arrays import Array, Values
from dml.storage.read_ahead import ReadAhead
from dml.storage.versions import Checks, Version
from dml.storage.workspace import Workspace

# A position in the grid: (tile row, tile column).
Tile: TypeAlias = tuple[int, int]


@dataclass
class Reading:
    """One task's buffers and requests, which a source uses, and the counts that it adds to for the report."""

    workspace: Workspace = field(default_factory=Workspace)
    # The results of the tasks that `Source.upstream` names.
    delivered: Mapping[Hashable, Any] = field(default_factory=dict)
    ahead: ReadAhead = field(default_factory=ReadAhead)
    # What a source keeps from one of the task's loads for the next.
    kept: dict[Hashable, Any] = field(default_factory=dict)
    # Without these, each load of remote data waits until it knows that the data has not changed.
    checks: Checks | None = None
    bytes_read: int = 0
    bytes_from_copy: int = 0
    absent_chunks: int = 0


class Source(ABC):
    """A 2-D grid of tiles. It is pickled to workers, so it holds no names and no open files."""

    # Tile (i, j) covers rows edges[0][i]:edges[0][i + 1] and columns edges[1][j]:edges[1][j + 1].
    edges: tuple[Array, Array]
    # In native byte order.
    dtype: np.dtype
    # The expected share of cells that a sparse tile stores; None when tiles are dense.
    density: float | None = None
    # The data is in this process: results are in memory too, and no cluster is used.
    in_memory: bool = False
    # Whether reading it counts in a report. A small result that a fit keeps for itself does not.
    counted: bool = True
    # Tiles are results of other Dask tasks, so a task holds all of its tiles at once.
    streamed: bool = False
    # Reads wait for a network, so a task calls `expect` first, and the plan leaves room for the answers.
    is_remote: bool = False
    # Tiles are stored as they are loaded, so reading a local one again costs no more than a copy.
    is_raw: bool = False
    # Bytes that `load` needs beyond the tiles that it returns.
    load_overhead: int = 0
    # The dimensions of the user's array: 1 for a vector read as a column, 3 or more if flattened.
    stored_ndim: int = 2

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.edges[0][-1]), int(self.edges[1][-1])

    @abstractmethod
    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        """Load tiles, none empty, each as an aligned array of `dtype` or a canonical CSR or CSC array.

        Tiles may live in `reading.workspace`, and then last until the next call. Nobody writes to them.
        """

    def expect(self, tiles: Sequence[Tile], ahead: ReadAhead) -> None:
        """Start fetching tiles that are all going to be loaded, in this order."""
        return

    def graph(self) -> Mapping[Any, Any]:
        """The Dask tasks behind `upstream`."""
        return {}

    def upstream(self, tile: Tile) -> Sequence[Hashable]:
        """The keys of the Dask tasks whose results `load` needs for this tile."""
        return ()

    def inputs(self) -> Sequence["Source"]:
        """The sources that it reads its values from."""
        return ()

    def with_inputs(self, inputs: Sequence["Source"]) -> "Source":
        """The same matrix, from sources that hold the values of its `inputs` on any grid."""
        return self

    def lines_read(self, axis: int) -> Array:
        """The length of each tile along `axis`, scaled up where more is read than is delivered.

        Tiles are grouped by these, so that a thin selection still gives many tasks, each of bounded input.
        """
        return np.diff(self.edges[axis])

    def in_panels(self, axis: int) -> "Source":
        """The same data cut along `axis` only, if that takes no reading; otherwise this source."""
        return self

    def identity(self) -> Any:
        """With the grid and dtype, all that decides the values; a `ZarrPath` stands for what it holds.

        None if that cannot be known.
        """
        return None

    def versions(self) -> list[Version]:
        """Those of the stored data that `load` reads."""
        return [version for source in self.inputs() for version in source.versions()]

    def locations(self) -> set[str]:
        """Absolute paths or URLs of the stores that are read, so that no output replaces them."""
        return set()


def regular_edges(length: int, step: int) -> Array:
    """The edges of tiles `step` long, the last one perhaps shorter."""
    return np.append(np.arange(0, length, max(step, 1), dtype=np.int64), length)
