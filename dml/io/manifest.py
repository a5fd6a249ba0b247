"""What an output folder says of itself."""

from typing import Any

from dml.storage.fs.paths import FsPath
from dml.storage.output.targets import MANIFEST

FORMAT = 1
MODEL = "model.zarr"
SCORES = "scores.zarr"


def read_manifest(folder: FsPath) -> dict[str, Any]:
    """What a finished output folder says of itself; empty for anything else."""
    manifest = folder.document(MANIFEST)
    if "members" not in manifest:
        return {}
    if manifest.get("format") not in range(1, FORMAT + 1):
        raise ValueError(
            f"{folder} has output format {manifest.get('format')}, from dml {manifest.get('version')}. "
            f"This release reads up to format {FORMAT}; upgrade dml."
        )
    return manifest
