"""Write a sparse matrix and its names as an AnnData store, one panel at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dml.numerics.arrays import Array, Values
from dml.storage.conventions.anndata import UNNAMED
from dml.storage.naming.names import as_names
from dml.storage.output.appending import Appender
from dml.storage.output.drafts import Draft
from dml.storage.output.zarr_writer import TEXT, create_array, describe_group

CHUNK_ENTRIES = 1 << 19


def encoded(kind: str, version: str, **more: Any) -> dict[str, Any]:
    """The attributes by which AnnData knows the kind of an element."""
    return {"encoding-type": kind, "encoding-version": version, **more}


def describe_frame(draft: Draft, columns: list[str], **more: Any) -> None:
    describe_group(draft, encoded("dataframe", "0.2.0", _index="_index", **more) | {"column-order": columns})


def write_column(draft: Draft, values: Array) -> None:
    """A column of a data frame, of numbers or text."""
    is_text = values.dtype.kind in "OSU"
    column = Appender(draft, TEXT if is_text else values.dtype.newbyteorder("="))
    column.append(as_names(values) if is_text else values)
    column.close(attributes=encoded("string-array" if is_text else "array", "0.2.0"))


def write_none(draft: Draft) -> None:
    """anndata stores None in Zarr as a scalar whose value it ignores."""
    create_array(draft, (), np.dtype(bool), (), attributes=encoded("null", "0.1.0")).put([], np.array(False))


def mark_logged(draft: Draft) -> None:
    """As scanpy's `log1p` does."""
    write_none(draft / "uns/log1p/base")
    for name in ("uns/log1p", "uns"):
        describe_group(draft / name, encoded("dict", "0.1.0"))


def write_sparse(
    draft: Draft,
    panels: Iterable[Values],
    kind: str,
    shape: tuple[int, int],
    dtype: np.dtype,
    names: Iterable[Array | None],
) -> None:
    """`panels` are consecutive rows if `kind` is "csr", and columns if "csc".

    AnnData needs names, so absent ones count from 0, with a mark that tells dml not to take them for names.
    """
    index_type = np.dtype(np.int32 if max(shape) < 2**31 else np.int64)
    types = {"data": dtype, "indices": index_type, "indptr": np.dtype(np.int64)}
    vectors = {name: Appender(draft / "X" / name, types[name], [CHUNK_ENTRIES]) for name in types}
    vectors["indptr"].append(np.zeros(1, np.int64))
    for panel in panels:
        panel = panel.asformat(kind)
        vectors["indptr"].append(panel.indptr[1:] + np.int64(vectors["data"].length))
        vectors["data"].append(panel.data)
        vectors["indices"].append(panel.indices)
    for vector in vectors.values():
        vector.close()
    describe_group(draft / "X", encoded(f"{kind}_matrix", "0.1.0", shape=list(map(int, shape))))
    for table, labels, length in zip(("obs", "var"), names, shape, strict=True):
        index = Appender(draft / table / "_index", TEXT)
        for start in range(0, length, CHUNK_ENTRIES):
            stop = min(start + CHUNK_ENTRIES, length)
            index.append(np.arange(start, stop).astype(TEXT) if labels is None else labels[start:stop])
        index.close(attributes=encoded("string-array", "0.2.0"))
        describe_frame(draft / table, [], **({UNNAMED: True} if labels is None else {}))
    describe_group(draft, encoded("anndata", "0.1.0"))
