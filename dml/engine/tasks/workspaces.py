"""The working memory of one pass in one process."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from queue import LifoQueue
from threading import Semaphore
from typing import Any

from dml.engine.tasks.spare_memory import spare_workspace
from dml.storage.read_ahead import ReadAhead
from dml.storage.region import Region, tiles_in
from dml.storage.source import Reading, Source
from dml.storage.versions import Checks
from dml.storage.workspace import Workspace

# For each workspace, one task reads ahead while it computes, and the next while it waits its turn.
READERS_AHEAD = 2


class Workspaces:
    """As many workspaces as the plan allows. A task waits for one, so spare threads use no memory."""

    def __init__(
        self, count: int, lent: list[Workspace] | None = None, checked: frozenset[str] = frozenset()
    ) -> None:
        """Workspaces in `lent` are used first. New ones join them, and keep their buffers after the pass.

        `checked` has the tokens of the versions that the client checks when the pass ends.
        """
        self._checked = checked
        self.count, self._cancelled, self._owned = count, False, lent is None
        lent = [] if lent is None else lent
        lent.extend(Workspace() for _ in range(count - len(lent)))
        self._readers_ahead = Semaphore(READERS_AHEAD * count)
        self._idle: LifoQueue[Workspace] = LifoQueue()
        for workspace in reversed(lent[:count]):
            self._idle.put(workspace)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self) if self._owned else _KeptOnWorker, (self.count, None, self._checked)

    @contextmanager
    def reading(self, delivered: Mapping[Hashable, Any]) -> Iterator[Reading]:
        workspace, checks = self._idle.get(), Checks(self._checked)
        try:
            self.stop_if_cancelled()
            yield Reading(workspace, delivered, checks=checks)
        finally:
            self._idle.put(workspace)
        checks.wait()

    @contextmanager
    def reading_ahead(
        self, delivered: Mapping[Hashable, Any], source: Source, regions: Sequence[Region], room: int
    ) -> Iterator[Reading]:
        """As `reading`, for a task that loads `regions` in turn and may fetch `room` bytes early."""
        if not room:
            with self.reading(delivered) as reading:
                yield reading
            return
        with self._readers_ahead, ReadAhead(room) as ahead:
            self.stop_if_cancelled()
            source.expect([tile for region in regions for tile in tiles_in(source, region)], ahead)
            with self.reading(delivered) as reading:
                reading.ahead = ahead
                yield reading

    def cancel(self) -> None:
        """Make this process's running tasks stop at their next block, and free the idle buffers."""
        self._cancelled = True
        for workspace in list(self._idle.queue) if self._owned else []:
            workspace.clear()

    def stop_if_cancelled(self) -> None:
        if self._cancelled:
            raise CancelledError


class _KeptOnWorker(Workspaces):
    """Lent buffers cannot travel, so a worker keeps its own, in case another pass follows."""

    @contextmanager
    def reading(self, delivered: Mapping[Hashable, Any]) -> Iterator[Reading]:
        with super().reading(delivered) as reading, spare_workspace() as reading.workspace:
            yield reading
