"""Paths and URLs with wildcards."""

import glob
import os
import re
from collections.abc import Mapping
from typing import Any

from dml.storage.fs.paths import path_text, split_query
from dml.storage.fs.redaction import without_secrets
from dml.storage.fs.remote import connect


def has_wildcard(text: str) -> bool:
    return re.search(r"[*?]|\[.+\]", text) is not None


def matches_of(source: Any, storage_options: Mapping[str, Any] | None = None) -> dict[str, str] | None:
    """The paths that a pattern stands for, in natural order, each under the names in it that matched.

    None if it is no pattern, or exists as it is. What follows the last name with a wildcard, such as a member
    of each store, is put after every match.
    """
    if not isinstance(source, str | os.PathLike) or "::" in (text := path_text(source)):
        return None
    path, query = split_query(text)
    is_url = "://" in path
    names = (path if is_url else path.replace(os.sep, "/")).split("/")
    # A URL's host and credentials are never patterns.
    wild = [end for end in range(3 if is_url else 0, len(names)) if has_wildcard(names[end])]
    options = storage_options or getattr(source, "storage_options", {})

    def exists(end: int) -> bool:
        fs, found = connect("/".join(names[: end + 1]) + query, options, is_folder=False)
        return bool(fs.exists(found))

    if (first := next((end for end in wild if not exists(end)), None)) is None:
        return None
    folder, pattern, rest = names[:first], names[first : wild[-1] + 1], names[wild[-1] + 1 :]
    fs, root = connect("/".join([*folder, ""]) + query or ".", options, is_folder=False)
    # What follows a file's name is a column or a dataset, which may have any title.
    if fs.isfile(root := root.rstrip("/")):
        return None
    root = root if is_url else os.path.realpath(root or "/").replace(os.sep, "/").rstrip("/")
    found = (match.rstrip("/")[len(root) + 1 :] for match in fs.glob("/".join([glob.escape(root), *pattern])))
    # As in a shell, hidden names are left out. Unfinished outputs have such names.
    shown = {tail for tail in found if tail and (pattern[-1][0] == "." or tail.rpartition("/")[2][0] != ".")}
    if not shown:
        raise FileNotFoundError(f"No file or store matches {without_secrets(text)}.")
    return {tail: "/".join([*folder, tail, *rest]) + query for tail in sorted(shown, key=_natural)}


def _natural(text: str) -> tuple[list[str | int], str]:
    """A key by which part-2 comes before part-10."""
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(re.split(r"([0-9]+)", text))], text
