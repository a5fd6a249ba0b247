"""Add results to an AnnData store, where scanpy looks for them."""

import os
import re
from functools import partial
from typing import Any

import numpy as np
import zarr

from dml.base.inputs import as_matrix
from dml.engine.matrix import Matrix
from dml.engine.requests.write import for_each_tile, natural_chunks
from dml.pipeline.axes import InputAxes, input_axes
from dml.storage.block import Block
from dml.storage.conventions.anndata import is_anndata, read_index
from dml.storage.fs.extras import require
from dml.storage.output.additions import Additions, add_members, check_additions
from dml.storage.source import regular_edges
from dml.storage.zarr.location import locate

_GROUPS = ("uns", "varm", "obsm")
_ARRAY = {"encoding-type": "array", "encoding-version": "0.2.0"}
_EVERY_CHUNK: Any = {"write_empty_chunks": True}
_MAPPING = {"encoding-type": "dict", "encoding-version": "0.1.0"}


def add_pca(
    store: str | os.PathLike[str], model: Any, X: Any = None, *, key: str = "pca", overwrite: bool = False
) -> None:
    """Write scores to `obsm/X_pca`, loadings to `varm/PCs`, and variances to `uns/pca`.

    It takes one pass, within the memory limit. If it fails or is killed, the store still opens, its other
    members are untouched, and each of these three is whole or absent.

    Parameters
    ----------
    store : path
        An AnnData store in a folder, Zarr v2 or v3. On a cluster, every worker must see it.
    model : PCA, or a Pipeline that ends in one
        Fitted. Genes that its steps leave out get loadings of zero.
    X : optional
        The input of `model`, such as a layer; by default the store's `X`. It must have the store's cells
        and genes, in their order.
    key : str
        Any other key than "pca" names all three members, like scanpy's `key_added`.
    overwrite : bool
        Replace members of these names.
    """
    matrix = as_matrix(store if X is None else X)
    check_store(store, matrix, key, overwrite)
    write_members(store, input_axes(model, matrix), member_names(key), overwrite)


def member_names(key: str) -> list[str]:
    """Of the variances, the loadings and the scores."""
    if not re.fullmatch(r"[^\W_][\w\-]*", key):
        raise ValueError(f"key must be a plain name, not {key!r}")
    return ["uns/pca", "varm/PCs", "obsm/X_pca"] if key == "pca" else [f"{group}/{key}" for group in _GROUPS]


def write_members(store: str | os.PathLike[str], axes: InputAxes, names: list[str], overwrite: bool) -> None:
    summary, loadings, scores = names
    write = require("anndata", "Adding to an AnnData store").io.write_elem
    with add_members(store, names, overwrite=overwrite) as additions, additions.group() as draft:
        for name in _GROUPS:
            draft.create_group(name, attributes=_MAPPING)
        variances = {
            "params": {"zero_center": True, "scale": bool(axes.pca.scale)},
            "variance": axes.pca.explained_variance_,
            "variance_ratio": axes.pca.explained_variance_ratio_,
        }
        for name, value in ((summary, variances), (loadings, np.nan_to_num(axes.components.T))):
            group, key = name.split("/")
            write(draft[group], key, value, dataset_kwargs={"config": _EVERY_CHUNK})
        _write_scores(additions, draft, scores, axes.scores)


def check_store(store: str | os.PathLike[str], X: Matrix, key: str, overwrite: bool) -> None:
    """Raise what `add_pca` would. A command calls this before a long fit."""
    require("anndata", "Adding to an AnnData store")
    root = locate(store)
    if not is_anndata(root, root.node()):
        raise ValueError(f"{root} is not the root of an AnnData store from anndata 0.7 or later")
    for table, length, given in zip(("obs", "var"), X.shape, (X.row_names, X.feature_names), strict=True):
        stored = read_index(root.child(table))
        if len(stored) != length or (given is not None and not np.array_equal(given, stored)):
            raise ValueError(f"X does not have the {len(stored):,} entries of {root}/{table}, in their order")
    check_additions(store, member_names(key), overwrite=overwrite, inputs=X.source.locations())


def _write_scores(additions: Additions, draft: zarr.Group, name: str, scores: Matrix) -> None:
    chunks = natural_chunks(scores)
    layout: dict[str, Any] = {"name": name, "shape": scores.shape, "dtype": scores.dtype, "chunks": chunks}
    draft.create_array(**layout, attributes=dict(_ARRAY))
    rows, columns = map(regular_edges, scores.shape, chunks)
    for_each_tile(scores, (rows, columns), partial(_write_block, additions, layout), "write")


def _write_block(additions: Additions, layout: dict[str, Any], block: Block) -> None:
    with additions.group(with_metadata=False) as group:
        array = group.create_array(**layout, config=_EVERY_CHUNK)
        array[block.rows, block.columns] = block.dense()
