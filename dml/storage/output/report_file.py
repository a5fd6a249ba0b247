"""Writing a report: one file, which replaces nothing but an earlier report."""

import json
import os
import secrets

from dml.storage.fs.targets import MANIFEST, Target, nearest_folder, needs_overwrite
from dml.storage.output.drafts import naming_path_in_errors

GENERATOR = '<meta name="generator" content="dml">'


def check_page(target: str | os.PathLike[str], *, overwrite: bool) -> None:
    place = Target.parse(target)
    if not place.path.lower().endswith((".html", ".htm")):
        raise ValueError(f"Cannot write {place}: the name of a report ends in .html.")
    if place.is_local:
        parent = nearest_folder(place.path)
        if not (os.path.isdir(parent) and os.access(parent, os.W_OK | os.X_OK)):
            raise PermissionError(f"Cannot write {place}: {parent} is not a writable folder.")
    elif place.fs.is_read_only:
        raise ValueError(f"Cannot write {place}: a web server can only be read.")
    if not place.fs.exists(place.path):
        return
    head = place.fs.cat_file(place.path, start=0, end=200) if place.fs.isfile(place.path) else b""
    if GENERATOR.encode() not in head:
        raise FileExistsError(f"{place} exists and is not a report, so dml will not replace it.")
    if not overwrite:
        raise needs_overwrite(place)


def put_page(target: str | os.PathLike[str], page: str) -> None:
    """The file appears whole or not at all."""
    place, content = Target.parse(target), page.encode(errors="backslashreplace")
    parent, _, name = place.path.rpartition("/")
    folder = Target(place.fs, parent or "/")
    place.fs.makedirs(folder.path, exist_ok=True)
    manifest = folder.document(MANIFEST)
    # In an output folder it becomes a member, so that the folder can still be replaced.
    if name not in manifest.get("members", [name]):
        manifest["members"].append(name)
        _put_whole(folder / MANIFEST, json.dumps(manifest, indent=1).encode())
    _put_whole(place, content)


def _put_whole(place: Target, content: bytes) -> None:
    if not place.is_local:
        place.fs.pipe_file(place.path, content)
        return
    partial = f"{place.path}.dml-partial-{secrets.token_hex(4)}"
    try:
        with naming_path_in_errors(place.path):
            place.fs.pipe_file(partial, content)
        os.replace(partial, place.path)
    finally:
        if os.path.exists(partial):
            os.remove(partial)
