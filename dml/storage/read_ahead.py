"""Requests that are started before their answers are needed, so that latency overlaps computing."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

# A request takes about this much memory, however little it asks for.
_LEAST_BYTES = 4_000


@dataclass(eq=False)
class _Request:
    start: Callable[[], Future[Any]]
    size: int
    uses_left: int
    answer: Future[Any] | None = None


class ReadAhead:
    """One task's requests, started in order while the answers not yet taken fit in `room` bytes.

    Only a request whose answer is needed now may go beyond that.
    """

    def __init__(self, room: int = 16_000_000) -> None:
        self.room = room
        # Fetched to find the chunks to expect, and kept so that reading those needs no second request.
        self.shard_indexes: dict[Hashable, Any] = {}
        self._requests: dict[Hashable, _Request] = {}
        self._waiting: dict[_Request, None] = {}
        self._held = 0

    def __contains__(self, name: Hashable) -> bool:
        return name in self._requests

    def expect(self, names: Sequence[Hashable], start: Callable[[], Future[Any]], size: int) -> None:
        """Queue a request of up to `size` bytes. Its answer is held until each of `names` has been taken."""
        request = _Request(start, max(size, _LEAST_BYTES), len(names))
        self._requests |= dict.fromkeys(names, request)
        self._waiting[request] = None
        self._fill()

    def take(self, name: Hashable) -> Any:
        request = self._requests.pop(name)
        answer = (request.answer or self._start(request)).result()
        request.uses_left -= 1
        if not request.uses_left:
            self._held -= request.size
            self._fill()
        return answer

    def __enter__(self) -> "ReadAhead":
        return self

    def __exit__(self, *_: object) -> None:
        for request in self._requests.values():
            if request.answer is not None:
                request.answer.cancel()
        self._requests, self._waiting, self._held = {}, {}, 0

    def _fill(self) -> None:
        while self._waiting and self._held + (first := next(iter(self._waiting))).size <= self.room:
            self._start(first)

    def _start(self, request: _Request) -> Future[Any]:
        del self._waiting[request]
        self._held += request.size
        request.answer = request.start()
        return request.answer
