"""dml's keys in Dask's configuration."""

import sys
import tempfile

import dask
from dask.utils import parse_bytes

dask.config.update_defaults({"dml": {"memory-limit": None, "scratch": None, "progress": None}})


def memory_limit() -> int | None:
    """`dml.memory-limit` in bytes, if it is set."""
    setting = dask.config.get("dml.memory-limit", None)
    if setting is None:
        return None
    try:
        limit = parse_bytes(setting)
    except (TypeError, ValueError):
        limit = 0
    if limit <= 0:
        raise ValueError(f"dml.memory-limit must be a size such as '4GB', not {setting!r}")
    return limit


def scratch() -> str:
    """Where temporary copies go."""
    folder = dask.config.get("dml.scratch", None) or dask.config.get("temporary-directory", None)
    return str(folder or tempfile.gettempdir())


def progress() -> bool:
    setting = dask.config.get("dml.progress", None)
    if setting is None:
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return bool(setting)
