"""File systems for URLs, with retries and no credentials in errors. Every URL goes through `connect`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from glob import escape
from typing import Any
from urllib.parse import parse_qsl

import fsspec
import fsspec.config
from fsspec.archive import AbstractArchiveFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from dml.storage.fs.extras import require
from dml.storage.fs.redaction import without_secrets
from dml.storage.fs.retrying import Diagnose, attempt, final_failure, gcs_failure, s3_failure, web_failure

# The requests that one process has under way at most.
CONNECTIONS = 64

_WEB = frozenset({"http", "https"})
_BUCKETS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_PACKAGES = _BUCKETS | dict.fromkeys(_WEB, "aiohttp")
_DIAGNOSES: dict[str | None, Diagnose] = {"s3fs": s3_failure, "gcsfs": gcs_failure, "aiohttp": web_failure}
# A web server that sends nothing for this long has failed. s3fs and gcsfs have limits of their own.
_SILENT_SECONDS = 30

# A protocol name is the only way to choose the class at the end of a chain such as zip://::s3://.
OWN_S3 = "dml-s3"
fsspec.register_implementation(OWN_S3, "dml.storage.fs.s3.SingleAttemptS3", clobber=True)


def connect(url: str, options: Mapping[str, Any] | None = None, *, is_folder: bool = True) -> tuple[Any, str]:
    """The file system of a path or URL, and the path within it. `options` override fsspec's configuration."""
    links = url.split("::")
    protocols = [link.partition("://")[0] for link in links if "://" in link]
    options = dict(options or {})
    if not protocols or protocols == ["file"]:
        if options:
            raise ValueError("storage_options apply only to a URL, such as s3://bucket/data.zarr.")
        return fsspec.url_to_fs(url)
    for protocol in _PACKAGES.keys() & protocols:
        require(_PACKAGES[protocol], f"A URL that starts with {protocol}://")
    protocol, given = protocols[-1], [url, options.copy()]
    if protocol in _BUCKETS and ":" in links[-1].split("/")[2] and "://arn:" not in links[-1]:
        raise ValueError(f"Give the credentials for {without_secrets(url)} as storage options, not in it.")
    if is_folder and len(links) == 1 and protocol in _WEB and "?" in url:
        # Names are appended to a folder's path, and the signature must come after them.
        links[0], _, query = url.partition("?")
        options["params"] = parse_qsl(query, keep_blank_values=True)
    own = OWN_S3 if _BUCKETS.get(protocol) == "s3fs" else protocol
    links[-1] = links[-1].replace(f"{protocol}://", f"{own}://", 1)
    if len(links) > 1:
        options[own] = _with_defaults(protocol, options.pop(protocol, {}))
    else:
        options = _with_defaults(protocol, options)
    call = partial(fsspec.url_to_fs, "::".join(links), **options)
    system, path = attempt(call, url, given, _diagnose_for(protocol))
    return system if isinstance(system, LocalFileSystem) else RemoteFileSystem(system), path


def blocking_version(system: Any) -> Any:
    """A user's file system, which may be asynchronous, as one that any thread can call.

    An asynchronous one is made anew, with the defaults of `connect`.
    """
    system = getattr(system, "sync_fs", system)
    if not system.async_impl:
        return system
    kind, protocol = type(system), _protocol(system)
    if protocol == "s3" and kind is fsspec.get_filesystem_class(protocol):
        kind = fsspec.get_filesystem_class(OWN_S3)
    return kind(
        *system.storage_args, **_with_defaults(protocol, system.storage_options | {"asynchronous": False})
    )


def _protocol(system: Any) -> str:
    return str(system.protocol if isinstance(system.protocol, str) else system.protocol[0])


def _diagnose_for(protocol: str) -> Diagnose:
    return _DIAGNOSES.get(_PACKAGES.get(protocol), final_failure)


