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
from dml.io.manifest import FORMAT, MODEL
from dml.io.models.save_load import FlatModel
from dml.io.writing import NamedArray
from dml.storage.files.spreadsheets import guarded
from dml.storage.fs.extras import require
from dml.storage.fs.paths import FsPath
from dml.storage.output.drafts import Draft
from dml.storage.output.publish import publish
from dml.storage.output.single_file import CONTENT, publish_table
from dml.storage.output.targets import MANIFEST, table_suffix


class Results:
    """An unfinished output folder, which keeps count of its members."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.members: list[str] = []

    def add_model(self, model: Any) -> None:
        FlatModel(model).write(self._add_store(MODEL))

    def add_array(self, name: str, array: NamedArray) -> None:
        array.write(self._add_store(name))

    def add_labelled(self, name: str, array: Any) -> None:
        """Write a named DataArray that is in memory as an xarray store."""
        objects: dict[str, Any] = {}
        with warnings.catch_warnings():
            # xarray warns on opening a store without consolidated metadata, and Zarr on writing one with it.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            array.to_zarr(MemoryStore(objects), zarr_format=3, write_empty_chunks=True)
        store = self._add_store(name)
        for key in sorted(objects, key=lambda key: (key.endswith("zarr.json"), -key.count("/"))):
            store.put(key, objects[key].to_bytes())

    def add_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self.members.append(name)
        self._draft.put(name, table_as_csv(rows).encode())

    def _add_store(self, name: str) -> Draft:
        self.members.append(name)
        return self._draft / name


class _OneTable(Results):
    """Keeps only the member `main`, as a table."""

    def __init__(self, draft: Draft, main: str, suffix: str) -> None:
        super().__init__(draft)
        self._main, self._suffix = main, suffix

    def add_model(self, model: Any) -> None:
        return

    def add_labelled(self, name: str, array: Any) -> None:
        return

    def add_array(self, name: str, array: NamedArray) -> None:
        if name == self._main:
            array.write_table(self._draft, self._suffix)

    def add_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if name != self._main:
            return
        with self._draft.folder.writing(CONTENT) as stream:
            if self._suffix == ".parquet":
                from dml.storage.output.table_file import write_records

                write_records(stream, rows)
            else:
                stream.write(table_as_csv(rows, "\t" if self._suffix == ".tsv" else ",").encode())


@contextmanager
def publish_results(
    target: str | os.PathLike[str],
    command: str,
    *,
    overwrite: bool,
    inputs: Iterable[str],
    main: str | None = None,
) -> Iterator[Results]:
    """Lend a folder that becomes `target` if the block ends well. An unusable target is refused on entry.

    If `target` is named like a table, it becomes the member `main` alone.
    """
    place = FsPath.parse(target)
    if main is not None and (suffix := table_suffix(place)):
        # Better now than after the fit.
        require("pyarrow", "Writing a table")
        with publish_table(place, overwrite=overwrite, inputs=inputs) as draft:
            yield _OneTable(draft, main, suffix)
        return
    with publish(place, overwrite=overwrite, inputs=inputs) as draft:
        results = Results(draft)
        yield results
        draft.describe(
            MANIFEST,
            {"format": FORMAT, "command": command, "version": dml.__version__, "members": results.members},
        )


def table_as_csv(rows: Sequence[Mapping[str, Any]], separator: str = ",") -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    for cells in [*rows[:1], *(row.values() for row in rows)]:
        writer.writerow([guarded(cell) if isinstance(cell, str) else cell for cell in cells])
    return text.getvalue()
