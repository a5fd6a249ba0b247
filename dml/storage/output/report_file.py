"""Writing a report: one file, which replaces nothing but an earlier report."""

import json
import os

from dml.storage.fs.paths import FsPath, put_file
from dml.storage.output.targets import MANIFEST, check_writable, needs_overwrite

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


def put_page(target: str | os.PathLike[str], page: str) -> None:
    """The file appears whole or not at all."""
    place = FsPath.parse(target)
    place.parent.make_folder()
    manifest = place.parent.document(MANIFEST)
    # In an output folder it becomes a member, so that the folder can still be replaced.
    if place.name not in manifest.get("members", [place.name]):
        manifest["members"].append(place.name)
        put_file(place.parent / MANIFEST, json.dumps(manifest, indent=1).encode())
    put_file(place, page.encode(errors="backslashreplace"))
