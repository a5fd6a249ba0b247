import os
from unittest import mock

from dml.engine.checkpoint.lock import LockedFolder
from dml.storage.fs.paths import FsPath


def test_removal_touches_only_its_own_files(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "mine").touch()
    held = LockedFolder(FsPath.parse(tmp_path / "d*"))
    assert held.take()
    assert not LockedFolder(held.folder).take()
    (tmp_path / "d*" / "pass").mkdir()
    (tmp_path / "d*" / "pass" / "link").symlink_to(tmp_path / "data")
    held.remove()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "data", tmp_path / "data" / "mine"]


def test_the_lock_is_closed_before_its_folder_is_removed(tmp_path):
    held, rmdir = LockedFolder(FsPath.parse(tmp_path / "job")), os.rmdir
    assert held.take()

    def as_on_nfs(path):
        assert not held._lock.is_locked
        rmdir(path)

    with mock.patch("os.rmdir", as_on_nfs):
        held.remove()
    assert not os.listdir(tmp_path)
