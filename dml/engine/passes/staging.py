"""Make a work readable within the memory limit, whatever the chunking."""

from dataclasses import dataclass, field, replace
from itertools import chain

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.passes.preparing import Preparer
from dml.engine.passes.rechunk import Rechunked, ScratchCopy, rechunk
from dml.engine.passes.to_dask import through_dask
from dml.engine.reduction import Panels, Work
from dml.engine.signature import signature
from dml.engine.tasks.bands import plan_in_bands
from dml.engine.tasks.planner import PassPlan
from dml.engine.view import View
from dml.storage.source import Source
from dml.storage.workspace import Workspace


@dataclass
class Staging:
    """The stand-in sources of one fit. Each is made once, and kept for the later passes."""

    budget: Budget
    # Scratch copies that were planned but are not written yet.
    unfilled: list[ScratchCopy] = field(default_factory=list)
    _copies: dict[tuple[Source, int], list[Rechunked]] = field(default_factory=dict)
    # The view is kept with its source, because its signature holds only while it lives.
    _computed: dict[object, tuple[View, Source]] = field(default_factory=dict)
    _workspaces: list[Workspace] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.prepared = Preparer(self.budget, self.unfilled.append, through_dask)

    def workspaces_for(self, plan: PassPlan) -> list[Workspace] | None:
        """Buffers to keep from pass to pass, where memory is too plentiful for that to matter."""
        if 8 * plan.memory <= self.budget.limit:
            return self._workspaces
        self._workspaces.clear()
        return None

    def place(self, work: Work) -> tuple[Work, PassPlan]:
        """The same work on a source whose panels fit, and its plan if it runs alone. Reads nothing."""
        view = View(self.prepared(work.view.source), work.view.transforms)
        if work.panels is Panels.COLUMNS and view.needs_whole_rows:
            view = View(self._computed_source(view))
        axis = work.panels.value
        shape = view.source.shape
        source = view.source
        # Sparse values would be copied to be cut the other way.
        if axis is not None or source.density is None:
            source = source.in_panels(int(shape[1] > shape[0]) if axis is None else axis)
        if axis is not None and (source, axis) in self._copies:
            source = self._copies[source, axis][-1]
        placed = replace(work, view=View(source, view.transforms))
        try:
            return placed, plan_in_bands([placed], self.budget)
        except MemoryLimitError:
            if axis is None or len(source.edges[1 - axis]) == 2 or isinstance(source, Rechunked):
                raise
        head, after = placed.view.split_for_tiles()
        keeps_rows = head.form.shape[0] == shape[0]
        if head.transforms and keeps_rows and head.form.nbytes < placed.view.forms[0].nbytes / 2:
            # Cheaper than copying the source: compute the narrow start of the chain from its tiles.
            return self.place(replace(work, view=View(self._computed_source(head), after)))
        copies = rechunk(source, axis, self.budget)
        placed = replace(work, view=View(copies[-1], view.transforms))
        plan = plan_in_bands([placed], self.budget)
        self._copies[source, axis] = copies
        self.unfilled += copies
        return placed, plan

    def _computed_source(self, view: View) -> Source:
        if signature(view) not in self._computed:
            self._computed[signature(view)] = view, through_dask(view)
        return self._computed[signature(view)][1]

    def close(self) -> None:
        self._workspaces.clear()
        for copy in chain(self.prepared.copies, *self._copies.values()):
            copy.folder.remove()
