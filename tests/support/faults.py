"""Stop a fit at a chosen point, and count the work that it does."""

import os
import signal
import sys
import threading
import time
import traceback
import warnings
from contextlib import contextmanager
from unittest import mock

import dask
import pytest
from distributed import LocalCluster

from dml.engine.checkpoint.folder import CheckpointWarning
from dml.engine.tasks import planner as layout
from dml.storage.region import LoadedRegion
from tests.support.awkward import forcing
from tests.support.counting import METADATA_NAMES, CountingStore

slow = pytest.mark.skipif(not os.environ.get("DML_SLOW_TESTS"), reason="slow; set DML_SLOW_TESTS=1")


# Time enough to start a worker or to compile a kernel on a busy machine.
PATIENCE_SECONDS = 90
HERE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@contextmanager
def failing_if_stalled(cluster, patience=PATIENCE_SECONDS):
    """Fail, saying what waits for what, if no task changes state for so long, or after four times that."""
    scheduler = cluster.scheduler
    counts, times = [scheduler.transition_counter], [time.monotonic()] * 2

    def check(*_):
        if scheduler.transition_counter != counts[0]:
            counts[0], times[1] = scheduler.transition_counter, time.monotonic()
        if time.monotonic() > min(times[0] + 4 * patience, times[1] + patience):
            signal.setitimer(signal.ITIMER_REAL, 0)
            pytest.fail(f"Stalled.\n{_diagnosis(cluster)}")

    before = signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, patience / 10, patience / 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def threaded_cluster():
    options = {"protocol": "tcp://", "worker_dashboard_address": "127.0.0.1:0", **HERE}
    return LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options)


def _diagnosis(cluster):
    scheduler = cluster.scheduler
    lines = [*list(scheduler.workers.values()), *list(scheduler.tasks.values())[:50]]
    lines += ["".join(traceback.format_stack(frame, 8)) for frame in sys._current_frames().values()]
    try:
        lines.append(cluster.sync(scheduler.get_call_stack, callback_timeout=5))
    except (OSError, TimeoutError):
        lines.append("The workers do not answer.")
    return "\n".join(map(str, lines))


class Stopped(BaseException):
    """Stands for Ctrl-C."""


class LoggingStore(CountingStore):
    """Adds a byte to the file `log` for each read in any process. Past `most` reads, it hangs."""

    def __init__(self, store, log, most):
        super().__init__(store)
        self.log, self.most = log, most

    def _count(self, key):
        if key not in METADATA_NAMES:
            with open(self.log, "ab", buffering=0) as log:
                log.write(b".")
                if log.tell() > self.most:
                    time.sleep(300)

    def with_read_only(self, read_only=False):
        return LoggingStore(self._store.with_read_only(read_only), self.log, self.most)


def spilling_trees():
    """Trees keep their codes in scratch space, and sort there the nodes of up to a quarter of the rows."""
    return forcing(codes="scratch space", growth="levels")


def one_tile_a_region():
    """Lets a few kilobytes take the place of many 16 MB regions."""
    grouped = layout.group_tiles
    return mock.patch.object(layout, "group_tiles", lambda *given: grouped(*given[:3], 1))


@contextmanager
def counting_regions(stop_after=None):
    """Gives the list of the sources of the regions that are read, from stores and scratch copies."""
    read, lock, load = [], threading.Lock(), LoadedRegion.__init__

    def counted(self, source, *rest):
        with lock:
            if len(read) == stop_after:
                raise Stopped
            read.extend([] if source.in_memory else [source])
        load(self, source, *rest)

    with mock.patch.object(LoadedRegion, "__init__", counted), one_tile_a_region():
        yield read


def stop(job, after):
    with pytest.raises(Stopped), counting_regions(after):
        job()


def finish(job):
    """The job's result, and the number of regions that it read."""
    with counting_regions() as read:
        return job(), len(read)


def resume(job, folder, share=0.8):
    """The job's result with no checkpoint and when stopped and rerun, and the rerun's share of reads."""
    expected, whole = finish(job)
    if not whole:
        pytest.skip("it reads nothing")
    with dask.config.set({"dml.checkpoint": str(folder)}), warnings.catch_warnings():
        warnings.simplefilter("error", CheckpointWarning)
        stop(job, int(share * whole))
        resumed, again = finish(job)
    assert not os.listdir(folder)
    return expected, resumed, again / whole
