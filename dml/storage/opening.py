"""What one opening of a store or file decides for its matrix, and for the names that are read later."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import dask.config

from dml.storage.versions import Version

ABSENT_RULES = "auto", "fill", "raise"
IF_WHOLE = (
    'If it is whole, open it with dml.open(..., absent_chunks="fill"). Or say so for all input, y included, '
    'with dask.config.set({"dml.absent-chunks": "fill"}) or --absent-chunks fill.'
)
# The plan of a pass lists every chunk, at about this cost.
_PLAN_BYTES = 300
_MOST_CHUNKS = 2_000_000


def count_chunks(shape: Sequence[int], chunk: Sequence[int]) -> int:
    return math.prod(-(-length // max(step, 1)) for length, step in zip(shape, chunk, strict=True))


def _setting(key: str, rules: Sequence[str]) -> str:
    """One of three `rules`, of which the first is the default."""
    rule = dask.config.get(key, None) or rules[0]
    if rule not in rules:
        raise ValueError(f'{key} must be "{rules[0]}", "{rules[1]}" or "{rules[2]}", not {rule!r}.')
    return str(rule)


@dataclass(eq=False)
class Opening:
    """Every place that is reached from the opened one shares it."""

    absent_chunks: str = "auto"
    # Whether the caller has said which numbers are missing, if only that none is.
    knows_missing: bool = False
    # The setting `dml.memory-limit`, if the user has given it.
    memory_limit: int | None = None
    absent_setting: str = field(default_factory=lambda: _setting("dml.absent-chunks", ABSENT_RULES))
    # What zeros are where only a Zarr v2 fill value of 0 suggests that they are missing.
    zero_fill: str = field(default_factory=lambda: _setting("dml.zero-fill", ("ask", "data", "missing")))
    # Those of the matrix, once it is open.
    versions: list[Version] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.absent_chunks not in ABSENT_RULES:
            raise ValueError(f'absent_chunks must be "auto", "fill" or "raise", not {self.absent_chunks!r}.')

    def refuses_absent(self, *, is_complete: bool, fill_is_missing: bool) -> bool:
        """The rule for absent chunks. `is_complete` says that the array's writer stores every chunk."""
        if self.absent_chunks != "auto":
            return self.absent_chunks == "raise"
        if is_complete or self.absent_setting == "raise":
            return True
        return self.absent_setting == "auto" and not fill_is_missing

    def check_plannable(self, what: str, shape: Sequence[int], chunk: Sequence[int]) -> None:
        """A few bytes of metadata can claim any number of chunks."""
        chunks = count_chunks(shape, chunk)
        if chunks > max(_MOST_CHUNKS, (self.memory_limit or 0) // _PLAN_BYTES):
            raise MemoryError(
                f"{what} has shape {shape} in {chunks:,} chunks. By default dml takes up to "
                f"{_MOST_CHUNKS:,}, since it lists them to plan a pass. Store it in larger chunks, or set "
                f"dml.memory-limit (--memory-limit) to {-(-chunks * _PLAN_BYTES // 10**9):,}GB or more."
            )

    def watch(self, versions: list[Version]) -> None:
        """From now on, what is read beside the matrix is refused if the matrix has changed."""
        for version in versions:
            version.finish_opening()
        self.versions = versions
