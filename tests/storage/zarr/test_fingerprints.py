import os
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np

from dml.storage.zarr import fingerprints
from dml.storage.zarr.fingerprints import local_stamp, mapped_file


def test_a_rewrite_that_keeps_size_and_time_shows(tmp_path):
    stamps = []
    for content in (b"old", b"new"):
        (tmp_path / "0").write_bytes(content)
        os.utime(tmp_path / "0", (1, 1))
        stamps.append(local_stamp(str(tmp_path), wait=True))
    assert stamps[0] != stamps[1] == local_stamp(str(tmp_path), wait=True)


def test_a_clock_of_whole_seconds_is_waited_out(tmp_path):
    for age, waits in [(0, True), (5, False)]:
        written = (int(time.time()) - age) * 10**9
        status = SimpleNamespace(st_size=1, st_mtime_ns=written, st_ctime_ns=written)
        with mock.patch.object(fingerprints, "os") as system, mock.patch("time.sleep") as sleep:
            system.path.isdir.return_value, system.stat.return_value = False, status
            local_stamp("chunk", wait=True)
        assert sleep.called == waits
        assert not waits or time.time() + sleep.call_args.args[0] >= written / 1e9 + 1


def test_a_map_of_a_replaced_file_is_not_known_by_its_name(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((4, 3), order="F"))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert mapped_file(mapped[1:]) is not None
    np.save(tmp_path / "new.npy", np.ones((4, 3), order="F"))
    os.replace(tmp_path / "new.npy", tmp_path / "x.npy")
    assert mapped_file(mapped[1:]) is None
