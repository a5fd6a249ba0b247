import contextlib
import itertools
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

from dml.storage.fs import locks
from dml.storage.output import publish as publishing
from dml.storage.output.publish import publish
from dml.storage.output.zarr_writer import create_group, put_array
from tests.support.faults import slow


def write(target, value, **options):
    with publish(target, **options) as draft:
        for name in "ab":
            put_array(draft / name, np.full((3, 2), value))
        create_group(draft, {})


def value_of(target):
    """The one value that fills a whole output."""
    group = zarr.open_group(str(target), mode="r")
    (value,) = np.unique([group[name][:] for name in "ab"])
    return value


def fail_midway(target, error, **options):
    with publish(target, **options) as draft:
        put_array(draft / "a", np.ones(3))
        raise error


@pytest.fixture
def bucket():
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").mkdir(url)
    yield url
    fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture(params=["disk", "object store"])
def home(request, tmp_path, bucket):
    return str(tmp_path) if request.param == "disk" else bucket


def listing(home):
    fs, path = fsspec.url_to_fs(home)
    return sorted(name.removeprefix(path) for name in fs.find(path, withdirs=True) if name != path)


def test_an_output_is_replaced_only_on_request(home):
    write(f"{home}/out", 1)
    before = listing(home)
    with pytest.raises(FileExistsError, match="overwrite=True"), publish(f"{home}/out"):
        pytest.fail("work began")
    write(f"{home}/out", 2, overwrite=True)
    assert value_of(f"{home}/out") == 2
    assert listing(home) == before


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failure_leaves_nothing_and_loses_nothing(home, error):
    write(f"{home}/old", 1)
    before = listing(home)
    for name in ["new", "old"]:
        with pytest.raises(error):
            fail_midway(f"{home}/{name}", error, overwrite=True)
    assert listing(home) == before
    assert value_of(f"{home}/old") == 1


def test_parent_folders_are_made_only_on_success(tmp_path):
    with pytest.raises(KeyError):
        fail_midway(tmp_path / "a/b/out", KeyError)
    assert not os.listdir(tmp_path)
    write(tmp_path / "a/b/out", 1)
    assert value_of(tmp_path / "a/b/out") == 1


def test_an_empty_folder_is_a_free_place(tmp_path):
    (tmp_path / "out").mkdir()
    write(tmp_path / "out", 1)
    assert value_of(tmp_path / "out") == 1


@pytest.mark.parametrize("foreign", ["notes.txt", "a/notes.txt", "photos/1.jpg"])
def test_a_store_with_someones_files_in_it_is_never_replaced(home, foreign):
    write(f"{home}/out", 1)
    with fsspec.open(f"{home}/out/{foreign}", "w", auto_mkdir=True) as file:
        file.write("mine")
    with pytest.raises(FileExistsError, match=foreign):
        write(f"{home}/out", 2, overwrite=True)
    assert value_of(f"{home}/out") == 1


def test_files_and_plain_folders_are_never_replaced(tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/1").write_text("mine")
    write(tmp_path / "stores/one.zarr", 1)
    before = listing(str(tmp_path))
    for name in ["thesis", "thesis/1", "stores"]:
        with pytest.raises(FileExistsError):
            write(tmp_path / name, 2, overwrite=True)
    with pytest.raises(NotADirectoryError, match="not a folder"):
        write(tmp_path / "thesis/1/out", 2)
    assert listing(str(tmp_path)) == before


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stores_of_other_writers_are_replaced(tmp_path, zarr_format):
    group = zarr.open_group(tmp_path / "out", mode="w", zarr_format=zarr_format)
    group.create_group("inner").create_array("x", data=np.ones((4, 4)), chunks=(2, 2))
    write(tmp_path / "out", 2, overwrite=True)
    assert sorted(os.listdir(tmp_path / "out")) == ["a", "b", "zarr.json"]


def test_a_member_of_a_consolidated_group_is_not_replaced(tmp_path):
    zarr.open_group(tmp_path, mode="w", zarr_format=2).create_array("a", data=np.ones(3))
    zarr.consolidate_metadata(tmp_path)
    with pytest.raises(FileExistsError, match="consolidated"):
        write(tmp_path / "a", 2, overwrite=True)


@pytest.mark.parametrize("target", ["out/new", "out/a", "out/a/c/0/new"])
def test_nothing_is_written_inside_an_earlier_output(tmp_path, target):
    write(tmp_path / "out", 1)
    with pytest.raises(ValueError, match="inside the store"):
        write(tmp_path / target, 2, overwrite=True)


def test_the_working_directory_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileExistsError, match="working directory"):
        write(".", 1, overwrite=True)


