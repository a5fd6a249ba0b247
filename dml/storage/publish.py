"""All-or-nothing outputs.

Chunks are written first and metadata last, the root's last of all, so that nothing opens before it is whole.
Removal goes the other way. On a local disk the work is done in a hidden folder that then takes the
target's place in one step. An object store cannot rename: a new output is written where it will stay, and one
that replaces another is finished beside it and then copied, so that one of the two is always whole.
"""

import ctypes
import glob
import hashlib
import json
import os
import secrets
import shutil
import socket
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import psutil

from dml.storage.targets import METADATA, UNFINISHED, Target, check_target, nearest_folder


@dataclass(frozen=True)
class Stage:
    """The folder that an unfinished output is written to. It is pickled to workers."""

    folder: Target
    # A file in `folder`. Whoever cannot see it is looking at another disk, or at an abandoned output.
    marker: str

    def check_visible(self) -> None:
        marker = self.folder / self.marker
        marker.fs.invalidate_cache(self.folder.path)
        if not marker.fs.exists(marker.path):
            raise FileNotFoundError(
                f"The output being written in {self.folder} cannot be seen from {socket.gethostname()}. "
                "It was removed, or is not on storage that the client and all workers share."
            )

    def put(self, key: str, *pieces: bytes) -> None:
        """Write one file. Safe to run twice, even at once."""
        self.check_visible()
        file = self.folder / key
        if not file.is_local:
            file.fs.makedirs(file.path.rpartition("/")[0], exist_ok=True)
            file.fs.pipe_file(file.path, b"".join(pieces))
            return
        # Never the stage itself: a task that outlives a failed job must not bring it back.
        for parent in reversed(PurePath(key).parents[:-1]):
            with suppress(FileExistsError):
                os.mkdir(self.folder.path / parent)
        with naming(file.path), open(file.path, "wb", opener=_open_without_emptying) as out:
            out.writelines(pieces)
            out.truncate()


@contextmanager
def naming(path: str) -> Iterator[None]:
    """A full disk is reported with no place, so add it."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) if error.errno else error from None


def _open_without_emptying(path: str, flags: int) -> int:
    """A repeated task that dies must leave its twin's bytes in place."""
    return os.open(path, flags & ~os.O_TRUNC, 0o666)


@dataclass(frozen=True)
class Draft:
    """A place inside an unfinished output. `draft / name` is a place inside that."""

    stage: Stage
    prefix: str = ""
    # Metadata by key, held back until everything else is written. Shared by all places of one output.
    documents: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __truediv__(self, name: str) -> "Draft":
        return Draft(self.stage, f"{self.prefix}{name}/", self.documents)

    def put(self, name: str, content: bytes) -> None:
        self.stage.put(self.prefix + name, content)

    def describe(self, name: str, document: dict[str, Any]) -> None:
        """Have a metadata file written when the output is published."""
        self.documents[self.prefix + name] = document


