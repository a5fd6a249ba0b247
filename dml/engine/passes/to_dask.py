"""A view as a Dask array."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import scipy.sparse

from dml.engine.budget import Budget, MemoryLimitError, cluster_for
from dml.engine.cluster.worker_checks import WorkerCheck
from dml.engine.collect import Collect, Fill
from dml.engine.passes.preparing import Preparer
from dml.engine.passes.rechunk import Rechunked, ScratchCopy, rechunk
from dml.engine.reduction import Panels, Work
from dml.engine.tasks.blas import blas_shared_by
from dml.engine.tasks.graph import Graph
from dml.engine.tasks.job import Job, Partial
from dml.engine.tasks.planner import REGION_BYTES, PassPlan, even_parts, plan_pass
from dml.engine.tasks.workspaces import Workspaces
from dml.engine.view import Reach, Transform, View
from dml.numerics.arrays import Array, Values
from dml.storage.block import Block, NonFiniteError
from dml.storage.dask_array import DaskSource
from dml.storage.region import Region
from dml.storage.source import Source
from dml.storage.workspace import Workspace

_LARGEST_CHUNK = 8 * REGION_BYTES
# More would cost every worker time and memory, only to word an error.
_MOST_NAMES_SENT = 100_000


@dataclass
class _Chunks(Job):
    """Makes each chunk of the output by collecting its regions."""

    # The transforms that must wait for a sum over column tiles.
    after: tuple[Transform, ...]
    # The source's column names, for errors.
    names: Array | None

    def fold(
        self, workspaces: Workspaces, regions: Sequence[Region], delivered: dict[Hashable, Any]
    ) -> Partial:
        # The user computes these tasks, so there is no pass around them that could share out the cores.
        with blas_shared_by(workspaces.count):
            try:
                return super().fold(workspaces, regions, delivered)
            except NonFiniteError as error:
                raise error.name_from_source(self.names) from None

    def make(
        self, workspaces: Workspaces, regions: Sequence[Region], delivered: dict[Hashable, Any]
    ) -> Values:
        (work,), (rows, columns) = self.works, regions[0]
        view = work.view
        if len(regions) > 1 or view.form.density is not None:
            return self.chunk(self.fold(workspaces, regions, delivered))
        left, right = (0, view.form.shape[1]) if view.needs_whole_rows else _output_edges(view, [columns])[0]
        fill = Fill(np.empty((len(rows), right - left), view.form.dtype), rows.start, left)
        replace(self, works=[replace(work, reduction=fill)]).fold(workspaces, regions, delivered)
        return self._finished(fill.out, rows.start, left)

    def chunk(self, partial: Partial) -> Values:
        (pieces,) = partial.states
        return self._finished(Collect().finish(pieces), *min(pieces))

    def _finished(self, values: Values, top: int, left: int) -> Values:
        block = Block.of(values, top, left, Workspace())
        for step in self.after:
            block = step.apply(block)
        return block.values


def to_dask(view: View, names: Array | None = None, prefix: str = "dml-view-") -> da.Array:
    """Nothing is read until the array is computed; then each chunk of the source is read once.

    `names` are those of the source's columns, for errors. `prefix` starts the array's Dask name.
    """
    budget = Budget.of(view.source)
    if client := cluster_for(view.source):
        WorkerCheck(client, view.source)()
        names = names if view.source.shape[1] <= _MOST_NAMES_SENT else None
    source = Preparer(budget, ScratchCopy.fill_lazily, through_dask)(view.source)
    view = replace(view, source=source.in_panels(0) if view.needs_whole_rows else source)
    head, after = view.split_for_tiles()
    if not head.needs_whole_rows:
        head, after = view, ()
    if view.needs_whole_rows:
        return _by_rows(view, head, after, budget, names, prefix)
    return _by_tiles(view, budget, names, prefix)


def through_dask(view: View) -> Source:
    """The values of a view as a source whose tiles are Dask tasks."""
    return DaskSource(to_dask(view), view)


def _by_tiles(view: View, budget: Budget, names: Array | None, prefix: str) -> da.Array:
    tile_bytes = math.prod(int(np.diff(edges).max()) for edges in view.source.edges) * view.form.cell_bytes
    work = Work(view, Collect(0), held_bytes=int(2 * max(tile_bytes, min(REGION_BYTES, budget.limit / 8))))
    plan = plan_pass([work], budget)
    job = _Chunks([work], plan.axis, plan.slab_lines, (), names, ahead=plan.ahead)
    regions = [region for run in plan.runs for region in run]
    rows, columns = (
        sorted({region[axis] for region in regions}, key=lambda span: span.start) for axis in (0, 1)
    )
    widths = np.diff(_output_edges(view, columns))[:, 0]
    columns = [span for span, width in zip(columns, widths, strict=True) if width]
    graph, name = Graph(view.source, job, plan.threads), prefix + uuid4().hex
    for i, j in np.ndindex(len(rows), len(columns)):
        graph.read(_Chunks.make, [Region(rows[i], columns[j])], key=(name, i, j))
    return _array(view, graph, name, rows, widths[widths > 0])


def _output_edges(view: View, columns: list[range]) -> list[list[int]]:
    """Where each span of the source's columns starts and stops in a tile-local view."""
    bounds = np.array([(span.start, span.stop) for span in columns]).ravel()
    for step in view.transforms:
        bounds = step.column_edges(bounds)
    return bounds.reshape(-1, 2).tolist()


