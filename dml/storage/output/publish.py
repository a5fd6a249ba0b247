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
from dataclasses import replace
from typing import Any

import psutil

from dml.storage.fs.paths import FsPath
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.output.discarding import discard, list_objects, remove_objects
from dml.storage.output.drafts import Draft
from dml.storage.output.targets import UNFINISHED, check_target, nearest_folder


@contextmanager
def publish(
    target: str | os.PathLike[str] | FsPath,
    *,
    overwrite: bool = False,
    inputs: Iterable[str] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> Iterator[Draft]:
    """Lend a draft, which becomes `target` if the block ends well and is removed if not.

    `inputs` are the paths or URLs of the stores being read. An unusable target is refused on entry.
    """
    place, inputs = FsPath.parse(target, storage_options), list(inputs)
    check_target(place, overwrite=overwrite, inputs=inputs)
    work = work_folder(place)
    is_in_place = work.root == place
    try:
        work.create()
        if is_in_place and place.names() != [work.marker]:
            work.close()
            raise FileExistsError(f"Another job has begun to write {place}.")
        draft = Draft(work)
        yield draft
        if not is_in_place:
            # Hours may have gone by since the first check.
            check_target(place, overwrite=overwrite, inputs=inputs)
        _write_metadata(draft)
        work.close()
        if place.is_local:
            _swap_in(work.root.path, place.path)
    except BaseException:
        # The failure may also stop the clearing up, and it is the first error that explains most.
        with suppress(OSError):
            if not is_in_place or work.is_visible():
                _abandon(work)
        raise
    if place.is_local:
        discard(work.root)
    elif not is_in_place:
        _replace_objects(work, place)


def work_folder(target: FsPath) -> SharedFolder:
    """Where the output for `target` is written until it is whole. It is not created yet."""
    token = secrets.token_hex(4)
    advice = "it was removed, or is not on storage that the client and all workers share"
    return SharedFolder(_work_path(target, token), UNFINISHED + token, "the unfinished output", advice)


def _work_path(target: FsPath, token: str) -> FsPath:
    """On a disk, this also removes what killed processes of this host left for the same target."""
    if not target.is_local:
        return FsPath(target.fs, f"{target.path}.dml-new-{token}") if target.names() else target
    owner = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{target.path}")).hexdigest()[:12]
    stem = f"{nearest_folder(target.path)}/.dml-partial-{owner}-"
    for earlier in glob.glob(glob.escape(stem) + "[0-9]*-*"):
        if not psutil.pid_exists(int(earlier.removeprefix(stem).partition("-")[0])):
            discard(FsPath(target.fs, earlier))
    return FsPath(target.fs, f"{stem}{os.getpid()}-{token}")


def _abandon(work: SharedFolder) -> None:
    if not work.root.is_local:
        # Tasks write for as long as they see their marker, so it goes first. Another takes its place, which
        # lets a later run replace the folder if this one dies while clearing it.
        with suppress(OSError):
            replace(work, marker=f"{work.marker}-abandoned").create()
            work.close()
    discard(work.root)


def _write_metadata(draft: Draft) -> None:
    """The deepest first, so that a group opens only when its members do."""
    for key in sorted(draft.documents, key=lambda key: -key.count("/")):
        draft.put(key, json.dumps(draft.documents[key], indent=1, allow_nan=False).encode())


def _swap_in(new: str, target: str) -> None:
    """Put the folder `new` at `target`, and whatever was there at `new`."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if not os.path.exists(target):
        os.rename(new, target)
    elif not _exchange(new, target):
        # If the process dies between the renames, this is where the user finds the old output.
        aside = f"{target}.replaced-{secrets.token_hex(4)}"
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


def _replace_objects(work: SharedFolder, place: FsPath) -> None:
    """Copy the finished output in `work` over the one at `place`. It stays until the copy is whole."""
    try:
        _copy_objects(work.root, replace(work, root=place))
    except BaseException as error:
        news = f"The new output is whole at {work.root}, but did not replace {place}"
        if isinstance(error, OSError):
            raise OSError(f"{news}. {error}") from None
        warnings.warn(f"{news}.", stacklevel=1)
        raise
    try:
        discard(work.root)
    except OSError as error:
        warnings.warn(f"{place} is written, but its copy {work.root} remains. {error}", stacklevel=1)


def _copy_objects(source: FsPath, target: SharedFolder) -> None:
    metadata, chunks, _ = list_objects(source)
    if not metadata:
        raise FileNotFoundError(f"{source} was removed.")
    # The marker lets a later run replace whatever a crash leaves here.
    target.create()
    remove_objects(target.root, keep=(target.root / target.marker).path)
    copies = {file: target.root / file.removeprefix(f"{source.path}/") for file in (*chunks, *metadata)}
    for parent in {copy.parent for copy in copies.values()}:
        parent.make_folder()
    for files in [chunks, *([file] for file in reversed(metadata))]:
        target.check_visible()
        source.fs.copy(files, [copies[file].path for file in files], on_error="raise")
    target.close()
