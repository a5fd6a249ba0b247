"""A folder that one run at a time works in."""

import os
import sys
from contextlib import suppress
from typing import BinaryIO

from dml.storage.fs.paths import FsPath

_LOCK = "lock"


class Claim:
    """Held from `take` until `release`, or until the process dies. Object stores have no locks."""

    def __init__(self, folder: FsPath) -> None:
        self.folder = folder
        self._lock: BinaryIO | None = None

    def take(self) -> bool:
        """Make the folder. False if another run holds it."""
        if not self.folder.is_local:
            return True
        os.makedirs(self.folder.path, mode=0o700, exist_ok=True)
        if sys.platform == "win32":
            return True
        import fcntl

        try:
            self._lock = open((self.folder / _LOCK).path, "ab")  # noqa: SIM115
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may just have removed it.
            os.stat(self._lock.name)
        except (BlockingIOError, FileNotFoundError):
            self.release()
            return False
        except OSError:
            # A file system without locks does no harm; one without room does.
            if self._lock is None:
                raise
        return True

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def remove(self) -> None:
        files = self.folder.fs
        if self._lock is None:
            with suppress(FileNotFoundError):
                files.rm(self.folder.path, recursive=True)
            return
        for name in sorted(self.folder.names(), key=_LOCK.__eq__):
            files.rm((self.folder / name).path, recursive=True)
        # NFS keeps a removed file in its folder while it is open.
        self.release()
        # Another run may have claimed it since.
        with suppress(OSError):
            os.rmdir(self.folder.path)
