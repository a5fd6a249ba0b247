"""A path on a disk or at a URL, together with the file system that reaches it."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from dml.storage.fs.remote import connect

# Ends the name of a local file until it is whole.
PARTIAL = ".partial"


@dataclass(frozen=True, repr=False)
class FsPath:
    """Its text shows no credentials, but a pickled copy takes them to the workers."""

    # fsspec's local file system, or a `RemoteFileSystem`.
    fs: Any
    path: str

    @staticmethod
    def parse(source: Any, storage_options: Mapping[str, Any] | None = None) -> "FsPath":
        """A local path becomes absolute and has its symbolic links resolved."""
        if isinstance(source, FsPath):
            return source
        if not isinstance(source, str | os.PathLike):
            raise TypeError(f"Expected a path or URL, got {type(source).__name__}.")
        text = os.fspath(source)
        if not text:
            raise ValueError("The path is empty.")
        if "::" in text:
            raise ValueError("Outputs and models need a plain path or URL, without '::'.")
        fs, path = connect(text, storage_options)
        if isinstance(fs, LocalFileSystem):
            path = PurePath(os.path.realpath(path)).as_posix()
        return FsPath(fs, path.rstrip("/") or "/")

    def __truediv__(self, name: str) -> "FsPath":
        return FsPath(self.fs, f"{self.path}/{name}") if name else self

    def __repr__(self) -> str:
        return self.path if self.is_local else self.fs.url(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "FsPath":
        return FsPath(self.fs, self.path.rpartition("/")[0] or "/")

    def exists(self) -> bool:
        self.fs.invalidate_cache(self.parent.path)
        return bool(self.fs.exists(self.path))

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

    def make_folder(self) -> None:
        self.fs.makedirs(self.path, exist_ok=True)

    def remove_file(self) -> None:
        self.fs.rm_file(self.path)

    def remove_folder(self) -> None:
        """With all that it holds, if it exists."""
        with suppress(FileNotFoundError):
            self.fs.rm(self.path, recursive=True)


def nearest_folder(path: str) -> str:
    """The deepest ancestor of a local path that exists."""
    return next(parent.as_posix() for parent in PurePath(path).parents if os.path.lexists(parent))


def path_text(source: Any) -> str:
    """A path or URL as text. A remote UPath has a text, but no file system path."""
    return str(source) if hasattr(source, "protocol") else os.fsdecode(source)


def split_query(url: str) -> tuple[str, str]:
    """A web address without its query, and the query with its "?". Other paths may hold "?" in a name."""
    path, mark, query = url.partition("?") if url.startswith(("http://", "https://")) else (url, "", "")
    return path, mark + query


def inside(folder: str, name: str) -> str:
    """The path or URL of `name` in `folder`. A web address keeps its query at the end."""
    path, query = split_query(folder)
    return f"{path.rstrip('/')}/{name}{query}"
