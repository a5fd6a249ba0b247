"""Say which routes a job takes and rejects, through the logger "dml". `dml -v` prints it."""

import logging

log = logging.getLogger("dml")


def size(count: float) -> str:
    """A number of bytes, for a message."""
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def log_taken(subject: str, route: str, reason: object) -> None:
    log.info("%s takes %s: %s", subject, route, reason)


def log_rejected(subject: str, route: str, reason: object) -> None:
    log.info("%s rejects %s: %s", subject, route, reason)
