"""Saving and loading estimators, as Zarr groups and without pickle."""

import json
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

import dml
from dml.io.manifest import MODEL, read_manifest
from dml.io.models.flattening import ModelFlattener
from dml.io.models.rebuilding import ModelRebuilder
from dml.numerics.arrays import Array
from dml.storage.fs.paths import FsPath
from dml.storage.output.drafts import Draft
from dml.storage.output.publish import publish
from dml.storage.output.zarr_writer import create_group, put_array, read_array
from dml.storage.scratch.kept_array import KeptArray

FORMAT = 1


def save(
    estimator: Any,
    target: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Save an estimator or a Pipeline, fitted or not, as a Zarr group that `dml.load` reads.

    The output appears whole or not at all, and holds no code.

    Parameters
    ----------
    estimator : estimator
        One of dml's, or a Pipeline of them.
    target : path or URL
    overwrite : bool, default=False
        Replace a Zarr store at `target`. Nothing else is ever replaced.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Raises
    ------
    TypeError
        If the estimator holds something that cannot be saved, such as a lambda. Nothing is written.
    FileExistsError
        If `target` exists and may not be replaced.
    """
    model = FlatModel(estimator)
    with publish(target, overwrite=overwrite, storage_options=storage_options) as draft:
        model.write(draft)


def load(source: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> Any:
    """Load the estimator that `dml.save` wrote, or the one in the output folder of a command.

    No stored code is run, and every byte of the estimator is checked against a checksum. A
    neighbours model too large for memory leaves rows in `source`, and reads and checks them as it searches.
    For a URL, `storage_options` are passed to fsspec.

    Raises
    ------
    FileNotFoundError
        If nothing is at `source`.
    ValueError
        If it is not a model, or needs a newer release.
    OSError
        If a chunk is missing or damaged.
    """
    folder = model_folder(FsPath.parse(source, storage_options))
    header = _checked_header(folder)
    read_member = partial(_read_member, folder)
    try:
        structure, packed = (
            read_member(header[name], np.dtype(np.uint8)) for name in ("structure", "packed")
        )
        return ModelRebuilder(packed, read_member).rebuild(json.loads(structure.tobytes()))
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        cause = f"its entry {error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(
            f"Cannot load {folder}, from dml {header.get('version')}, in dml {dml.__version__}: {cause}."
        ) from error


def _read_member(folder: FsPath, node: dict[str, Any], dtype: np.dtype) -> Array:
    if not node["member"].replace("-", "_").isidentifier():
        raise ValueError(f"it names the array {node['member']!r}, which is not one of its members")
    return read_array(folder / node["member"], node["shape"], dtype, node["chunks"])


def model_folder(source: str | os.PathLike[str] | FsPath) -> FsPath:
    """`source`, or the model inside it if it is the output folder of a command."""
    folder = FsPath.parse(source)
    return folder / MODEL if read_manifest(folder) else folder


def model_header(folder: FsPath) -> dict[str, Any]:
    """What the group's attributes say of the model in `folder`; empty if it holds none."""
    match folder.document("zarr.json"):
        case {"attributes": {"dml": {"kind": "model"} as header}}:
            return header
    return {}


class FlatModel:
    """An estimator ready to be written. Making one raises if the estimator cannot be saved."""

    def __init__(self, estimator: Any) -> None:
        name = type(estimator).__name__
        if not isinstance(estimator, BaseEstimator):
            raise TypeError(f"Expected an estimator to save, got {name}. Arrays are written by dml.write.")
        self._parts = ModelFlattener()
        try:
            self._tree = self._parts.flatten(estimator, name)
        except RecursionError:
            raise TypeError(f"Cannot save {name}: it contains itself, or is nested too deeply.") from None

    def write(self, draft: Draft) -> None:
        for name, (values, node) in self._parts.members.items():
            node["chunks"] = put_array(
                draft / name, values.load() if isinstance(values, KeptArray) else values
            )
        header = {"format": FORMAT, "kind": "model", "class": self._tree["class"], "version": dml.__version__}
        # An array, not an attribute, so that it has a checksum.
        structure = json.dumps(self._tree, separators=(",", ":"), allow_nan=False).encode()
        for name, content in (("structure", structure), ("packed", self._parts.packed)):
            chunks = put_array(draft / name, np.frombuffer(content, np.uint8))
            header[name] = {"member": name, "shape": [len(content)], "chunks": chunks}
        create_group(draft, header)


def _checked_header(folder: FsPath) -> dict[str, Any]:
    if not (header := model_header(folder)):
        if not folder.fs.exists(folder.path):
            raise FileNotFoundError(f"No model at {folder}: it does not exist.")
        if "structure" in folder.names():
            raise OSError(f"The model {folder} is unfinished or damaged: its zarr.json cannot be read.")
        raise ValueError(f"{folder} is not a model saved by dml.")
    if header.get("format") not in range(1, FORMAT + 1):
        raise ValueError(
            f"{folder} has model format {header.get('format')}, from dml {header.get('version')}. "
            f"This release reads up to format {FORMAT}; upgrade dml."
        )
    return header
