"""Write single files so that they appear whole or not at all, even if two writers meet."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from uuid import uuid4

from dml.storage.fs.locks import locked
from dml.storage.fs.paths import PARTIAL, FsPath
from dml.storage.fs.syncing import make_lasting_folder, sync_folder


@contextmanager
def whole_file(file: FsPath, partial_in: FsPath | None = None, *, sync: bool = False) -> Iterator[Any]:
    """Open for writing, in place of any file of that name. With `sync`, the content is on disk first.

    An object store does that by itself. A local file is written under another name, in `partial_in` or
    beside its place, and then renamed. What users keep is written by `publish_file` or `move_file`.
    """
    if file.is_local:
        with _partial_file(file, partial_in or file.parent) as partial:
            with _opened(partial, sync) as stream:
                yield stream
            os.replace(partial, file.path)
    else:
        with file.fs.open(file.path, "wb") as stream:
            yield stream


def put_file(file: FsPath, *pieces: bytes, partial_in: FsPath | None = None, sync: bool = False) -> None:
    """`whole_file` for bytes that are at hand. Unlike a stream, they can be sent again if a request fails."""
    if file.is_local:
        with whole_file(file, partial_in, sync=sync) as stream:
            stream.writelines(pieces)
    else:
        file.fs.pipe_file(file.path, b"".join(pieces))


def publish_file(file: FsPath, content: bytes, *, overwrite: bool) -> None:
    """Write a file that lasts through a power cut. Without `overwrite`, only the first writer succeeds."""
    if not file.is_local:
        with _vacant(file, overwrite):
            put_file(file, content)
        return
    make_lasting_folder(file.parent.path)
    with _partial_file(file, file.parent) as partial:
        with _opened(partial, sync=True) as stream:
            stream.write(content)
        move_file(FsPath(file.fs, partial), file, overwrite=overwrite)


def move_file(finished: FsPath, file: FsPath, *, overwrite: bool) -> None:
    """`publish_file` for a synced file on the same disk or store. The caller removes what is left of that."""
    if not file.is_local:
        with _vacant(file, overwrite):
            file.fs.cp_file(finished.path, file.path)
        return
    make_lasting_folder(file.parent.path)
    try:
        (os.replace if overwrite else _add_name)(finished.path, file.path)
    except FileExistsError:
        raise needs_overwrite(file) from None
    sync_folder(file.parent.path)


def needs_overwrite(target: FsPath) -> FileExistsError:
    return FileExistsError(f"{target} exists. Replace it with overwrite=True (--overwrite).")


def _add_name(old: str, new: str) -> None:
    """Unlike a rename, this fails if the name is taken."""
    try:
        os.link(old, new)
    except OSError:
        # FAT and many mounted stores have no links, so an empty file takes the name first.
        open(new, "xb").close()
        os.replace(old, new)


@contextmanager
def _vacant(file: FsPath, overwrite: bool) -> Iterator[None]:
    file.parent.make_folder()
    with nullcontext() if overwrite else locked(file):
        if not overwrite and file.exists():
            raise needs_overwrite(file)
        yield


@contextmanager
def _partial_file(file: FsPath, folder: FsPath) -> Iterator[str]:
    partial = f"{folder.path}/{uuid4().hex}{PARTIAL}"
    try:
        yield partial
    except OSError as error:
        if not error.errno:
            raise
        # The system names the temporary file or, for a full disk, none.
        raise OSError(error.errno, error.strerror, file.path) from None
    finally:
        with suppress(OSError):
            os.remove(partial)


@contextmanager
def _opened(path: str, sync: bool) -> Iterator[Any]:
    with open(path, "wb") as stream:
        yield stream
        if sync:
            stream.flush()
            os.fsync(stream.fileno())
