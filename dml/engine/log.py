"""Say which routes a job takes and rejects, through the logger "dml". `dml -v` prints it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("dml")


def size(count: float) -> str:
    """A number of bytes, for a message."""
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


@contextmanager
def silenced() -> Iterator[None]:
    """For this thread, while it weighs routes that it will weigh again."""
    thread = threading.get_ident()

    def is_other(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(is_other)
    try:
        yield
    finally:
        log.removeFilter(is_other)


def log_taken(subject: str, route: str, reason: object) -> None:
    log.info("%s takes %s: %s", subject, route, reason)


def log_rejected(subject: str, route: str, reason: object) -> None:
    log.info("%s rejects %s: %s", subject, route, reason)
