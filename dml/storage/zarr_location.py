"""From a path or URL to a Zarr array or group, opened read-only."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import zarr
from zarr.abc.store import Store
from zarr.errors import NodeTypeValidationError
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

Node: TypeAlias = zarr.Array | zarr.Group

_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


@dataclass(frozen=True, repr=False)
class Place:
    """A path within a store. Its text holds no credentials, so messages may show it."""

    store: Store
    path: str = ""

    def __repr__(self) -> str:
        return without_secrets(_address(self.store, self.path) or f"{type(self.store).__name__}/{self.path}")

    def key(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

    def child(self, name: str) -> "Place":
        return replace(self, path=self.key(name.strip("/")).strip("/"))

    def parent(self) -> "Place | None":
        store = self.store
        if self.path:
            return Place(store, self.path.rpartition("/")[0])
        if type(store) is LocalStore:
            return Place(LocalStore(store.root.parent, read_only=True))
        if type(store) is FsspecStore and "/" in store.path.rpartition("://")[2].strip("/"):
            return Place(
                FsspecStore(store.fs, read_only=True, path=store.path.rstrip("/").rpartition("/")[0])
            )
        return None

    def locations(self) -> set[str]:
        address = _address(self.store, self.path)
        return {address} if address else set()

    def node(self) -> "Node | None":
        """What is stored here, by its own metadata: a consolidated copy may be stale or unreadable."""
        with self.explaining("the Zarr metadata"):
            try:
                return zarr.open_array(self.store, path=self.path, mode="r")
            except (FileNotFoundError, NodeTypeValidationError, zarr.errors.ContainsGroupError):
                pass
            try:
                return zarr.open_group(self.store, path=self.path, mode="r", use_consolidated=False)
            except FileNotFoundError:
                return None

    @contextmanager
    def explaining(self, what: str) -> Iterator[None]:
        """Turn a failure into an OSError that names the place. The original may quote credentials."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            options = getattr(_file_system(self.store), "storage_options", None)
            raise _failure(f"Cannot read {what} of {self}", error, options) from None


def locate(source: Any, storage_options: Mapping[str, Any] | None = None) -> Place:
    """The place of a path, URL, Zarr store, array or group, valid in any working directory."""
    if isinstance(source, zarr.Array | zarr.Group):
        return replace(locate(source.store, storage_options), path=source.path)
    if not isinstance(source, Store):
        # A remote UPath has a text, but no file system path.
        text = str(source) if hasattr(source, "protocol") else os.fsdecode(source)
        if not text:
            raise ValueError("The path is empty.")
        if "://" in text and not text.startswith("file://"):
            return _remote(text, dict(storage_options or getattr(source, "storage_options", {})))
    if storage_options:
        raise ValueError("storage_options apply only to a URL, such as s3://bucket/data.zarr.")
    if type(source) is LocalStore:
        return Place(LocalStore(source.root.absolute(), read_only=True))
    if type(source) is ZipStore and source.path is not None:
        # Unpickling a store that was opened for writing would empty the archive.
        return Place(_zip_store(source.path.absolute()))
    if isinstance(source, Store):
        return Place(source)
    if text.startswith("file://"):
        text = text.removeprefix("file://").removeprefix("localhost")
        text = text if os.path.exists(text) else unquote(text)
    return _local(Path(text).expanduser().resolve())


def location_of(node: Node) -> set[str]:
    """The absolute path or URL of an array or group, if it has one."""
    return Place(node.store, node.path).locations()


def without_secrets(text: str) -> str:
    """`text` without the user, password and query of any URL in it."""
    text = re.sub(r"://[^/\s]*@", "://", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def _local(path: Path) -> Place:
    if path.is_dir():
        return Place(LocalStore(path, read_only=True))
    if path.name in _METADATA_FILES and path.is_file():
        return _local(path.parent)
    if path.parent.name in ("obs", "var") and path.parent.is_dir() and not path.exists():
        # The error for a mistyped column of AnnData lists the others.
        return _local(path.parent).child(path.name)
    file = next((part for part in (path, *path.parents) if part.is_file()), None)
    if file is None:
        raise FileNotFoundError(f"No such file or directory: {path}")
    place = Place(_zip_store(file))
    # `zip -r` puts the store in a folder.
    with zipfile.ZipFile(file) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist()} - {"__MACOSX"}
    member = path.relative_to(file).parts
    if len(tops) == 1 and tops.isdisjoint([*_METADATA_FILES, *member[:1]]):
        place = place.child(tops.pop())
    return place.child("/".join(member))


def _zip_store(file: Path) -> ZipStore:
    if not zipfile.is_zipfile(file):
        raise ValueError(f"{file} is not a Zarr store: expected a directory or a complete, closed zip file.")
    return ZipStore(file, mode="r")


def _remote(url: str, options: dict[str, Any]) -> Place:
    label = without_secrets(url)
    if url.endswith(".zip") and "::" not in url:
        url, options = f"zip://::{url}", {url.partition("://")[0]: options}
    try:
        return Place(FsspecStore.from_url(url, storage_options=options, read_only=True))
    except Exception as error:
        raise _failure(f"Cannot open {label}", error, options) from None


def _failure(summary: str, error: Exception, options: Any) -> OSError:
    cause = without_secrets(f"{type(error).__name__}: {error}")
    for secret in _texts(options):
        cause = cause.replace(secret, "***")
    kind = next((kind for kind in (FileNotFoundError, PermissionError) if isinstance(error, kind)), OSError)
    return kind(f"{summary}. {cause}")


def _texts(options: Any) -> Iterator[str]:
    """The strings among storage options that are long enough to be credentials."""
    if isinstance(options, str) and len(options) > 3:
        yield options
    elif isinstance(options, Mapping | list | tuple):
        for value in options.values() if isinstance(options, Mapping) else options:
            yield from _texts(value)


def _innermost(store: Store) -> Store:
    # Zarr documents `_store` as the way to a wrapper's store.
    return _innermost(store._store) if isinstance(store, WrapperStore) else store


def _file_system(store: Store) -> Any:
    """The fsspec file system behind a store, if any, without the wrapper that makes it asynchronous."""
    system = getattr(_innermost(store), "fs", None)
    return getattr(system, "sync_fs", system)


def _address(store: Store, path: str) -> str | None:
    store = _innermost(store)
    if isinstance(store, LocalStore):
        return str((store.root / path).resolve())
    if isinstance(store, ZipStore) and store.path is not None:
        return str(store.path.resolve() / path)
    if isinstance(store, FsspecStore):
        system, inside = _file_system(store), f"{store.path.rstrip('/')}/{path}"
        archive = getattr(getattr(system, "of", None), "full_name", None)
        url = (f"{archive}/{inside.lstrip('/')}" if archive else system.unstrip_protocol(inside)).rstrip("/")
        return str(Path(url.removeprefix("file://")).resolve()) if url.startswith("file://") else url
    return None
