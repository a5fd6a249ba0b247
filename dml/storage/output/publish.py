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
import socket
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from dml.storage.fs.targets import UNFINISHED, Target, check_target, nearest_folder
from dml.storage.output.discarding import discard, list_objects, remove_objects
from dml.storage.output.drafts import Draft, Stage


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
    metadata, chunks, _ = list_objects(source)
    if not metadata:
        raise FileNotFoundError(f"{source} was removed.")
    # The marker lets a later run replace whatever a crash leaves here.
    fs.pipe_file(marker, b"")
    remove_objects(stage.folder, keep=marker)
    copies = {file: stage.folder.path + file.removeprefix(source.path) for file in (*chunks, *metadata)}
    for parent in {copy.rpartition("/")[0] for copy in copies.values()}:
        fs.makedirs(parent, exist_ok=True)
    for files in [chunks, *([file] for file in reversed(metadata))]:
        stage.check_visible()
        fs.copy(files, [copies[file] for file in files], on_error="raise")
    fs.rm_file(marker)
