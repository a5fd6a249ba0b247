"""All-or-nothing outputs.

Chunks are written first and metadata last, the root's last of all, so that nothing opens before it is whole.
Removal goes the other way. On a local disk the work is done in a hidden folder that then takes the
target's place in one step. An object store cannot rename: a new output is written where it will stay, and one
that replaces another is finished beside it and then copied, so that one of the two is always whole.
Writers of one target take turns, and what is published is on disk before what it replaces is removed.
"""

import ctypes
import errno
import glob
import hashlib
import json
import os
import secrets
import socket
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import psutil

from dml.storage.fs.locks import locked
from dml.storage.fs.paths import FsPath, nearest_folder
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.fs.syncing import make_lasting_folder, sync_folder, sync_folders_in
from dml.storage.fs.whole_files import needs_overwrite
from dml.storage.output.discarding import discard, list_objects, remove_objects
from dml.storage.output.drafts import Draft
from dml.storage.output.targets import UNFINISHED, check_target


@contextmanager
def publish(
    target: str | os.PathLike[str] | FsPath,
    *,
    overwrite: bool = False,
    inputs: Iterable[str] = (),
    storage_options: Mapping[str, Any] | None = None,
    sync: bool = True,
) -> Iterator[Draft]:
    """Lend a draft, which becomes `target` if the block ends well and is removed if not.

    `inputs` are the paths or URLs of the stores being read. An unusable target is refused on entry.
    Without `sync`, a power cut may damage the output, as it may any temporary file.
    """
    place = FsPath.parse(target, storage_options)
    check = partial(check_target, place, overwrite=overwrite, inputs=list(inputs))
    # An output that another writer is swapping in could be taken for someone's files.
    with locked(place) if place.is_local else nullcontext():
        check()
    with ExitStack() as held:
        is_in_place = not place.is_local and _take_if_vacant(place, overwrite, held)
        work = _in_use(place, sync) if is_in_place else work_folder(place, sync)
        try:
            work.create()
            if is_in_place and place.names() != [work.marker]:
                work.close()
                raise _begun_by_another(place)
            draft = Draft(work)
            yield draft
            _write_metadata(draft)
            if not (is_in_place or place.is_local):
                held.enter_context(locked(place))
                # Hours may have gone by since the first check.
                check()
            work.close()
            if place.is_local:
                _move_into_place(work, place, overwrite, check)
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


def _take_if_vacant(place: FsPath, overwrite: bool, held: ExitStack) -> bool:
    """Whether nothing is at the URL `place`. Its lock is then in `held`."""

    def require_vacant() -> None:
        if place.names():
            raise _begun_by_another(place)

    with suppress(FileExistsError) if overwrite else nullcontext(), ExitStack() as taken:
        if overwrite:
            require_vacant()
        taken.enter_context(locked(place, require_vacant))
        require_vacant()
        held.push(taken.pop_all())
        return True
    return False


def _begun_by_another(place: FsPath) -> FileExistsError:
    return FileExistsError(f"Another job has begun to write {place}.")


def work_folder(target: FsPath, sync: bool = True) -> SharedFolder:
    """A place beside `target`, where its output is written until it is whole. It is not created yet."""
    return _in_use(_work_path(target, secrets.token_hex(4)), sync)


def _in_use(root: FsPath, sync: bool) -> SharedFolder:
    advice = "it was removed, or is not on storage that the client and all workers share"
    return SharedFolder(root, UNFINISHED + secrets.token_hex(4), "the unfinished output", advice, sync)


def _work_path(target: FsPath, token: str) -> FsPath:
    """On a disk, this also removes what killed processes of this host left for the same target."""
    if not target.is_local:
        return FsPath(target.fs, f"{target.path}.dml-new-{token}")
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


def _move_into_place(work: SharedFolder, place: FsPath, overwrite: bool, check: Callable[[], None]) -> None:
    """Put the finished folder at the local `place`, and whatever was there at `work`."""
    if work.sync:
        sync_folders_in(work.root.path)
    make_lasting_folder(place.parent.path)
    with locked(place):
        # Hours may have gone by since the first check.
        check()
        if not _rename_if_vacant(work.root.path, place.path):
            if not overwrite:
                raise needs_overwrite(place)
            _swap(work.root.path, place.path)
        if work.sync:
            sync_folder(place.parent.path)


def _rename_if_vacant(new: str, target: str) -> bool:
    """A rename never replaces a folder that holds something, so one writer wins even where locks fail."""
    # Windows does not rename onto an empty folder either.
    with suppress(OSError):
        os.rmdir(target)
    try:
        os.rename(new, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def _swap(new: str, target: str) -> None:
    if not _exchange(new, target):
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
