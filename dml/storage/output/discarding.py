"""Remove an output, metadata first, so that what is left never opens as whole."""

import os
import shutil
from contextlib import suppress

from dml.storage.fs.paths import FsPath
from dml.storage.output.targets import METADATA, UNFINISHED


def discard(folder: FsPath) -> None:
    """Remove a folder so that no part of it opens as complete meanwhile."""
    with suppress(FileNotFoundError):
        if not folder.is_local:
            remove_objects(folder)
            if not folder.fs.has_buckets:
                folder.remove_folder()
            return
        # Under another name, tasks that are still running cannot add to it.
        renamed = folder.path + "x"
        os.rename(folder.path, renamed)
        try:
            _remove_metadata(renamed)
        finally:
            shutil.rmtree(renamed, ignore_errors=True)


def _remove_metadata(folder: str) -> None:
    for parent, _, files in os.walk(folder):
        for name in METADATA.intersection(files):
            with suppress(PermissionError):
                os.unlink(os.path.join(parent, name))


def list_objects(folder: FsPath) -> tuple[list[str], list[str], list[str]]:
    """Its metadata, the root's first; its chunks; and its markers."""
    folder.fs.invalidate_cache()
    names = {file: file.rpartition("/")[2] for file in folder.fs.find(folder.path)}
    metadata = [file for file, name in names.items() if name in METADATA]
    markers = [file for file, name in names.items() if name.startswith(UNFINISHED)]
    chunks = sorted(names.keys() - {*metadata, *markers})
    # A v2 array that has lost only its attributes still opens, and may mean other numbers.
    metadata.sort(key=lambda file: (file.count("/"), file.endswith(".zattrs")))
    return metadata, chunks, markers


def remove_objects(folder: FsPath, keep: str | None = None) -> None:
    """Metadata first, and markers last: they let a later run replace what a crash leaves."""
    metadata, chunks, markers = list_objects(folder)
    for file in metadata:
        folder.fs.rm_file(file)
    folder.fs.remove_files(chunks)
    # A request to remove many objects does not report those that stay, and a task may have added more.
    for file in list_objects(folder)[1] if chunks else []:
        folder.fs.rm_file(file)
    for file in set(markers) - {keep}:
        folder.fs.rm_file(file)
