"""Measures the timed part of a run, inside the process that does it."""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def _process_figure(pid: int, file: str, name: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return int(dict(line.split(":", 1) for line in lines)[name].split()[0])


def peak_rss(pid: int) -> int:
    """A process's own peak, in bytes. getrusage would report its parent's if that were larger."""
    return 1024 * _process_figure(pid, "status", "VmHWM")


class Meter:
    """`with meter:` times its body. `scratch` is an empty folder for the run's outputs.

    `peak_rss` is that of the largest process among this one and `workers`. A run that knows its passes
    sets `passes`; for the rest they follow from `bytes_read`.
    """

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.workers: list[int] = []
        self.seconds: float | None = None
        self.peak_rss = 0
        self.bytes_read = 0
        self.passes: float | None = None

    def __enter__(self) -> None:
        self._read_before = _process_figure(os.getpid(), "io", "rchar")
        self._start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start
        self.bytes_read = _process_figure(os.getpid(), "io", "rchar") - self._read_before
        self.peak_rss = max(map(peak_rss, [os.getpid(), *self.workers]))

    def run_command(self, command: Sequence[str]) -> None:
        """Measure another process from start to exit, in place of `with meter:`."""
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            threading.Thread(target=self._follow_peak, args=(process.pid,), daemon=True).start()
        self.seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)

    def _follow_peak(self, pid: int) -> None:
        # The figure goes when the process ends. It only rises, so the last reading is the peak.
        with suppress(OSError, KeyError):
            while True:
                self.peak_rss = peak_rss(pid)
                time.sleep(0.01)
