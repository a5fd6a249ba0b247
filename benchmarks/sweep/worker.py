"""A warm process that takes one job at a time, and is replaced when a job hangs or kills it."""

import multiprocessing
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from benchmarks.sweep.timing import Outcome


def _serve(pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    pipe.send(None)
    while True:
        job, arguments = pipe.recv()
        try:
            pipe.send(job(*arguments))
        except Exception as error:
            pipe.send(Outcome(failure=" ".join(f"{type(error).__name__}: {error}".split())[:300]))


class Worker:
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._process: Any = None

    def run(self, job: Callable[..., Outcome], *arguments: Any) -> Outcome:
        if self._process is None:
            self._start()
        self._pipe.send((job, arguments))
        try:
            if self._pipe.poll(self.limit):
                return self._pipe.recv()
            failure = f"cut off after {self.limit:g} s"
        except (EOFError, ConnectionError):
            failure = "the process died"
        self.close()
        return Outcome(failure=failure)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def close(self) -> None:
        """End the process, with any cluster or command that it started."""
        if self._process is not None:
            root = psutil.Process(self._process.pid)
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.join()
            self._process = None
