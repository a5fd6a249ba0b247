"""Make local files and folders last through a power cut."""

import errno
import os

# Windows cannot open a folder, and some network file systems cannot sync one.
_NOT_POSSIBLE = errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EBADF


def sync_folder(folder: str) -> None:
    """Store its list of names."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _NOT_POSSIBLE:
            raise


def sync_folders_in(root: str) -> None:
    """`sync_folder` for it and every folder below, the deepest first."""
    for folder, _, _ in os.walk(root, topdown=False):
        sync_folder(folder)


def make_lasting_folder(folder: str) -> None:
    """`os.makedirs`, with each new folder synced into its parent."""
    if not os.path.isdir(folder):
        make_lasting_folder(os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        sync_folder(os.path.dirname(folder))
