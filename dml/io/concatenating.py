"""`dml.concat`: several matrices as one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dml.engine.matrix import Matrix
from dml.io.opening import open as open_matrix
from dml.io.parts import opened_parts
from dml.io.stacking import stack
from dml.storage.checks import is_instance
from dml.storage.fs.paths import path_text
from dml.storage.fs.redaction import without_secrets
from dml.storage.naming.names import as_names


def concat(parts: Iterable[Any], axis: int = 0, *, keys: Sequence[Any] | None = None) -> Matrix:
    """Stack matrices lazily: their rows (`axis=0`) or their columns (`axis=1`).

    The other axis is matched by name and takes the first part's order; if no part has names there, it goes
    by position. Genotypes get the first part's alleles.

    Only names are read. A pass reads each part in place, unless its chunks or its order run across
    those of the others: then each fit first copies that part to scratch space.

    Parameters
    ----------
    parts : list or dict of anything that `dml.open` takes
        They may differ in chunks and type. A mix of dense and sparse parts is sparse if under 30% of all
        cells are stored. A dict gives the `keys`.
    axis : {0, 1}
    keys : sequence of str, optional
        One for each part. The stacked names become "key:name". Without keys, names stay as they are unless
        two parts share one; then the parts' numbers serve, or the names of DataArrays put side by side.
    """
    if isinstance(axis, bool) or axis not in (0, 1):
        raise ValueError(f"axis must be 0 (rows) or 1 (columns), not {axis!r}.")
    if isinstance(parts, str | os.PathLike) or hasattr(parts, "shape") or not isinstance(parts, Iterable):
        raise TypeError(f"dml.concat takes a list of matrices, not a {type(parts).__name__}.")
    if isinstance(parts, Mapping):
        parts, keys = list(parts.values()), list(parts) if keys is None else keys
    if not (parts := list(parts)):
        raise ValueError("dml.concat needs at least one part.")
    if keys is None and axis and all(is_instance(part, "xarray", "DataArray") for part in parts):
        variables = [part.name for part in parts]
        keys = variables if len(set(variables) - {None}) == len(parts) else None
    if keys is not None:
        if isinstance(keys, str) or not len(keys) == len(set(as_names(keys))) == len(parts):
            raise ValueError(f"keys must be {len(parts):,} distinct names, one for each part, not {keys!r}.")
        keys = list(as_names(keys))
    titles = [_title(number, part, keys) for number, part in enumerate(parts)]
    numbers = list(map(str, range(len(parts))))
    return stack(opened_parts(open_matrix, parts, titles), axis, titles, keys or numbers, keys is not None)


def _title(number: int, part: Any, keys: Sequence[str] | None) -> str:
    if isinstance(part, str | os.PathLike):
        return f"part {number} ({without_secrets(path_text(part))})"
    return f"part {number}" if keys is None else f"part {number} ({keys[number]})"