def _by_rows(
    view: View, head: View, after: tuple[Transform, ...], budget: Budget, names: Array | None, prefix: str
) -> da.Array:
    """Chunks of whole rows. A product is summed over column tiles, so wide data needs no row panel."""
    source = view.source
    steps = zip(view.transforms, view.forms[1:], strict=True)
    row_bytes = max(form.shape[1] * form.cell_bytes for step, form in steps if step.reach is not Reach.TILE)
    most_rows = max(int(min(_LARGEST_CHUNK, budget.limit / (12 * budget.threads)) / max(row_bytes, 1)), 1)
    tile_rows = int(np.diff(source.edges[0]).max())
    work = Work(head, Collect(0), held_bytes=int(4 * budget.threads * min(most_rows, tile_rows) * row_bytes))
    if tile_rows > most_rows:
        work = replace(work, reduction=_CollectRows(0))
    try:
        plan = plan_pass([work], budget)
    except MemoryLimitError:
        if isinstance(source, Rechunked) or len(source.edges[1]) == 2 or work.panels is Panels.TILES:
            raise
        for copy in rechunk(source, 0, budget):
            copy.fill_lazily()
        return to_dask(replace(view, source=copy), names, prefix)
    if tile_rows > most_rows and not (source.streamed or source.in_memory or isinstance(source, Rechunked)):
        # Several output chunks come from each tile, so the tiles become tasks of their own.
        return to_dask(replace(view, source=DaskSource(to_dask(View(source)))), names, prefix)
    job = _Chunks([work], 0, plan.slab_lines, after, names, ahead=plan.ahead)
    graph, name = Graph(source, job, plan.threads), prefix + uuid4().hex
    rows: list[range] = []
    for span, runs in _runs_by_rows(plan):
        for part in even_parts(span, most_rows):
            parts = [[region.along(0, part) for region in run] for run in runs]
            key = name, len(rows), 0
            if len(parts) == 1:
                graph.read(_Chunks.make, parts[0], key=key)
            else:
                graph.call(
                    _Chunks.chunk,
                    graph.tree(Job.merge, [graph.read(_Chunks.fold, run) for run in parts]),
                    key=key,
                )
            rows.append(part)
    return _array(view, graph, name, rows, np.array([view.form.shape[1]]))


@dataclass(frozen=True)
class _CollectRows(Collect):
    panels = Panels.ROWS


def _runs_by_rows(plan: PassPlan) -> list[tuple[range, list[list[Region]]]]:
    """Each span of rows, with its regions in runs as long as the plan's."""
    regions, length = (region for run in plan.runs for region in run), len(plan.runs[0])
    panels = ((span, list(group)) for span, group in groupby(regions, key=lambda region: region.rows))
    return [(span, [panel[i : i + length] for i in range(0, len(panel), length)]) for span, panel in panels]


def _array(view: View, graph: Graph, name: str, rows: list[range], widths: Array) -> da.Array:
    """The array whose chunks are the tasks `(name, i, j)`, built through Dask's collection protocol."""
    graph.renew_workspaces_each_run()
    form = view.form
    meta = (
        np.empty((0, 0), form.dtype)
        if form.density is None
        else scipy.sparse.csr_array((0, 0), dtype=form.dtype)
    )
    chunks = tuple(map(len, rows)), tuple(widths.tolist())
    # With array expressions on, only `blockwise` takes a name as it is.
    blank = da.empty(form.shape, chunks=chunks, dtype=form.dtype)
    template = da.blockwise(np.copy, "ij", blank, "ij", name=name, dtype=form.dtype, meta=meta)
    rebuild, arguments = template.__dask_postpersist__()
    return rebuild(graph.tasks, *arguments)
