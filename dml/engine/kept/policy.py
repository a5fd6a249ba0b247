"""When a kept copy pays, and how much it may hold. Neither changes a bit of any result."""

from dataclasses import replace

from dml.engine import settings
from dml.engine.budget import Budget, cluster_for
from dml.engine.report import Plan
from dml.engine.view import View
from dml.storage.kept.tile_cache import Room
from dml.storage.scratch.folder import ScratchSource
from dml.storage.source import Source

# Keeping a tile costs about as much as decoding it, so a local store must be read twice more.
_LOCAL_REREADS = 2
# The copy's share of the memory that the solver leaves. The rest is for the tiles' records.
_SHARE = 0.75
_RECORD_BYTES, _FEWEST_RECORDS = 1000, 10_000


def can_pay(source: Source) -> bool:
    """A Dask array's blocks come from tasks that would run anyway. The system caches raw local files."""
    # A cluster's scratch space is shared storage, whatever its path looks like.
    is_far = source.is_remote or (isinstance(source, ScratchSource) and cluster_for(source) is not None)
    if source.in_memory or source.streamed or (source.is_raw and not is_far):
        return False
    return _forced() != "none"


def pays(source: Source, rereads: float) -> bool:
    return can_pay(source) and rereads >= (1 if source.is_remote or _forced() else _LOCAL_REREADS)


def room_beside(reserved: int, budget: Budget) -> Room:
    """For a process in which the solver and its passes take up to `reserved` bytes."""
    spare = max(budget.limit - reserved, 0)
    memory = 0 if _forced() == "disk" else int(_SHARE * spare)
    disk = 0 if _forced() == "memory" else settings.disk_limit()
    records = max(budget.limit // 16 // _RECORD_BYTES, _FEWEST_RECORDS)
    return Room(memory, disk, records)


def with_kept_copy(plan: Plan, source: Source) -> Plan:
    """`plan` with the copy's memory: at most that, since only reading tells how narrow the values are."""
    if not pays(source, plan.passes - 1):
        return plan
    room = room_beside(plan.memory, Budget.of(source))
    return replace(plan, memory=plan.memory + min(room.memory, View(source).form.nbytes))


def _forced() -> str | None:
    return settings.forced_route("kept-copy", ("none", "memory", "disk"))
