"""The names behind dml's results, which are plain Dask or NumPy arrays and cannot hold any.

They are noted under the array's Dask name, or a NumPy array's identity. An operation gives an array with
another, so a note never describes other rows.
"""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from dml.engine.view import View
from dml.storage.naming.names import LazyNames

# Starts the Dask name of a result with row names. It stays in the graph of whatever is made from it.
NAMED = "dml-named-"
# `persist` gives another array of the same name and may drop the first, so so many notes outlive theirs.
_MOST_OUTLIVING = 64


class Origin(NamedTuple):
    """What decides the values of an array: it is `then(to_dask(view))`, or without `then` the view itself."""

    view: View
    then: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class Note:
    row_names: LazyNames
    # These may hold a model or a source, so they go when the array does.
    array: "weakref.ref[Any] | None" = None
    feature_names: LazyNames | None = None
    # The Matrix that the array computes, if a pass can read that in its place.
    matrix: Any = None
    origin: Origin | None = None


_notes: dict[str, Note] = {}
_outliving: deque[str] = deque()
_rows_in_memory: dict[int, LazyNames] = {}


def note_names(
    array: Any,
    row_names: LazyNames,
    feature_names: LazyNames | None,
    matrix: Any = None,
    origin: Origin | None = None,
) -> None:
    _notes[array.name] = Note(row_names, weakref.ref(array), feature_names, matrix, origin)
    weakref.finalize(array, _outlive, array.name).atexit = False


def note_rows(array: Any, row_names: LazyNames) -> Any:
    """`array`, in memory, whose rows stand for those of these names."""
    if (names := row_names.implied or row_names).exist:
        _rows_in_memory[id(array)] = names
        weakref.finalize(array, _rows_in_memory.pop, id(array), None).atexit = False
    return array


def implied_rows(array: Any) -> LazyNames:
    return LazyNames(implied=_rows_in_memory.get(id(array)))


def note_of(array: Any) -> Note | None:
    """For a copy of a result, such as a persisted one, it has only the row names."""
    note = _notes.get(array.name)
    is_copy = note is not None and (note.array is None or note.array() is not array)
    return Note(note.row_names) if note is not None and is_copy else note


def row_names_upstream(collection: Any) -> list[LazyNames]:
    """Those of the results that a Dask collection was computed from; empty ones where they are forgotten."""
    graph = collection.__dask_graph__()
    names = getattr(graph, "layers", None) or {key[0] if isinstance(key, tuple) else key for key in graph}
    notes = {name: _notes.get(name) for name in names if isinstance(name, str)}
    forgotten = [LazyNames() for name, note in notes.items() if note is None and name.startswith(NAMED)]
    return [note.row_names for note in notes.values() if note and note.row_names.exist] + forgotten


def _outlive(name: str) -> None:
    if (note := _notes.pop(name, None)) is not None and note.row_names.exist:
        _notes[name] = Note(note.row_names)
        _outliving.append(name)
        if len(_outliving) > _MOST_OUTLIVING:
            _notes.pop(_outliving.popleft(), None)