@pytest.mark.parametrize("target", ["in/a", "in", "in/a/new", "in/a/"])
def test_an_input_is_never_touched(home, target):
    write(f"{home}/in", 1)
    with pytest.raises(ValueError, match="input"):
        write(f"{home}/{target}", 2, overwrite=True, inputs=[f"{home}/in/a"])
    write(f"{home}/in2", 2, inputs=[f"{home}/in"])
    assert value_of(f"{home}/in") == 1


def test_an_input_is_recognised_through_links(tmp_path):
    write(tmp_path / "real", 1)
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "view").mkdir()
    (tmp_path / "view/X").symlink_to("../real/a")
    for target, source in [("link", "real"), ("real", "link"), ("link/new", "real"), ("real", "view")]:
        with pytest.raises(ValueError, match="input"):
            write(tmp_path / target, 2, overwrite=True, inputs=[f"file://{tmp_path / source}"])
    write(tmp_path / "link", 3, overwrite=True)
    assert (tmp_path / "link").is_symlink()
    assert value_of(tmp_path / "real") == 3


def test_an_output_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(FileExistsError), publish(tmp_path / "out"):
        write(tmp_path / "out", 1)
    assert value_of(tmp_path / "out") == 1
    assert os.listdir(tmp_path) == ["out"]


def test_a_worker_that_cannot_see_the_folder_writes_nothing(home):
    with publish(f"{home}/first") as draft:
        folder = pickle.loads(pickle.dumps(draft.folder))
        create_group(draft, {})
    before = listing(home)
    with pytest.raises(FileNotFoundError, match="all workers share"):
        folder.put("c/0/0", b"late")
    assert listing(home) == before


def test_a_draft_that_was_removed_is_not_published(home):
    def lose_the_folder():
        with publish(f"{home}/out") as draft:
            put_array(draft, np.ones(3))
            draft.folder.root.remove_folder()

    with pytest.raises(FileNotFoundError):
        lose_the_folder()
    assert listing(home) == []


def test_the_half_written_file_of_a_killed_task_is_not_published(tmp_path):
    with publish(tmp_path / "out") as draft:
        never_finished = draft.folder.writing("c/0")
        never_finished.__enter__().write(b"half")
        put_array(draft, np.ones(3))
    assert listing(str(tmp_path / "out")) == ["/c", "/c/0", "/zarr.json"]
    assert zarr.open_array(tmp_path / "out")[:].tolist() == [1, 1, 1]


