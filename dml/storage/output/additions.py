"""Add members to a Zarr group that someone else wrote, so that it opens whenever the process dies.

Members are written in a hidden folder and then renamed into place. Consolidated metadata is removed before
the renames and written again after them, so it never describes what is not there.
"""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import zarr
from zarr.abc.buffer import Buffer
from zarr.storage import LocalStore, MemoryStore

from dml.storage.fs.locks import locked
from dml.storage.fs.paths import FsPath
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.fs.syncing import sync_folder, sync_folders_in
from dml.storage.fs.whole_files import needs_overwrite, put_file
from dml.storage.output.discarding import discard
from dml.storage.output.publish import work_folder
from dml.storage.output.targets import METADATA, overlaps


@dataclass(frozen=True)
class Additions:
    """Where the new members are written. It is pickled to workers."""

    folder: SharedFolder
    zarr_format: Literal[2, 3]

    @contextmanager
    def group(self, *, with_metadata: bool = True) -> Iterator[zarr.Group]:
        """Lend an empty group in memory, and then store what it holds.

        Zarr writes on a thread of its own. After Ctrl-C, that would bring a removed folder back.
        """
        objects: dict[str, Any] = {}
        yield zarr.create_group(MemoryStore(objects), zarr_format=self.zarr_format)
        for key, content in objects.items():
            if with_metadata or key.rpartition("/")[2] not in METADATA:
                self.folder.put(f"new/{key}", content.to_bytes())


def check_additions(
    store: str | os.PathLike[str], members: Sequence[str], *, overwrite: bool, inputs: Iterable[str] = ()
) -> FsPath:
    """The group's folder, if `members` can go there. They never replace an input."""
    root = FsPath.parse(store)
    if not root.is_local or not _is_group(Path(root.path)):
        raise ValueError(
            f"Cannot add to {root}: only a Zarr group in a folder can be changed safely, not a zip file or "
            "an object store. Write the results apart, with dml.write."
        )
    if not os.access(root.path, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot add to {root}: it is not writable.")
    for member in members:
        place = root / member
        if any(overlaps(place, location) for location in inputs):
            raise ValueError(f"Cannot write {place}: it is the input.")
        if os.path.lexists(place.path) and not overwrite:
            raise needs_overwrite(place)
    return root


@contextmanager
def add_members(
    store: str | os.PathLike[str], members: Sequence[str], *, overwrite: bool
) -> Iterator[Additions]:
    """Lend a place whose `members` move into `store` if the block ends well.

    A member is "group/name". Old ones all leave before the first new one comes, so two runs never mix.
    """
    root = check_additions(store, members, overwrite=overwrite)
    folder, parent = Path(root.path), os.path.dirname(root.path)
    # Readers warn of strange folders in a store, so the work is done beside it if a rename can reach.
    beside = not os.path.ismount(folder) and os.access(parent, os.W_OK | os.X_OK)
    work = work_folder(root if beside else root / "draft")
    try:
        work.create()
        yield Additions(work, 3 if (folder / "zarr.json").exists() else 2)
        work.check_visible()
        sync_folders_in(work.root.path)
        # Those who add to two stores inside one group both rewrite that group's metadata.
        outermost = FsPath.parse(_groups_above(folder / "member")[-1])
        with locked(outermost), ExitStack() as restoring:
            check_additions(store, members, overwrite=overwrite)
            holders = {group for member in members for group in _groups_above(folder / member)}
            for group in filter(_is_consolidated, sorted(holders)):
                restoring.callback(_consolidate, group, work.root)
                _drop_consolidated(group, work.root)
            _move_in(Path(work.root.path), folder, members)
    finally:
        discard(work.root)


def _move_in(hidden: Path, folder: Path, members: Sequence[str]) -> None:
    """An error undoes the renames that came before it."""
    moves = [
        (folder / member, hidden / f"old-{number}")
        for number, member in enumerate(reversed(members))
        if os.path.lexists(folder / member)
    ]
    for member in members:
        group = member.partition("/")[0]
        name = member if (folder / group).exists() else group
        moves.append((hidden / "new" / name, folder / name))
    begun = []
    try:
        for old, new in dict.fromkeys(moves):
            # Noted first, since Ctrl-C may come right after the rename.
            begun.append((old, new))
            os.rename(old, new)
    except BaseException:
        for old, new in reversed(begun):
            if not os.path.lexists(old) and os.path.lexists(new):
                os.rename(new, old)
        raise
    for changed in {new.parent for _, new in moves}:
        sync_folder(str(changed))


def _is_group(folder: Path) -> bool:
    return (folder / "zarr.json").is_file() or (folder / ".zgroup").is_file()


def _groups_above(member: Path) -> list[Path]:
    """Also those above the store: MuData and SpatialData keep AnnData stores inside their own."""
    return [folder for folder in member.parents if _is_group(folder)]


def _is_consolidated(group: Path) -> bool:
    document = FsPath.parse(group).document("zarr.json")
    return (group / ".zmetadata").exists() or bool(document.get("consolidated_metadata"))


def _drop_consolidated(group: Path, partial_in: FsPath) -> None:
    place = FsPath.parse(group)
    (group / ".zmetadata").unlink(missing_ok=True)
    if (document := place.document("zarr.json")).pop("consolidated_metadata", None):
        put_file(
            place / "zarr.json", json.dumps(document, indent=2).encode(), partial_in=partial_in, sync=True
        )
    sync_folder(place.path)


def _consolidate(group: Path, partial_in: FsPath) -> None:
    store = _HoldingWrites(group)
    with warnings.catch_warnings():
        # The store's writer has heard already that its types and this metadata are outside the standard.
        warnings.simplefilter("ignore")
        zarr.consolidate_metadata(store)
    for key, content in store.held.items():
        put_file(FsPath.parse(group) / key, content, partial_in=partial_in, sync=True)
    sync_folder(str(group))


class _HoldingWrites(LocalStore):
    """Zarr does not sync, so a power cut could leave the group's own metadata empty."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.held: dict[str, bytes] = {}

    async def set(self, key: str, value: Buffer) -> None:
        self.held[key] = value.to_bytes()
