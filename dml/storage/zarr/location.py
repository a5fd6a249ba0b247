"""From a path or URL to a Zarr array or group, opened read-only."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.store import Store
from zarr.errors import NodeTypeValidationError
from zarr.storage import FsspecStore, LocalStore, MemoryStore, ZipStore

from dml.storage.fs.paths import FsPath, path_text
from dml.storage.fs.redaction import failure
from dml.storage.fs.remote import RemoteFileSystem, blocking_version, connect
from dml.storage.opening import Opening
from dml.storage.versions import check_all
from dml.storage.zarr.url_store import NODE_FILES, UrlStore

Node: TypeAlias = zarr.Array | zarr.Group


@dataclass(frozen=True, repr=False)
class ZarrPath:
    """A path within a store. Its text holds no credentials, so messages may show it."""

    store: Store
    path: str = ""
    opening: Opening = field(default_factory=Opening, compare=False)

    def __repr__(self) -> str:
        return _address(self.store, self.path) or f"{type(self.store).__name__}/{self.path}"

    @property
    def is_remote(self) -> bool:
        """Whether a read may have to wait for a network."""
        return not isinstance(innermost(self.store), LocalStore | ZipStore | MemoryStore)

    def key(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

    def child(self, name: str) -> "ZarrPath":
        return replace(self, path=self.key(name.strip("/")).strip("/"))

    def parent(self) -> "ZarrPath | None":
        store = self.store
        if self.path:
            return replace(self, path=self.path.rpartition("/")[0])
        if type(store) is LocalStore:
            return replace(self, store=LocalStore(store.root.parent, read_only=True))
        if isinstance(store, UrlStore) and (above := store.parent()) is not None:
            return replace(self, store=above)
        return None

    def locations(self) -> set[str]:
        address = _address(self.store, self.path)
        return {address} if address else set()

    def expect_node(self) -> None:
        """Start fetching the metadata for `node`, so that the requests for several nodes overlap."""
        if isinstance(self.store, UrlStore):
            self.store.expect_node(self.path)

    def node(self) -> "Node | None":
        """What is stored here, by its own metadata: a consolidated copy may be stale or unreadable."""
        node = self._stored_node()
        # Names that seem absent, or of another length, may be those of a store that took this one's place.
        if node is None or not self.is_remote:
            check_all(self.opening.versions)
        return node

    def _stored_node(self) -> "Node | None":
        with self.explaining("the Zarr metadata"):
            try:
                return zarr.open_array(self.store, path=self.path, mode="r")
            except (FileNotFoundError, NodeTypeValidationError, zarr.errors.ContainsGroupError):
                pass
            try:
                return zarr.open_group(self.store, path=self.path, mode="r", use_consolidated=False)
            except FileNotFoundError:
                return None

    def node_if_allowed(self) -> "Node | None":
        """For a place above the one that the user named, where the credentials may not reach."""
        try:
            return self.node()
        except PermissionError:
            return None

    @contextmanager
    def explaining(self, what: str) -> Iterator[None]:
        """Turn a failure into an OSError that names the place. The original may quote credentials."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            options = getattr(getattr(innermost(self.store), "fs", None), "storage_options", None)
            raise failure(f"Cannot read {what} of {self}", error, options) from None


def locate(source: Any, storage_options: Mapping[str, Any] | None = None) -> ZarrPath:
    """The place of a path, URL, Zarr store, array or group, valid in any working directory."""
    if isinstance(source, zarr.Array | zarr.Group):
        return replace(locate(source.store, storage_options), path=source.path)
    if isinstance(source, FsPath):
        return locate(source.path) if source.is_local else ZarrPath(UrlStore(source.fs, source.path))
    if not isinstance(source, Store):
        text = path_text(source)
        if not text:
            raise ValueError("The path is empty.")
        if "://" in text and not text.startswith("file://"):
            return _remote(text, dict(storage_options or getattr(source, "storage_options", {})))
    if storage_options:
        raise ValueError("storage_options apply only to a URL, such as s3://bucket/data.zarr.")
    if type(source) is LocalStore:
        return ZarrPath(LocalStore(source.root.absolute(), read_only=True))
    if type(source) is ZipStore and source.path is not None:
        # Unpickling a store that was opened for writing would empty the archive.
        return ZarrPath(_zip_store(source.path.absolute()))
    if isinstance(source, Store):
        return ZarrPath(_for_any_loop(source))
    if text.startswith("file://"):
        text = text.removeprefix("file://").removeprefix("localhost")
        text = text if os.path.exists(text) else unquote(text)
    return _local(Path(text).expanduser().resolve())


