"""dml's keys in Dask's configuration."""

import math
import sys
import tempfile
from collections.abc import Sequence

import dask
from dask.utils import parse_bytes

dask.config.update_defaults(
    {
        "dml": {
            "absent-chunks": "auto",
            "checkpoint": None,
            "checkpoint-token": None,
            "disk-limit": None,
            "memory-limit": None,
            "scratch": None,
            "progress": None,
            "routes": {},
            "workers": 100,
            "zero-fill": "ask",
        }
    }
)


def memory_limit() -> int | None:
    """`dml.memory-limit` in bytes, if it is set."""
    return _size("dml.memory-limit", least=1)


def disk_limit() -> float:
    """`dml.disk-limit` in bytes: the most that a process's kept copy may put on disk."""
    return math.inf if (limit := _size("dml.disk-limit", least=0)) is None else limit


def _size(key: str, least: int) -> int | None:
    setting = dask.config.get(key, None)
    if setting is None:
        return None
    try:
        limit = parse_bytes(setting)
    except (TypeError, ValueError):
        limit = -1
    if limit < least:
        raise ValueError(f"{key} must be a size such as '4GB', not {setting!r}")
    return limit


def workers() -> int:
    """`dml.workers`: how many workers a cluster's routes are chosen for."""
    count = dask.config.get("dml.workers", 100)
    if isinstance(count, bool) or not isinstance(count, int) or count < 1:
        raise ValueError(f"dml.workers must be a whole number from 1, not {count!r}")
    return count


def scratch() -> str:
    """Where temporary copies go."""
    folder = dask.config.get("dml.scratch", None) or dask.config.get("temporary-directory", None)
    return str(folder or tempfile.gettempdir())


def checkpoint() -> str | None:
    """Where a job keeps its finished work, if anywhere."""
    folder = dask.config.get("dml.checkpoint", None)
    if isinstance(folder, bool) and folder:
        raise ValueError("dml.checkpoint must be a folder or URL, not True")
    return str(folder) if folder else None


def checkpoint_token() -> str | None:
    """The user's name for the values of input that dml cannot fingerprint."""
    token = dask.config.get("dml.checkpoint-token", None)
    return None if token in (None, "") else str(token)


def forced_route(decision: str, routes: Sequence[str]) -> str | None:
    """Which of `routes` the setting `dml.routes` demands for that decision, if any."""
    route = dask.config.get("dml.routes", {}).get(decision)
    if route is not None and route not in routes:
        raise ValueError(f"dml.routes.{decision} must be one of {list(routes)}, not {route!r}")
    return route


def progress() -> bool:
    setting = dask.config.get("dml.progress", None)
    if setting is None:
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return bool(setting)