@contextmanager
def publish(
    target: str | os.PathLike[str] | Target,
    *,
    overwrite: bool = False,
    inputs: Iterable[str] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> Iterator[Draft]:
    """Lend a draft, which becomes `target` if the block ends well and is removed if not.

    `inputs` are the paths or URLs of the stores being read. An unusable target is refused on entry.
    """
    place, inputs = Target.parse(target, storage_options), list(inputs)
    check_target(place, overwrite=overwrite, inputs=inputs)
    token = secrets.token_hex(4)
    stage = Stage(staging_folder(place, token), UNFINISHED + token)
    marker, is_in_place = stage.folder / stage.marker, stage.folder == place
    try:
        place.fs.makedirs(stage.folder.path, exist_ok=True)
        place.fs.pipe_file(marker.path, b"")
        if is_in_place and place.names() != [stage.marker]:
            place.fs.rm_file(marker.path)
            raise FileExistsError(f"Another job has begun to write {place}.")
        draft = Draft(stage)
        yield draft
        if not is_in_place:
            # Hours may have gone by since the first check.
            check_target(place, overwrite=overwrite, inputs=inputs)
        _finish(stage, draft.documents)
        if place.is_local:
            _swap_in(stage.folder.path, place.path, token)
    except BaseException:
        # What stopped the work may stop this too, and is the error to show.
        with suppress(OSError):
            if not is_in_place or place.fs.exists(marker.path):
                _abandon(stage)
        raise
    if place.is_local:
        discard(stage.folder)
    elif not is_in_place:
        _replace_objects(stage, place)


def staging_folder(place: Target, token: str) -> Target:
    if not place.is_local:
        return Target(place.fs, f"{place.path}.dml-new-{token}") if place.names() else place
    owner = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{place.path}")).hexdigest()[:12]
    stem = f"{nearest_folder(place.path)}/.dml-partial-{owner}-"
    for earlier in glob.glob(glob.escape(stem) + "[0-9]*-*"):
        if not psutil.pid_exists(int(earlier.removeprefix(stem).partition("-")[0])):
            discard(Target(place.fs, earlier))
    return Target(place.fs, f"{stem}{os.getpid()}-{token}")


def _abandon(stage: Stage) -> None:
    if not stage.folder.is_local:
        # A cluster's tasks write for as long as they see their marker.
        files, marker = stage.folder.fs, (stage.folder / stage.marker).path
        with suppress(OSError):
            files.pipe_file(f"{marker}-abandoned", b"")
            files.rm_file(marker)
    discard(stage.folder)


def _finish(stage: Stage, documents: dict[str, dict[str, Any]]) -> None:
    for key in sorted(documents, key=lambda key: -key.count("/")):
        stage.put(key, json.dumps(documents[key], indent=1, allow_nan=False).encode())
    stage.folder.fs.rm_file((stage.folder / stage.marker).path)


def _swap_in(new: str, target: str, token: str) -> None:
    """Put the folder `new` at `target`, and whatever was there at `new`."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if not os.path.exists(target):
        os.rename(new, target)
    elif not _exchange(new, target):
        # If the process dies between the renames, this is where the user finds the old output.
        aside = f"{target}.replaced-{token}"
        try:
            os.rename(target, aside)
            os.rename(new, target)
        finally:
            if os.path.exists(aside):
                os.rename(aside, new if os.path.exists(target) else target)


def _exchange(first: str, second: str) -> bool:
    """Swap two folders in one step, if the system can: Linux does, though not on NFS or Lustre."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    at_cwd, exchange = -100, 2
    return bool(
        renameat2 and renameat2(at_cwd, os.fsencode(first), at_cwd, os.fsencode(second), exchange) == 0
    )


def _replace_objects(stage: Stage, place: Target) -> None:
    """Copy the finished output in `stage` over the one at `place`. It stays until the copy is whole."""
    try:
        _copy_objects(stage.folder, Stage(place, stage.marker))
    except BaseException as error:
        news = f"The new output is whole at {stage.folder}, but did not replace {place}"
        if isinstance(error, OSError):
            raise OSError(f"{news}. {error}") from None
        warnings.warn(f"{news}.", stacklevel=1)
        raise
    try:
        discard(stage.folder)
    except OSError as error:
        warnings.warn(f"{place} is written, but its copy {stage.folder} remains. {error}", stacklevel=1)


def _copy_objects(source: Target, stage: Stage) -> None:
    fs, marker = source.fs, (stage.folder / stage.marker).path
    metadata, chunks, _ = _objects(source)
    if not metadata:
        raise FileNotFoundError(f"{source} was removed.")
    # The marker lets a later run replace whatever a crash leaves here.
    fs.pipe_file(marker, b"")
    _remove_objects(stage.folder, keep=marker)
    copies = {file: stage.folder.path + file.removeprefix(source.path) for file in (*chunks, *metadata)}
    for parent in {copy.rpartition("/")[0] for copy in copies.values()}:
        fs.makedirs(parent, exist_ok=True)
    for files in [chunks, *([file] for file in reversed(metadata))]:
        stage.check_visible()
        fs.copy(files, [copies[file] for file in files], on_error="raise")
    fs.rm_file(marker)


def _objects(folder: Target) -> tuple[list[str], list[str], list[str]]:
    """Its metadata, the root's first; its chunks; and its markers."""
    folder.fs.invalidate_cache()
    names = {file: file.rpartition("/")[2] for file in folder.fs.find(folder.path)}
    metadata = [file for file, name in names.items() if name in METADATA]
    markers = [file for file, name in names.items() if name.startswith(UNFINISHED)]
    chunks = sorted(names.keys() - {*metadata, *markers})
    # A v2 array that has lost only its attributes still opens, and may mean other numbers.
    metadata.sort(key=lambda file: (file.count("/"), file.endswith(".zattrs")))
    return metadata, chunks, markers


def _remove_objects(folder: Target, keep: str | None = None) -> None:
    metadata, chunks, markers = _objects(folder)
    for file in metadata:
        folder.fs.rm_file(file)
    folder.fs.remove_files(chunks)
    # A request to remove many objects does not report those that stay, and a task may have added more.
    for file in _objects(folder)[1] if chunks else []:
        folder.fs.rm_file(file)
    for file in set(markers) - {keep}:
        folder.fs.rm_file(file)


def discard(folder: Target) -> None:
    """Remove a folder so that no part of it opens as complete meanwhile."""
    with suppress(FileNotFoundError):
        if not folder.is_local:
            _remove_objects(folder)
            if not folder.fs.has_buckets:
                folder.fs.rm(folder.path, recursive=True)
            return
        # Under another name, tasks that are still running cannot add to it.
        doomed = folder.path + "x"
        os.rename(folder.path, doomed)
        try:
            _remove_metadata(doomed)
        finally:
            shutil.rmtree(doomed, ignore_errors=True)


def _remove_metadata(folder: str) -> None:
    for parent, _, files in os.walk(folder):
        for name in METADATA.intersection(files):
            with suppress(PermissionError):
                os.unlink(os.path.join(parent, name))
