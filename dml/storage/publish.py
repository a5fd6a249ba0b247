"""All-or-nothing outputs.

Chunks are written first and metadata last, the root's last of all, so that nothing opens before it is whole.
Removal goes the other way. On a local disk the work is done in a hidden folder that then takes the
target's place in one step.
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
from collections.abc import Iterable, Iterator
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
        try:
            with open(file.path, "wb", opener=_open_without_emptying) as out:
                out.writelines(pieces)
                out.truncate()
        except OSError as error:
            # A full disk is reported with no place.
            raise OSError(error.errno, error.strerror, file.path) from None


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
    target: str | os.PathLike[str], *, overwrite: bool = False, inputs: Iterable[str] = ()
) -> Iterator[Draft]:
    """Lend a draft, which becomes `target` if the block ends well and is removed if not.

    `inputs` are the paths or URLs of the stores being read. An unusable target is refused on entry.
    """
    place, inputs = Target.parse(target), list(inputs)
    check_target(place, overwrite=overwrite, inputs=inputs)
    token = secrets.token_hex(4)
    stage = Stage(staging_folder(place, token), UNFINISHED + token)
    marker = stage.folder / stage.marker
    published = False
    try:
        place.fs.makedirs(stage.folder.path, exist_ok=True)
        place.fs.pipe_file(marker.path, b"")
        draft = Draft(stage)
        yield draft
        if stage.folder != place:
            # Hours may have gone by since the first check.
            check_target(place, overwrite=overwrite, inputs=inputs)
        if place.is_local:
            _finish(stage, draft.documents)
            _swap_in(stage.folder.path, place.path, token)
        else:
            if stage.folder != place:
                _move_objects(stage, place)
            _finish(Stage(place, stage.marker), draft.documents)
        published = True
    finally:
        if stage.folder != place:
            discard(stage.folder)
        elif not published and place.fs.exists(marker.path):
            discard(place)


def staging_folder(place: Target, token: str) -> Target:
    if not place.is_local:
        # An object store cannot rename, so a new output is written where it will stay.
        return Target(place.fs, f"{place.path}.dml-partial-{token}") if place.names() else place
    owner = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{place.path}")).hexdigest()[:12]
    stem = f"{nearest_folder(place.path)}/.dml-partial-{owner}-"
    for earlier in glob.glob(glob.escape(stem) + "[0-9]*-*"):
        if not psutil.pid_exists(int(earlier.removeprefix(stem).partition("-")[0])):
            discard(Target(place.fs, earlier))
    return Target(place.fs, f"{stem}{os.getpid()}-{token}")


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


def _move_objects(stage: Stage, place: Target) -> None:
    """Replace the output at `place` by the staged chunks, which are all there by now."""
    stage.check_visible()
    fs, marker = place.fs, (place / stage.marker).path
    # The marker lets a later run replace whatever a crash leaves here.
    fs.pipe_file(marker, b"")
    _remove_objects(place, keep=marker)
    fs.invalidate_cache()
    sources = fs.find(stage.folder.path)
    copies = [place.path + source.removeprefix(stage.folder.path) for source in sources]
    for parent in {copy.rpartition("/")[0] for copy in copies}:
        fs.makedirs(parent, exist_ok=True)
    fs.copy(sources, copies, on_error="raise")


def _remove_objects(folder: Target, keep: str | None = None) -> None:
    folder.fs.invalidate_cache()
    files = [file for file in folder.fs.find(folder.path) if file != keep]
    metadata = {file for file in files if file.rpartition("/")[2] in METADATA}
    for file in sorted(metadata, key=lambda file: file.count("/")):
        folder.fs.rm_file(file)
    if chunks := [file for file in files if file not in metadata]:
        folder.fs.rm(chunks)


def discard(folder: Target) -> None:
    """Remove a folder so that no part of it opens as complete meanwhile."""
    with suppress(FileNotFoundError):
        if not folder.is_local:
            _remove_objects(folder)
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
