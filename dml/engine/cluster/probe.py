"""Tell whether two machines see the same data at a path, from a few of its files."""

import asyncio
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_SAMPLED_FILES, _SAMPLED_BYTES = 4, 65_536
_ADVICE = "Data, and dml.scratch (--scratch), must be on storage that the client and all workers share."


def sample(store: str) -> dict[str, str]:
    """Digests of a store's metadata and first few chunks, or of the archive that holds it."""
    path = Path(store)
    named = (path / "zarr.json", path / ".zarray", path, *path.parents)
    digests = {}
    for file in (*islice(filter(os.path.isfile, named), 1), *islice(_files_in(store), _SAMPLED_FILES)):
        with suppress(OSError):
            digests[str(file)] = _digest(str(file))
    return digests


def difference(samples: dict[str, dict[str, str]]) -> str | None:
    """How this machine's view of the stores differs from their samples, as the rest of a sentence."""
    for store, digests in samples.items():
        for path, expected in digests.items():
            try:
                if _digest(path) != expected:
                    return f"sees other data at {store} than the client does: {path} differs. {_ADVICE}"
            except OSError as error:
                return f"cannot see {store} ({error.strerror}: {path}). {_ADVICE}"
    return None


async def difference_on_worker(samples: dict[str, dict[str, str]]) -> str | None:
    """A slow disk must not hold up the worker's event loop."""
    return await asyncio.to_thread(difference, samples)


def _digest(path: str) -> str:
    """Of a file's size and start. Times and inodes differ between true copies."""
    with open(path, "rb") as file:
        return f"{hashlib.sha256(file.read(_SAMPLED_BYTES)).hexdigest()}-{file.seek(0, 2)}"


def _files_in(folder: str) -> Iterator[str]:
    """Lazily, unlike `os.walk`: a folder may hold millions of chunks."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith("."):
                yield from _files_in(entry.path) if entry.is_dir() else [entry.path]
