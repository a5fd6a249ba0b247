"""One pass over a source, answering every work that is asked of it."""

from collections.abc import Sequence

from dml.engine.execute import execute
from dml.engine.graph import Graph
from dml.engine.job import Job, Partial
from dml.engine.layout import Layout
from dml.engine.reduction import Work
from dml.engine.workspaces import Workspaces
from dml.storage.workspace import Workspace


def scan(works: Sequence[Work], layout: Layout, label: str, lent: list[Workspace] | None = None) -> Partial:
    """The merged state of each work, not yet finished."""
    job = Job(works, layout.axis, layout.slab_lines)
    if job.source.in_memory and len(layout.runs) == 1:
        return job.fold(Workspaces(1, lent), layout.runs[0], {})
    graph = Graph(job.source, job, layout.threads, lent)
    root = graph.tree(Job.merge, [graph.read(Job.fold, run) for run in layout.runs])
    return execute(graph, root, label)
