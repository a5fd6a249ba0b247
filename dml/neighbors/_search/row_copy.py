"""Copy a view's rows, into memory or into scratch space."""

from dataclasses import InitVar, dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from dml.engine.reduction import Panels, Reduction
from dml.engine.tasks.planner import even_parts
from dml.engine.view import Form
from dml.numerics.arrays import Array, Values, exact_dtype
from dml.storage.block import Block
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.region import stored_bytes
from dml.storage.scratch.folder import ScratchFolder, create_file
from dml.storage.scratch.kept_array import KeptArray, name_by_content

# By first row: the arrays of a panel, or the shape, type and name of their files.
_State: TypeAlias = dict[int, list[Any]]


@dataclass(eq=False)
class RowCopy:
    """`StoredRows.panels`, and a place for what the solvers that share them derive."""

    panels: dict[int, tuple[KeptArray, ...]]
    derived: dict[Any, Any] = field(default_factory=dict)


@dataclass(eq=False)
class CopyRows(Reduction[RowCopy]):
    """What does not stay in memory goes to `folder`, which lasts for as long as the result's arrays do.

    Requests that differ only in their folder are answered once. A checkpoint, which removes the folders
    that it knows when the fit ends, sees only a new address, and so makes the copy again.
    """

    panel_bytes: int
    # A panel stays in memory if it takes no more than this for each row.
    row_bytes: float
    folder: InitVar[ScratchFolder | None]
    shared: SharedFolder | None = field(init=False, compare=False)

    panels = Panels.ROWS

    def __post_init__(self, folder: ScratchFolder | None) -> None:
        self._folder, self.shared = folder, None if folder is None else folder.shared

    def fold(self, state: _State | None, block: Block) -> _State:
        state, count = {} if state is None else state, block.shape[0]
        values = block.by_rows()
        size = stored_bytes(values) * exact_dtype(values.dtype).itemsize / values.dtype.itemsize
        shared = self.shared if size > self.row_bytes * count else None
        for span in even_parts(range(count), max(int(count * self.panel_bytes / size), 1)):
            parts = _arrays_of(values[span.start : span.stop])
            state[block.row_start + span.start] = [
                part.copy() if shared is None else _put(part, shared) for part in parts
            ]
        return state

    def merge(self, first: _State, second: _State) -> _State:
        return first | second

    def finish(self, state: _State) -> RowCopy:
        return RowCopy({top: tuple(map(self._kept, state[top])) for top in sorted(state)})

    def _kept(self, part: Any) -> KeptArray:
        if isinstance(part, np.ndarray):
            return KeptArray.of(part)
        shape, dtype, name = part
        return KeptArray(shape, dtype, None, name, partial(_read, self._folder, name))

    def gathered_bytes(self, form: Form) -> int:
        return copy_bytes(form) if self.shared is None else int(self.row_bytes * form.shape[0])


def copy_bytes(form: Form) -> int:
    return form._replace(dtype=exact_dtype(form.dtype)).nbytes + 8 * form.shape[0] * (
        form.density is not None
    )


def _arrays_of(rows: Values) -> list[Array]:
    rows = rows.astype(exact_dtype(rows.dtype), copy=False)
    return [rows.data, rows.indices, rows.indptr] if scipy.sparse.issparse(rows) else [rows]


def _put(part: Array, shared: SharedFolder) -> tuple[Any, ...]:
    name = name_by_content(part)
    with create_file(shared, name) as file:
        np.save(file, np.ascontiguousarray(part))
    return part.shape, part.dtype, name


def _read(folder: Any, name: str) -> Array:
    with folder.open(name) as file:
        return np.load(file)
