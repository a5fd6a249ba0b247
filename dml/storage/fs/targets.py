"""Where an output may go: what may be replaced, and what must never be."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from fsspec.core import split_protocol, strip_protocol
from fsspec.implementations.local import LocalFileSystem

from dml.storage.fs.redaction import without_secrets
from dml.storage.fs.remote import connect

# Lists the members of a folder of results.
MANIFEST = "dml.json"
# Starts the name of a file that is there for as long as an output is being written.
UNFINISHED = ".dml-unfinished-"
# The files that make a folder open as something.
METADATA = frozenset({MANIFEST, "zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"})

_CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*(\.\w+\.partial)?")
_WRITTEN_CHUNK = re.compile(r"/c(/\d+)+$")
_FILE_BROWSER_LITTER = frozenset({".DS_Store", "Thumbs.db"})


@dataclass(frozen=True, repr=False)
class Target:
    """A place for an output. A local path is absolute and has its symbolic links resolved."""

    # fsspec's local file system, or a `Remote`.
    fs: Any
    path: str

    @classmethod
    def parse(cls, target: Any, storage_options: Mapping[str, Any] | None = None) -> "Target":
        if isinstance(target, Target):
            return target
        if not isinstance(target, str | os.PathLike):
            raise TypeError(f"Expected a path or URL, got {type(target).__name__}.")
        text = os.fspath(target)
        if not text:
            raise ValueError("The path is empty.")
        if "::" in text:
            raise ValueError("Outputs and models need a plain path or URL, without '::'.")
        fs, path = connect(text, storage_options)
        if isinstance(fs, LocalFileSystem):
            path = PurePath(os.path.realpath(path)).as_posix()
        return cls(fs, path.rstrip("/") or "/")

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def __truediv__(self, name: str) -> "Target":
        return Target(self.fs, f"{self.path}/{name}") if name else self

    def __repr__(self) -> str:
        """The path or URL, without any credentials that it was given with."""
        return self.path if self.is_local else self.fs.url(self.path)

    def names(self) -> list[str]:
        """What this folder holds; nothing if it is absent or a file."""
        self.fs.invalidate_cache(self.path)
        if not self.fs.isdir(self.path):
            return []
        paths = (path.rstrip("/") for path in self.fs.ls(self.path, detail=False))
        return sorted(path.rpartition("/")[2] for path in paths if path != self.path)

    def document(self, name: str) -> dict[str, Any]:
        """The JSON object in a file of this folder; empty if there is none."""
        try:
            content = json.loads(self.fs.cat_file((self / name).path))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError, ValueError):
            return {}
        return content if isinstance(content, dict) else {}


def check_target(target: Target, *, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    """Raise unless an output can go to `target` and destroy nothing but, with `overwrite`, an earlier one."""
    if target.path.lower().endswith(".zip"):
        raise ValueError(f"Cannot write {target}: outputs are folders. Write a folder and zip it afterwards.")
    if target.path.lower().endswith((".csv", ".tsv", ".parquet", ".npy", ".h5", ".h5ad", ".nc")):
        raise ValueError(
            f"Cannot write {target}: outputs are Zarr stores or folders, so name it like out.zarr."
        )
    for location in inputs:
        if overlaps(target, location):
            raise ValueError(
                f"Cannot write {target}: it is, holds or lies inside the input "
                f"{without_secrets(location)}. Choose another output."
            )
    if target.is_local:
        _check_local(target)
    else:
        _check_remote(target)
    if target.fs.isfile(target.path):
        raise FileExistsError(f"{target} exists and is a file, which dml never replaces.")
    exists = bool(target.names())
    _check_enclosing_stores(target, exists)
    if not exists:
        return
    if (stranger := _first_stranger(target)) and not _holds_only_late_chunks(target):
        raise FileExistsError(
            f"{target} exists and holds {stranger.path.removeprefix(target.path + '/')!r}, which is no part "
            "of a Zarr store or an earlier output, so dml will not replace it. Choose another output."
        )
    if not overwrite:
        raise needs_overwrite(target)


def inside(folder: str, name: str) -> str:
    """The path or URL of `name` in `folder`. A web address keeps its query at the end."""
    path, mark, query = (
        folder.partition("?") if folder.startswith(("http://", "https://")) else (folder, "", "")
    )
    return f"{path.rstrip('/')}/{name}{mark}{query}"


def nearest_folder(path: str) -> str:
    """The deepest ancestor of a local path that exists."""
    return next(parent.as_posix() for parent in PurePath(path).parents if os.path.lexists(parent))


def _check_local(target: Target) -> None:
    if os.path.ismount(target.path) or PurePath(os.getcwd()).is_relative_to(target.path):
        raise FileExistsError(
            f"Cannot write {target}: an output takes the place of its folder, and this one is a mount point "
            "or holds the working directory. Name a new folder inside it."
        )
    parent = nearest_folder(target.path)
    if not os.path.isdir(parent):
        raise NotADirectoryError(f"Cannot write {target}: {parent} is not a folder.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write {target}: {parent} is not writable.")


def _check_remote(target: Target) -> None:
    if target.fs.is_read_only:
        raise ValueError(f"Cannot write {target}: a web server can only be read.")
    if target.fs.has_buckets and "/" not in target.path:
        raise ValueError(f"Cannot write {target}: it is a whole bucket. Name a folder inside it.")


def _check_enclosing_stores(target: Target, exists: bool) -> None:
    group = target
    while parent := group.path.rpartition("/")[0]:
        group = Target(target.fs, parent)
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


def _holds_only_late_chunks(target: Target) -> bool:
    """An upload that is under way when a job fails may arrive after its output was cleared away."""
    names = [] if target.is_local else target.names()
    if names == ["c"]:
        return all(map(_WRITTEN_CHUNK.search, target.fs.find(target.path)))
    return bool(names) and all(_holds_only_late_chunks(target / name) for name in names)


def _first_stranger(folder: Target) -> Target | None:
    """Something in `folder` that belongs neither to a Zarr hierarchy nor to an output of dml."""
    names = [name for name in folder.names() if name not in _FILE_BROWSER_LITTER]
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
        if stranger := _first_stranger(member):
            return stranger
    return None


def overlaps(target: Target, location: str) -> bool:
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
    """Compares files, not names, so as to see through links, bind mounts and case-blind disks."""
    places = {PurePath(inner), PurePath(os.path.realpath(inner))}
    ancestors = places.union(*(place.parents for place in places))
    return os.path.exists(outer) and any(
        os.path.exists(ancestor) and os.path.samefile(ancestor, outer) for ancestor in ancestors
    )


def needs_overwrite(target: Target) -> FileExistsError:
    return FileExistsError(f"{target} exists. Replace it with overwrite=True (--overwrite).")


def path_text(source: Any) -> str:
    """A path or URL as text. A remote UPath has a text, but no file system path."""
    return str(source) if hasattr(source, "protocol") else os.fsdecode(source)
