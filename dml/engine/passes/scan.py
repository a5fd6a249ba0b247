"""The passes of one fit: each scans a source once, for every work that is asked of it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dml.engine.kept.copy import KeptCopy
from dml.engine.log import log, size
from dml.engine.passes.runner import Pass, Runner
from dml.engine.passes.staging import Staging
from dml.engine.reduction import Work
from dml.engine.report import Meter
from dml.engine.tasks.bands import in_bands, joined
from dml.engine.tasks.job import Job
from dml.engine.tasks.planner import PassPlan, merge_levels
from dml.storage.region import Region
from dml.storage.source import Source


@dataclass(frozen=True)
class Scanner:
    """What the passes of one fit have in common."""

    runner: Runner
    staging: Staging
    kept: KeptCopy
    meter: Meter
    label: str

    def fill_copies(self) -> None:
        """Write the scratch copies that `staging` has planned."""
        while self.staging.unfilled:
            copy = self.staging.unfilled.pop(0)
            log.info(
                "%s: the chunks do not suit the order that it reads in, so it copies them to scratch",
                self.label,
            )
            self.kept.make_room(copy.memory)
            self.meter.reads += copy.fill(self.runner, f"{self.label}: rechunking")

    def scan(self, works: Sequence[Work], plan: PassPlan) -> list[Any]:
        """The merged state of each work, not yet finished."""
        label = f"{self.label}: pass {self.meter.passes + 1}"
        if log.isEnabledFor(logging.INFO):
            log.info(
                "%s computes %s in %d task(s)%s, on %d thread(s) a process, in %s of %s",
                label,
                ", ".join(sorted({type(work.reduction).__name__ for work in works})),
                plan.tasks,
                f" for {plan.bands} bands" if plan.bands > 1 else "",
                plan.threads,
                size(plan.memory),
                size(self.staging.budget.limit),
            )
        source, bands = works[0].view.source, in_bands(works, plan.bands)
        self.kept.make_room(plan.memory)
        reader = self.kept.reader(source, self.meter.passes)
        homes = self.kept.homes(reader, plan)
        passes = [self._pass(list(band.values()), plan, reader, homes) for band in bands]
        parts: list[list[Any]] = [[] for _ in works]
        for band, (states, reads) in zip(bands, self.runner.run_passes(passes, label), strict=True):
            self.meter.reads += reads
            self.kept.note_pass(source, reads)
            for position in band:
                parts[position].append(states.pop(0))
        # Each work's bands are let go as soon as they are joined.
        return [joined(work, parts.pop(0)) for work in works]

    def _pass(
        self, works: Sequence[Work], plan: PassPlan, reader: Source | None, homes: dict[Region, str]
    ) -> Pass:
        job = Job(works, plan.axis, plan.slab_lines, ahead=plan.ahead, kept=reader)
        asked = [(work.view, work.reduction, work.rows, work.columns) for work in works]
        return Pass(
            job.source,
            job,
            Job.fold,
            Job.merge,
            plan.runs,
            plan.threads,
            subject=(asked, plan.axis, plan.slab_lines),
            lent=self.staging.workspaces_for(plan),
            state_bytes=sum(work.reduction.state_bytes(work.view.form) for work in works),
            reads_ahead=bool(plan.ahead),
            homes=homes,
            merge_levels=merge_levels(works, plan, self.staging.budget),
        )
