"""Writing a report: one file, which replaces nothing but an earlier report."""

import json
import os

from dml.storage.fs.locks import locked
from dml.storage.fs.paths import FsPath
from dml.storage.fs.whole_files import needs_overwrite, publish_file
from dml.storage.output.targets import MANIFEST, check_writable

GENERATOR = '<meta name="generator" content="dml">'


def check_page(target: str | os.PathLike[str], *, overwrite: bool) -> None:
    place = FsPath.parse(target)
    if not place.path.lower().endswith((".html", ".htm")):
        raise ValueError(f"Cannot write {place}: the name of a report ends in .html.")
    check_writable(place)
    if not place.exists():
        return
    head = place.fs.cat_file(place.path, start=0, end=200) if place.fs.isfile(place.path) else b""
    if GENERATOR.encode() not in head:
        raise FileExistsError(f"{place} exists and is not a report, so dml will not replace it.")
    if not overwrite:
        raise needs_overwrite(place)


def put_page(target: str | os.PathLike[str], page: str, *, overwrite: bool = False) -> None:
    """The file appears whole or not at all."""
    place = FsPath.parse(target)
    # Drawing may have taken long since the caller's check.
    check_page(target, overwrite=overwrite)
    if "members" in place.parent.document(MANIFEST):
        _list_as_member(place)
    publish_file(place, page.encode(errors="backslashreplace"), overwrite=overwrite)


def _list_as_member(place: FsPath) -> None:
    """So that the output folder which holds it can still be replaced."""
    with locked(place.parent):
        manifest = place.parent.document(MANIFEST)
        if place.name not in manifest.get("members", [place.name]):
            manifest["members"].append(place.name)
            publish_file(place.parent / MANIFEST, json.dumps(manifest, indent=1).encode(), overwrite=True)