def _with_defaults(protocol: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if protocol not in _PACKAGES:
        return dict(options)
    names = sorted(name for name in _PACKAGES if _PACKAGES[name] == _PACKAGES[protocol])
    configured = {key: value for name in names for key, value in fsspec.config.conf.get(name, {}).items()}
    # With cached listings, an object that was written later would seem absent.
    chosen = {**configured, **options, "use_listings_cache": False}
    if protocol in _WEB:
        from aiohttp import ClientTimeout

        # The default limits the whole request, which cuts off a long download.
        timeout = ClientTimeout(total=None, sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
        chosen["client_kwargs"] = {"timeout": timeout, **chosen.get("client_kwargs", {})}
    elif _BUCKETS[protocol] == "s3fs":
        # Every open file holds a block, by default of 50 MB.
        chosen.setdefault("default_block_size", 8 << 20)
        # Otherwise s3fs asks for each object's size before it reads it, and keeps ten connections.
        chosen.setdefault("max_concurrency", 1)
        chosen["config_kwargs"] = {"max_pool_connections": CONNECTIONS, **chosen.get("config_kwargs", {})}
    return chosen


class RemoteFileSystem:
    """Wraps a file system. Its errors show no secret, and no failure is mistaken for an absent file."""

    def __init__(self, system: Any) -> None:
        # An archive or a cache reads through another file system.
        carrier = getattr(getattr(system, "of", system), "fs", system)
        protocol = _protocol(carrier)
        self._system, self._on_web, self._diagnose = system, protocol in _WEB, _diagnose_for(protocol)
        if isinstance(system, AbstractArchiveFileSystem):
            # Build its table of contents now. While one thread does that, others would find members absent.
            system.ls("")

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFileSystem, (self._system,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteFileSystem) and self._system == other._system

    def __hash__(self) -> int:
        return hash(self._system)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._system, name)
        return partial(self._call, member) if callable(member) and not name.startswith("_") else member

    @property
    def has_buckets(self) -> bool:
        return _protocol(self._system) in _BUCKETS

    @property
    def is_read_only(self) -> bool:
        return self._on_web

    def url(self, path: str) -> str:
        """Without secrets. A path in an archive follows the archive's URL."""
        archive = getattr(getattr(self._system, "of", None), "full_name", None)
        if archive:
            return f"{without_secrets(archive)}/{path.lstrip('/')}"
        return without_secrets(self._system.unstrip_protocol(path))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        # A bucket has no folders. Its library would list it, or create a bucket whose name was mistyped.
        if not self.has_buckets:
            self._call(self._system.makedirs, path, exist_ok=exist_ok)

    def remove_files(self, paths: list[str]) -> None:
        """fsspec's `rm` would take a name such as run[1] for a pattern, and remove run1."""
        if plain := [path for path in paths if escape(path) == path]:
            self._call(self._system.rm, plain)
        for path in set(paths).difference(plain):
            self.rm_file(path)

    def rm(self, path: str, recursive: bool = False) -> None:
        """Unlike fsspec's, this never takes `path` for a pattern."""
        if escape(path) == path and not self.has_buckets:
            self._call(self._system.rm, path, recursive=recursive)
            return
        self.remove_files(self.find(path) if recursive else [path])
        for folder in [] if self.has_buckets else sorted(self.find(path, withdirs=True), reverse=True):
            self.rmdir(folder)

    def exists(self, path: str) -> bool:
        return self._kind(path) is not None

    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    def isdir(self, path: str) -> bool:
        # A web server describes a folder as a page of links.
        return self._call(self._system.isdir, path) if self._on_web else self._kind(path) == "directory"

    def open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        # A write that is repeated would add its bytes twice.
        diagnose = self._diagnose if "r" in mode else final_failure
        repeat = partial(attempt, url=self.url(path), given=self._given(path), diagnose=diagnose)
        return _RemoteFile(self._call(self._system.open, path, mode, **options), repeat)

    def _kind(self, path: str) -> str | None:
        """fsspec's `exists`, `isfile` and `isdir` answer False on any error, even a refused password."""
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def _call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        path = arguments[0] if arguments else ""
        path = path[0] if isinstance(path, list) and path else path
        call = partial(method, *arguments, **keywords)
        return attempt(call, self.url(str(path)), self._given(str(path)), self._diagnose)

    def _given(self, path: str) -> Any:
        return [self._system.storage_options, path if "://" in path else ""]


class _RemoteFile:
    """An open file, with the errors and retries of its file system."""

    def __init__(self, file: Any, attempt: Callable[..., Any]) -> None:
        self._file, self._attempt = file, attempt

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._file, name)
        if name in ("read", "read1", "readinto", "readinto1", "readline", "write", "flush", "close"):
            return lambda *arguments: self._attempt(partial(member, *arguments))
        return member

    def __enter__(self) -> "_RemoteFile":
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        file = self._file
        if failed and isinstance(file, AbstractBufferedFile) and file.writable():
            # Closing it would upload the part that was written.
            file.closed = True
            with suppress(OSError):
                self._attempt(file.discard)
        self.close()
