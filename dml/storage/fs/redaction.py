"""Messages without credentials."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

# A password may hold "/" and "@". Digits after the colon are a port.
_USER = re.compile(r"://((?:[^/\s:]*:(?!:|\d*(?:/|\s|$))[^\s?]*|[^/\s?]*))@")
_QUERY = re.compile(r"(://[^\s?]*)\?([^\s'\"]*)")
# The values of these options help to explain an error, and are not credentials.
_PLAIN_OPTIONS = ("endpoint_url", "region_name", "target_protocol", "fo")
_KINDS = FileNotFoundError, PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError


def without_secrets(text: str) -> str:
    """`text` without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("://", text))


def failure(summary: str, error: BaseException, given: Any = None) -> OSError:
    """`error` as an OSError of the same kind, which quotes no secret of the URLs and options in `given`."""
    cause = without_secrets(str(error))
    for secret in sorted(_secrets(given), key=len, reverse=True):
        cause = cause.replace(secret, "***")
    kind = next((kind for kind in _KINDS if isinstance(error, kind)), OSError)
    return kind(f"{summary}. {type(error).__name__}: {cause}")


def _secrets(given: Any, is_plain: bool = False) -> Iterator[str]:
    """The strings that are long enough to be credentials."""
    if isinstance(given, Mapping):
        for name, value in given.items():
            yield from _secrets(value, name in _PLAIN_OPTIONS)
    elif isinstance(given, list | tuple):
        for value in given:
            yield from _secrets(value, is_plain)
    elif isinstance(given, str):
        parts: Iterable[str] = _private_parts(given) if is_plain or "://" in given else [given]
        yield from (form for part in parts for form in {part, unquote(part)} if len(form) > 3)


def _private_parts(url: str) -> Iterator[str]:
    if user := _USER.search(url):
        yield user[1].split(":", 1)[-1]
    if query := _QUERY.search(url):
        yield from (pair.split("=", 1)[-1] for pair in query[2].split("&"))
