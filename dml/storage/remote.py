"""From a URL to an fsspec file system that is safe to build on. Every URL goes through `connect`."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any
from urllib.parse import parse_qsl

import fsspec
import fsspec.config
from fsspec.archive import AbstractArchiveFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from dml.storage.extras import require
from dml.storage.redaction import failure, without_secrets

# The requests that one process has under way at most.
CONNECTIONS = 64

_WEB = frozenset({"http", "https"})
_BUCKETS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_PACKAGES = _BUCKETS | dict.fromkeys(_WEB, "aiohttp")
# The seconds before each further attempt at a web server. s3fs and gcsfs retry by themselves.
_PAUSES = 0.1, 0.4, 1.6, 3.2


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
    if len(links) > 1:
        options[protocol] = _completed(protocol, options.get(protocol, {}))
    else:
        options = _completed(protocol, options)
        if is_folder and protocol in _WEB and "?" in url:
            # Names are added to a folder's path, and its signature must follow them.
            url, _, query = url.partition("?")
            options["params"] = parse_qsl(query, keep_blank_values=True)
    on_web = protocol in _WEB
    system, path = _attempt(partial(fsspec.url_to_fs, url, **options), url, given, on_web)
    return system if isinstance(system, LocalFileSystem) else Remote(system, on_web), path


def adopted(system: Any) -> "Remote":
    """A file system of the user's, set up as `connect` would."""
    system = getattr(system, "sync_fs", system)
    protocol = system.protocol if isinstance(system.protocol, str) else system.protocol[0]
    if system.async_impl:
        options = _completed(protocol, {**system.storage_options, "asynchronous": False})
        system = type(system)(*system.storage_args, **options)
    return Remote(system, protocol in _WEB)


def _completed(protocol: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if protocol not in _BUCKETS:
        return dict(options)
    names = [name for name in _BUCKETS if _BUCKETS[name] == _BUCKETS[protocol]]
    configured = {key: value for name in names for key, value in fsspec.config.conf.get(name, {}).items()}
    # By a remembered listing, an object that came later is absent.
    chosen = {**configured, **options, "use_listings_cache": False}
    if _BUCKETS[protocol] == "s3fs":
        # Every open file holds a block, by default of 50 MB.
        chosen.setdefault("default_block_size", 8 << 20)
        # Otherwise s3fs asks for each object's size before it reads it, and keeps ten connections.
        chosen.setdefault("max_concurrency", 1)
        chosen["config_kwargs"] = {"max_pool_connections": CONNECTIONS, **chosen.get("config_kwargs", {})}
    return chosen


class Remote:
    """Stands for a file system. Its errors show no secret, and a failure never passes for an absent file."""

    def __init__(self, system: Any, on_web: bool) -> None:
        self._system, self._on_web = system, on_web
        if isinstance(system, AbstractArchiveFileSystem):
            # While one thread builds its table of contents, another finds members absent.
            system.ls("")

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self._system, self._on_web)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Remote) and self._system == other._system

    def __hash__(self) -> int:
        return hash(self._system)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._system, name)
        return partial(self._call, member) if callable(member) and not name.startswith("_") else member

    @property
    def has_buckets(self) -> bool:
        own = self._system.protocol
        return not _BUCKETS.keys().isdisjoint([own] if isinstance(own, str) else own)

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

    def exists(self, path: str) -> bool:
        return self._kind(path) is not None

    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    def isdir(self, path: str) -> bool:
        # A web server describes a folder as a page of links.
        return self._call(self._system.isdir, path) if self._on_web else self._kind(path) == "directory"

    def open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        attempt = partial(_attempt, url=self.url(path), given=self._given(path), on_web=self._on_web)
        return _RemoteFile(self._call(self._system.open, path, mode, **options), attempt)

    def _kind(self, path: str) -> str | None:
        """fsspec's own tests answer no to any error."""
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def _call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        path = arguments[0] if arguments else ""
        path = path[0] if isinstance(path, list) and path else path
        call = partial(method, *arguments, **keywords)
        return _attempt(call, self.url(str(path)), self._given(str(path)), self._on_web)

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


def _attempt(call: Callable[[], Any], url: str, given: Any, on_web: bool) -> Any:
    for attempt in count():
        try:
            return call()
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            cause, may_pass = _web_failure(error) if on_web else (error, False)
            explained = failure(f"A request to {without_secrets(url)} failed", cause, given)
        # Raised here, it does not carry the original as its context.
        if not may_pass or attempt == len(_PAUSES):
            raise explained
        time.sleep(_PAUSES[attempt])


def _web_failure(error: BaseException) -> tuple[BaseException, bool]:
    """What really happened, and whether another attempt may succeed."""
    import aiohttp

    # When it asks for a size, fsspec reports every failure as an absent file.
    while isinstance(error, FileNotFoundError) and isinstance(error.__cause__, aiohttp.ClientError | OSError):
        error = error.__cause__
    if isinstance(error, aiohttp.ClientResponseError):
        kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
        answer = kinds.get(error.status, OSError)(f"HTTP status {error.status}, {error.message}")
        return answer, error.status >= 500 or error.status in (408, 429)
    is_passing = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | TimeoutError)
    return error, is_passing and not isinstance(error, aiohttp.ClientSSLError)
