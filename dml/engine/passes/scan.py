"""One pass over a source, answering every work that is asked of it."""

from collections.abc import Sequence

from dml.engine.checkpoint.folder import active
from dml.engine.checkpoint.resume import Pass, run_pass
from dml.engine.reduction import Work
from dml.engine.tasks.job import Job, Partial
from dml.engine.tasks.planner import PassPlan
from dml.engine.tasks.workspaces import Workspaces
from dml.storage.workspace import Workspace


def scan(works: Sequence[Work], layout: PassPlan, label: str, lent: list[Workspace] | None = None) -> Partial:
    """The merged state of each work, not yet finished."""
    job = Job(works, layout.axis, layout.slab_lines, ahead=layout.ahead)
    if job.source.in_memory and len(layout.runs) == 1 and active() is None:
        return job.fold(Workspaces(1, lent), layout.runs[0], {})
    state_bytes = sum(work.reduction.state_bytes(work.view.form) for work in works)
    plan = Pass(
        job.source,
        job,
        Job.fold,
        Job.merge,
        layout.runs,
        layout.threads,
        lent,
        state_bytes,
        bool(layout.ahead),
    )
    asked = [(work.view, work.reduction, work.rows, work.columns) for work in works]
    return run_pass(plan, (asked, layout.axis, layout.slab_lines), label)
