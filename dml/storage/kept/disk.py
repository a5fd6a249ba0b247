"""The part of a kept copy that memory cannot hold."""

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import NamedTuple

import psutil

from dml.numerics.arrays import Array

# The first two take memory that the system cannot reclaim. The others are shared, and have quotas.
_NO_LOCAL_DISK = (
    "tmpfs",
    "ramfs",
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "panfs",
    "wekafs",
    "cifs",
    "smb",
    "fuse.",
)


class DiskFile:
    """A file with no name, so the system frees it however the process ends. Threads may share it.

    It closes with its last reference and never before: a task that was cancelled may still be reading.
    """

    def __init__(self, folder: str) -> None:
        """In `folder` or, if that is not on a local disk, in the system's temporary folder."""
        if not (folder := next(filter(is_on_local_disk, (folder, tempfile.gettempdir())), "")):
            raise OSError("no local disk")
        self._folder, self._lock, self.size = folder, threading.Lock(), 0
        # Leave half, also when several workers fill one disk.
        self._least_free = shutil.disk_usage(folder).free // 2
        file = tempfile.TemporaryFile(prefix="dml-kept-", dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.descriptor = file.fileno()

    def append(self, data: Array, most: float) -> "OnDisk":
        """Raises `OSError` if the file would pass `most` bytes, or crowd the disk."""
        with self._lock:
            start, free = self.size, shutil.disk_usage(self._folder).free
            if start + len(data) > most or free - len(data) < self._least_free:
                raise OSError(f"no more room in {self._folder}")
            self.size += len(data)
        done = 0
        while done < len(data):
            done += os.pwrite(self.descriptor, data[done:].data, start + done)
        return OnDisk(self, start)


class OnDisk(NamedTuple):
    file: DiskFile
    start: int

    def read_into(self, data: Array) -> Array:
        done = 0
        while done < len(data):
            if not (count := os.preadv(self.file.descriptor, [data[done:].data], self.start + done)):
                raise OSError("The file of the kept copy is cut short")
            done += count
        return data


def is_on_local_disk(folder: str) -> bool:
    path = Path(folder).resolve()
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((kinds[place] for place in (path, *path.parents) if place in kinds), "")
    return not kind.startswith(_NO_LOCAL_DISK)