def test_a_task_that_runs_twice_cannot_begin_a_file_while_the_output_is_published(tmp_path, monkeypatch):
    def begin_late(folder):
        with pytest.raises(FileNotFoundError):
            late.__enter__()

    monkeypatch.setattr(publishing, "sync_folders_in", begin_late)
    with publish(tmp_path / "out") as draft:
        late = draft.folder.writing("c/0")
        put_array(draft, np.ones(3))
    assert listing(str(tmp_path / "out")) == ["/c", "/c/0", "/zarr.json"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_writers_that_meet_leave_one_whole_output(home, overwrite):
    def succeeds(target, value):
        start.wait(60)
        with contextlib.suppress(FileExistsError):
            write(target, value, overwrite=overwrite)
            return True
        return False

    start, targets = threading.Barrier(2), [f"{home}/{number}" for number in range(10)]
    with ThreadPoolExecutor(2) as pool:
        for target in targets:
            winners = np.flatnonzero(list(pool.map(succeeds, [target] * 2, [0, 1])))
            assert len(winners) == 1 + overwrite
            assert value_of(target) in winners
    assert {name.split("/")[1] for name in listing(home)} == set("0123456789")


@pytest.mark.skipif(sys.platform == "win32", reason="folders cannot be synced")
def test_the_new_output_is_on_disk_before_the_old_one_goes(tmp_path, monkeypatch):
    write(target := tmp_path / "out", 1)
    old, synced = target.stat().st_ino, {}

    def note(descriptor):
        synced[os.fstat(descriptor).st_ino] = target.stat().st_ino == old, len(os.listdir(tmp_path))

    monkeypatch.setattr(os, "fsync", note)
    write(target, 2, overwrite=True)
    assert all(synced[part.stat().st_ino][0] for part in (target, *target.rglob("*")))
    is_old, names = synced[tmp_path.stat().st_ino]
    assert not is_old
    assert names == 3, "the new output, the old one and the lock"


def assert_whole_or_shut(folder):
    """Every node below `folder` that has metadata has all of its contents."""
    for metadata in Path(folder).rglob("zarr.json"):
        try:
            node = zarr.open(metadata.parent, mode="r")
        except json.JSONDecodeError:
            continue
        values = node[:] if isinstance(node, zarr.Array) else value_of(metadata.parent)
        assert np.unique(values).tolist() in ([1], [2])


def test_an_object_store_never_shows_a_partial_output(bucket, tmp_path, monkeypatch):
    snapshots = []

    def watched(method):
        def call(*args, **kwargs):
            method(*args, **kwargs)
            store = MemoryFileSystem.store
            snapshots.append({key: store[key].getvalue() for key in store if key.startswith(bucket[8:])})

        return call

    for name in ["pipe_file", "cp_file", "rm_file", "_rm"]:
        monkeypatch.setattr(MemoryFileSystem, name, watched(getattr(MemoryFileSystem, name)))
    write(f"{bucket}/out", 1)
    write(f"{bucket}/out", 2, overwrite=True)
    assert len(snapshots) > 20
    for number, snapshot in enumerate(snapshots):
        for key, content in snapshot.items():
            file = tmp_path / f"{number}{key}"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    assert_whole_or_shut(tmp_path)


@pytest.mark.filterwarnings("ignore:.*dml-new")
def test_an_outage_at_any_step_of_an_overwrite_leaves_the_old_or_the_new_output(bucket, monkeypatch):
    def failing(method):
        def call(*args, **kwargs):
            if next(steps) >= outage:
                raise ConnectionError("outage")
            method(*args, **kwargs)

        return call

    # An outage leaves the lock behind.
    monkeypatch.setattr(locks, "_DEAD_SECONDS", 0)
    survivors = []
    for outage in itertools.count():  # noqa: B007
        home, steps, message = f"{bucket}/{len(survivors)}", itertools.count(), ""
        write(f"{home}/out", 1)
        with monkeypatch.context() as patch:
            for name in ["pipe_file", "cp_file", "rm_file", "rm"]:
                patch.setattr(MemoryFileSystem, name, failing(getattr(MemoryFileSystem, name)))
            try:
                write(f"{home}/out", 2, overwrite=True)
            except OSError as error:
                message = str(error)
        kept = re.search(r"whole at (\S+),", message)
        survivors.append(value_of(kept[1] if kept else f"{home}/out"))
        write(f"{home}/out", 3, overwrite=True)
        assert value_of(f"{home}/out") == 3
        if not message:
            break
    assert len(survivors) > 15
    assert [value for value, _ in itertools.groupby(survivors)] == [1, 2]


def test_a_name_is_never_taken_for_a_pattern(home):
    write(f"{home}/run1", 1)
    write(f"{home}/run[1]", 2)
    write(f"{home}/run[1]", 3, overwrite=True)
    with pytest.raises(KeyError):
        fail_midway(f"{home}/ru[n]1", KeyError())
    assert value_of(f"{home}/run1") == 1
    assert value_of(f"{home}/run[1]") == 3
    assert {name.split("/")[1] for name in listing(home)} == {"run1", "run[1]"}


def test_tasks_that_outlive_a_failed_job_do_not_block_the_next(bucket, monkeypatch):
    remove, stopped = MemoryFileSystem.rm, []

    def remove_while_a_task_runs(*arguments, **options):
        remove(*arguments, **options)
        try:
            draft.put("a/c/7", b"late")
        except FileNotFoundError:
            stopped.append(True)

    with monkeypatch.context() as patch, contextlib.suppress(KeyError), publish(f"{bucket}/out") as draft:
        put_array(draft / "a", np.ones(3))
        patch.setattr(MemoryFileSystem, "rm", remove_while_a_task_runs)
        raise KeyError
    assert stopped
    assert not listing(bucket)
    # This upload had begun before the failure.
    fsspec.filesystem("memory").pipe_file(f"{bucket}/out/a/c/7/0", b"late")
    write(f"{bucket}/out", 2, overwrite=True)
    assert value_of(f"{bucket}/out") == 2
    assert "/out/a/c/7/0" not in listing(bucket)


def test_two_jobs_never_write_into_one_new_prefix(bucket, monkeypatch):
    with publish(f"{bucket}/out") as draft:
        put_array(draft, np.ones(3))
        # The second job looked before the first began.
        monkeypatch.setattr(publishing, "check_target", lambda *_, **__: None)
        with pytest.raises(FileExistsError, match="Another job"):
            write(f"{bucket}/out", 2)
    assert zarr.open_array(f"{bucket}/out")[:].tolist() == [1, 1, 1]


# Overwrites folder N in a child that is killed just before its Nth change to the disk, until one survives.
KILL_AT_EVERY_STEP = """
import itertools, os, shutil, signal, sys
import numpy as np
from dml.storage.output import publish
from dml.storage.output.zarr_writer import create_group, put_array

home, can_exchange = sys.argv[1:]
if can_exchange == "False":
    publish._exchange = lambda *_: False
for step in itertools.count():
    shutil.copytree(f"{home}/old", f"{home}/{step}/out")
    if not os.fork():
        changes = itertools.count()
        def count(event, arguments):
            changes_disk = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
            if (changes_disk or event == "open" and arguments[1] == "w") and next(changes) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(count)
        with publish.publish(f"{home}/{step}/out", overwrite=True) as draft:
            for name in "ab":
                put_array(draft / name, np.full((3, 2), 2))
            create_group(draft, {})
        os._exit(0)
    if os.waitstatus_to_exitcode(os.wait()[1]) != -signal.SIGKILL:
        break
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs kill -9")
@pytest.mark.parametrize("can_exchange", [True, False])
@slow
def test_kill_9_at_every_step_leaves_the_old_or_the_new_output(tmp_path, can_exchange):
    write(tmp_path / "old", 1)
    subprocess.run([sys.executable, "-c", KILL_AT_EVERY_STEP, tmp_path, str(can_exchange)], check=True)
    shutil.rmtree(tmp_path / "old")
    assert_whole_or_shut(tmp_path)
    survivors = []
    for step in range(len(os.listdir(tmp_path))):
        folder = tmp_path / str(step)
        found = [*folder.glob("out"), *folder.glob("out.replaced-*")]
        assert found[0].name == "out" or not (can_exchange and sys.platform == "linux")
        survivors.append(value_of(found[0]))
        write(folder / "out", 3, overwrite=True)
        assert not list(folder.glob(".*")), "the next write clears up what the killed one left"
    assert len(survivors) > 20
    assert [value for value, _ in itertools.groupby(survivors)] == [1, 2]


def test_ctrl_c_between_two_renames_puts_the_old_output_back(tmp_path, monkeypatch):
    write(tmp_path / "out", 1)
    rename, calls = os.rename, itertools.count()

    def interrupted(source, destination):
        rename(source, destination)
        if next(calls) == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(publishing, "_exchange", lambda *_: False)
    monkeypatch.setattr(os, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "out", 2, overwrite=True)
    assert os.listdir(tmp_path) == ["out"]
    assert value_of(tmp_path / "out") == 1
