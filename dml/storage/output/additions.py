"""Add members to a Zarr group that someone else wrote, so that it opens whenever the process dies.

Members are written in a hidden folder and then renamed into place. Consolidated metadata is removed before
the renames and written again after them, so it never describes what is not there.
"""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import zarr

from dml.storage.fs.paths import FsPath, put_file
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.output.discarding import discard
from dml.storage.output.publish import work_folder
from dml.storage.output.targets import needs_overwrite, overlaps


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
) -> Iterator[tuple[SharedFolder, zarr.Group]]:
    """Lend an empty group, whose `members` move into `store` if the block ends well.

    A member is "group/name". Old ones all leave before the first new one comes, so two runs never mix.
    """
    root = check_additions(store, members, overwrite=overwrite)
    folder, parent = Path(root.path), os.path.dirname(root.path)
    # Readers warn of strange folders in a store, so the work is done beside it if a rename can reach.
    beside = not os.path.ismount(folder) and os.access(parent, os.W_OK | os.X_OK)
    work = work_folder(root if beside else root / "draft")
    hidden = Path(work.root.path)
    try:
        work.create()
        yield work, zarr.create_group(hidden / "new", zarr_format=3 if (folder / "zarr.json").exists() else 2)
        work.check_visible()
        check_additions(store, members, overwrite=overwrite)
        holders = dict.fromkeys(group for member in members for group in _groups_above(folder / member))
        consolidated = [group for group in holders if _drop_consolidated(group, work.root)]
        try:
            _move_in(hidden, folder, members)
        finally:
            for group in sorted(consolidated, reverse=True):
                _consolidate(group)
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
    done = []
    try:
        for old, new in dict.fromkeys(moves):
            os.rename(old, new)
            done.append((old, new))
    except BaseException:
        for old, new in reversed(done):
            os.rename(new, old)
        raise


def _is_group(folder: Path) -> bool:
    return (folder / "zarr.json").is_file() or (folder / ".zgroup").is_file()


def _groups_above(member: Path) -> list[Path]:
    """Also those above the store: MuData and SpatialData keep AnnData stores inside their own."""
    return [folder for folder in member.parents if _is_group(folder)]


def _drop_consolidated(group: Path, partial_in: FsPath) -> bool:
    """Whether the group had consolidated metadata."""
    if (group / ".zmetadata").exists():
        (group / ".zmetadata").unlink()
        return True
    file = group / "zarr.json"
    document = json.loads(file.read_bytes()) if file.exists() else {}
    if not document.pop("consolidated_metadata", None):
        return False
    put_file(
        FsPath(partial_in.fs, file.as_posix()), json.dumps(document, indent=2).encode(), partial_in=partial_in
    )
    return True


def _consolidate(group: Path) -> None:
    with warnings.catch_warnings():
        # The store's writer has heard already that its types and this metadata are outside the standard.
        warnings.simplefilter("ignore")
        zarr.consolidate_metadata(str(group))
