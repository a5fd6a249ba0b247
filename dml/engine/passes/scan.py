"""The passes of one fit: each scans a source once, for every work that is asked of it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dml.engine.log import log, size
from dml.engine.passes.runner import Pass, Runner
from dml.engine.passes.staging import Staging
from dml.engine.reduction import Work
from dml.engine.report import Meter
from dml.engine.tasks.bands import in_bands, joined
from dml.engine.tasks.job import Job
from dml.engine.tasks.planner import PassPlan


@dataclass(frozen=True)
class Scanner:
    """What the passes of one fit have in common."""

    runner: Runner
    staging: Staging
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
        bands = in_bands(works, plan.bands)
        passes = [self._pass(list(band.values()), plan) for band in bands]
        parts: list[list[Any]] = [[] for _ in works]
        for band, (states, reads) in zip(bands, self.runner.run_passes(passes, label), strict=True):
            self.meter.reads += reads
            for position in band:
                parts[position].append(states.pop(0))
        # Each work's bands are let go as soon as they are joined.
        return [joined(work, parts.pop(0)) for work in works]

    def _pass(self, works: Sequence[Work], plan: PassPlan) -> Pass:
        job = Job(works, plan.axis, plan.slab_lines, ahead=plan.ahead)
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
        )
