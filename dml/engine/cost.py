"""How long a pass takes, from `numerics/costs.py`, its source and its workers.

A solver adds its work on the client, such as a factorisation, and compares routes by the sum. Times are those
of one core, as if a process's threads sped up passes and factorisations alike.
"""

from dml.engine import settings
from dml.engine.budget import cluster_for
from dml.engine.view import View
from dml.numerics import costs
from dml.storage.source import Source

# Scheduling and merging leave a cluster little to gain on a pass that is shorter than this many seconds.
_QUICKEST_PASS = 1.0


def read_seconds(source: Source, nbytes: float | None = None) -> float:
    """To load that many bytes of `source`, or all of it."""
    nbytes = View(source).form.nbytes if nbytes is None else nbytes
    if source.in_memory:
        return nbytes * costs.MEMORY_BYTE_SECONDS
    return nbytes * (costs.REMOTE_BYTE_SECONDS if source.is_remote else costs.STORED_BYTE_SECONDS)


def speed_up(source: Source, seconds: float) -> float:
    """How many times as fast as one process its readers do a pass of that length.

    A cluster is taken to have `dml.workers`: a route that followed the live workers would change results.
    """
    if seconds <= _QUICKEST_PASS or cluster_for(source) is None:
        return 1.0
    return min(settings.workers(), seconds / _QUICKEST_PASS)


def pass_seconds(source: Source, arithmetic_seconds: float = 0.0) -> float:
    """To read all of `source`, and do that arithmetic on the way."""
    seconds = read_seconds(source) + arithmetic_seconds
    start = costs.MEMORY_PASS_SECONDS if source.in_memory else costs.PASS_SECONDS
    return start + seconds / speed_up(source, seconds)