def metadata_file(array: "zarr.Array[Any]") -> str:
    return "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"


def location_of(node: Node) -> set[str]:
    """The absolute path or URL of an array or group, if it has one."""
    return ZarrPath(node.store, node.path).locations()


def _for_any_loop(store: Store) -> Store:
    """`store`, or a copy that needs no particular event loop.

    The connections of an FsspecStore belong to Zarr's loop, and dml calls stores on its own.
    """
    if type(store) is FsspecStore:
        return UrlStore(RemoteFileSystem(blocking_version(store.fs)), store.path)
    if not isinstance(innermost(store), FsspecStore):
        return store
    store = copy(store)
    if isinstance(store, FsspecStore):
        store.fs = AsyncFileSystemWrapper(blocking_version(store.fs), asynchronous=True)
    vars(store).update({name: _for_any_loop(inner) for name, inner in _wrapped(store).items()})
    return store


def _local(path: Path) -> ZarrPath:
    if path.is_dir():
        return ZarrPath(LocalStore(path, read_only=True))
    if path.name in NODE_FILES and path.is_file():
        return _local(path.parent)
    if path.parent.name in ("obs", "var") and path.parent.is_dir() and not path.exists():
        # Probably a mistyped column of AnnData. `find_matrix` then raises an error that lists the columns.
        return _local(path.parent).child(path.name)
    file = next((part for part in (path, *path.parents) if part.is_file()), None)
    if file is None:
        raise FileNotFoundError(f"No such file or directory: {path}")
    place = ZarrPath(_zip_store(file))
    # `zip -r` puts the store in a folder.
    with zipfile.ZipFile(file) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist()} - {"__MACOSX"}
    member = path.relative_to(file).parts
    if len(tops) == 1 and tops.isdisjoint([*NODE_FILES, *member[:1]]):
        place = place.child(tops.pop())
    return place.child("/".join(member))


def _zip_store(file: Path) -> ZipStore:
    if not zipfile.is_zipfile(file):
        raise ValueError(f"{file} is not a Zarr store: expected a directory or a complete, closed zip file.")
    return ZipStore(file, mode="r")


def _remote(url: str, options: dict[str, Any]) -> ZarrPath:
    if url.partition("?")[0].endswith(".zip") and "::" not in url:
        url, options = f"zip://::{url}", {url.partition("://")[0]: options}
    system, path = connect(url, options)
    return ZarrPath(UrlStore(system, path)) if isinstance(system, RemoteFileSystem) else _local(Path(path))


def innermost(store: Store) -> Store:
    """The store inside any wrappers."""
    return next(map(innermost, _wrapped(store).values()), store)


def _wrapped(store: Store) -> dict[str, Store]:
    return {name: member for name, member in vars(store).items() if isinstance(member, Store)}


def _address(store: Store, path: str) -> str | None:
    store = innermost(store)
    if isinstance(store, LocalStore):
        return str((store.root / path).resolve())
    if isinstance(store, ZipStore) and store.path is not None:
        return str(store.path.resolve() / path)
    if isinstance(store, FsspecStore):
        store = UrlStore(RemoteFileSystem(getattr(store.fs, "sync_fs", store.fs)), store.path)
    if not isinstance(store, UrlStore):
        return None
    url = store.fs.url(store.path_of(path)).rstrip("/")
    return str(Path(url.removeprefix("file://")).resolve()) if url.startswith("file://") else url
