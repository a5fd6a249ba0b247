"""A folder that one run at a time works in."""

import os
from contextlib import suppress

from filelock import FileLock, Timeout

from dml.storage.fs.paths import FsPath

_LOCK = "lock"


class LockedFolder:
    """Held from `take` until `release`, or until the process dies. Object stores have no locks."""

    def __init__(self, folder: FsPath) -> None:
        self.folder = folder
        # A lock that is only a file would outlive a killed run, and keep the rerun from its checkpoint.
        self._lock = FileLock(
            (folder / _LOCK).path, blocking=False, thread_local=False, fallback_to_soft=False
        )

    def take(self) -> bool:
        """Make the folder. False if another run holds it."""
        if not self.folder.is_local:
            return True
        os.makedirs(self.folder.path, mode=0o700, exist_ok=True)
        # A file system may have no locks. If it has no room, the first record will say so.
        with suppress(OSError):
            try:
                self._lock.acquire()
            except Timeout:
                return False
        return True

    def release(self) -> None:
        self._lock.release()

    def remove(self) -> None:
        files = self.folder.fs
        if not self._lock.is_locked:
            with suppress(FileNotFoundError):
                files.rm(self.folder.path, recursive=True)
            return
        for name in sorted(self.folder.names(), key=_LOCK.__eq__):
            files.rm((self.folder / name).path, recursive=True)
        # NFS keeps a removed file in its folder while it is open.
        self.release()
        # Another run may have taken the folder since.
        with suppress(OSError):
            os.rmdir(self.folder.path)
