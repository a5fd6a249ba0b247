"""The output folder of a command: a model, arrays and tables, published together."""

import csv
import io
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from zarr.storage import MemoryStore

import dml
from dml.storage.fs.paths import FsPath
from dml.storage.output.drafts import Draft
from dml.storage.output.publish import publish
from dml.storage.output.targets import MANIFEST

FORMAT = 1
MODEL = "model.zarr"

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Results:
    """An unfinished output folder, which keeps count of its members."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.members: list[str] = []

    def add_store(self, name: str) -> Draft:
        """The place to write a model or an array to."""
        self.members.append(name)
        return self._draft / name

    def add_labelled(self, name: str, array: Any) -> None:
        """Write a named DataArray that is in memory as an xarray store."""
        objects: dict[str, Any] = {}
        with warnings.catch_warnings():
            # xarray warns on opening a store without consolidated metadata, and Zarr on writing one with it.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            array.to_zarr(MemoryStore(objects), zarr_format=3, write_empty_chunks=True)
        store = self.add_store(name)
        for key in sorted(objects, key=lambda key: (key.endswith("zarr.json"), -key.count("/"))):
            store.put(key, objects[key].to_bytes())

    def add_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self.members.append(name)
        self._draft.put(name, table_as_csv(rows).encode())


@contextmanager
def publish_results(
    target: str | os.PathLike[str], command: str, *, overwrite: bool, inputs: Iterable[str]
) -> Iterator[Results]:
    """Lend a folder that becomes `target` if the block ends well. An unusable target is refused on entry."""
    with publish(target, overwrite=overwrite, inputs=inputs) as draft:
        results = Results(draft)
        yield results
        draft.describe(
            MANIFEST,
            {"format": FORMAT, "command": command, "version": dml.__version__, "members": results.members},
        )


def read_manifest(folder: FsPath) -> dict[str, Any]:
    """What a finished output folder says of itself; empty for anything else."""
    manifest = folder.document(MANIFEST)
    if "members" not in manifest:
        return {}
    if manifest.get("format") not in range(1, FORMAT + 1):
        raise ValueError(
            f"{folder} has output format {manifest.get('format')}, from dml {manifest.get('version')}. "
            f"This release reads up to format {FORMAT}; upgrade dml."
        )
    return manifest


def table_as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    for cells in [*rows[:1], *(row.values() for row in rows)]:
        writer.writerow([_as_text(cell) if isinstance(cell, str) else cell for cell in cells])
    return text.getvalue()


def _as_text(cell: str) -> str:
    return "'" + cell if cell.lstrip(" \n").startswith(_FORMULA_STARTS) else cell
