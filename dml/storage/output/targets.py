"""Where an output may go: what may be replaced, and what must never be."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath

from fsspec.core import split_protocol, strip_protocol

from dml.storage.fs.paths import FsPath, nearest_folder
from dml.storage.fs.redaction import without_secrets
from dml.storage.fs.whole_files import needs_overwrite

# Lists the members of a folder of results.
MANIFEST = "dml.json"
# Starts the name of a file that is there for as long as an output is being written.
UNFINISHED = ".dml-unfinished-"
# The files that make a folder open as something.
METADATA = frozenset({MANIFEST, "zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"})

# Names that promise a format which dml does not write.
_UNWRITTEN = (".npy", ".h5", ".h5ad", ".nc", ".pq", ".xlsx", ".csv.gz", ".tsv.gz")
_CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*(\.\w+\.partial)?")
_WRITTEN_CHUNK = re.compile(r"/c(/\d+)+$")
# File browsers leave these in any folder that they show.
_IGNORED_FILES = frozenset({".DS_Store", "Thumbs.db"})


def check_target(target: FsPath, *, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    """Raise unless an output can go to `target` and destroy nothing but, with `overwrite`, an earlier one."""
    if target.path.lower().endswith(".zip"):
        raise ValueError(f"Cannot write {target}: outputs are folders. Write a folder and zip it afterwards.")
    if table_suffix(target):
        raise ValueError(f"Cannot write {target}: this output is no table, so name it like out.zarr.")
    if target.path.lower().endswith(_UNWRITTEN):
        raise ValueError(
            f"Cannot write {target}: outputs are Zarr stores or tables, so name it like out.zarr, "
            "out.parquet, out.csv or out.tsv."
        )
    _check_inputs(target, inputs)
    if target.is_local and (os.path.ismount(target.path) or Path.cwd().is_relative_to(target.path)):
        raise FileExistsError(
            f"Cannot write {target}: an output takes the place of its folder, and this one is a mount point "
            "or holds the working directory. Name a new folder inside it."
        )
    check_writable(target)
    if target.fs.isfile(target.path):
        raise FileExistsError(f"{target} exists and is a file, which dml never replaces.")
    exists = bool(target.names())
    _check_enclosing_stores(target, exists)
    if not exists:
        return
    if (foreign := _first_foreign_file(target)) and not _holds_only_late_chunks(target):
        raise FileExistsError(
            f"{target} exists and holds {foreign.path.removeprefix(target.path + '/')!r}, which is no part "
            "of a Zarr store or an earlier output, so dml will not replace it. Choose another output."
        )
    if not overwrite:
        raise needs_overwrite(target)


def table_suffix(target: FsPath) -> str | None:
    """What makes `target` the name of a table, if it is one."""
    return next(filter(target.path.lower().endswith, (".parquet", ".csv", ".tsv")), None)


def check_table_target(target: FsPath, *, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    """`check_target`, for an output that is one file."""
    _check_inputs(target, inputs)
    check_writable(target)
    _check_enclosing_stores(target, exists=False)
    if not target.exists():
        return
    if not target.fs.isfile(target.path):
        raise FileExistsError(f"{target} exists and is no plain file, so dml will not replace it.")
    if not overwrite:
        raise needs_overwrite(target)


def _check_inputs(target: FsPath, inputs: Iterable[str]) -> None:
    for location in inputs:
        if overlaps(target, location):
            raise ValueError(
                f"Cannot write {target}: it is, holds or lies inside the input "
                f"{without_secrets(location)}. Choose another output."
            )


def check_writable(target: FsPath) -> None:
    """Raise if no file or folder could be made at `target`."""
    if target.is_local:
        parent = nearest_folder(target.path)
        if not os.path.isdir(parent):
            raise NotADirectoryError(f"Cannot write {target}: {parent} is not a folder.")
        if not os.access(parent, os.W_OK | os.X_OK):
            raise PermissionError(f"Cannot write {target}: {parent} is not writable.")
    elif target.fs.is_read_only:
        raise ValueError(f"Cannot write {target}: a web server can only be read.")
    elif target.fs.has_buckets and "/" not in target.path:
        raise ValueError(f"Cannot write {target}: it is a whole bucket. Name a folder inside it.")


def _check_enclosing_stores(target: FsPath, exists: bool) -> None:
    group = target
    while parent := group.path.rpartition("/")[0]:
        group = FsPath(target.fs, parent)
        metadata = group.document("zarr.json") or group.document(".zarray") or group.document(".zgroup")
        if "shape" in metadata or "dml" in (metadata.get("attributes") or {}):
            raise ValueError(
                f"Cannot write {target}: it lies inside the store {group}. Choose another output."
            )
        # Above an object store's prefix, credentials may allow no reading.
        if not metadata and not target.is_local:
            return
        if exists and (metadata.get("consolidated_metadata") or group.document(".zmetadata")):
            raise FileExistsError(
                f"Cannot replace {target}: the consolidated metadata of {group} would still describe the "
                "old array. Choose another output."
            )


def _holds_only_late_chunks(target: FsPath) -> bool:
    """An upload that is under way when a job fails may arrive after its output was cleared away."""
    names = [] if target.is_local else target.names()
    if names == ["c"]:
        return all(map(_WRITTEN_CHUNK.search, target.fs.find(target.path)))
    return bool(names) and all(_holds_only_late_chunks(target / name) for name in names)


def _first_foreign_file(folder: FsPath) -> FsPath | None:
    """Something in `folder` that belongs neither to a Zarr hierarchy nor to an output of dml."""
    names = [name for name in folder.names() if name not in _IGNORED_FILES]
    if any(name.startswith(UNFINISHED) for name in names):
        return None
    node_type = folder.document("zarr.json").get("node_type")
    is_array = node_type == "array" or ".zarray" in names
    listed = folder.document(MANIFEST).get("members", [])
    # A damaged zarr.json says nothing of its type, and must not stop a store from being written again.
    is_damaged = "zarr.json" in names and node_type is None
    is_group = node_type == "group" or ".zgroup" in names or is_damaged or bool(listed)
    for name in names:
        member = folder / name
        if not (is_array or is_group):
            return member
        if name in METADATA or ((is_array or is_damaged) and _CHUNK_NAME.fullmatch(name)):
            continue
        if is_array or (name not in listed and (listed or folder.fs.isfile(member.path))):
            return member
        if foreign := _first_foreign_file(member):
            return foreign
    return None


def overlaps(target: FsPath, location: str) -> bool:
    """Whether `target` is, holds or lies inside the path or URL `location`, or what its members link to."""
    url = location.rpartition("::")[2]
    protocol = split_protocol(url)[0] or "file"
    own = target.fs.protocol
    if protocol not in ((own,) if isinstance(own, str) else own):
        return False
    path = strip_protocol(url)
    if not target.is_local:
        return PurePath(path).is_relative_to(target.path) or PurePath(target.path).is_relative_to(path)
    reached = [path]
    if os.path.isdir(path):
        with os.scandir(path) as members:
            reached += [member.path for member in members if member.is_symlink()]
    return any(_holds(target.path, place) or _holds(place, target.path) for place in reached)


def _holds(outer: str, inner: str) -> bool:
    """Compares inodes, because links, bind mounts and case-insensitive disks give a folder many names."""
    places = {PurePath(inner), PurePath(os.path.realpath(inner))}
    ancestors = places.union(*(place.parents for place in places))
    return os.path.exists(outer) and any(
        os.path.exists(ancestor) and os.path.samefile(ancestor, outer) for ancestor in ancestors
    )
