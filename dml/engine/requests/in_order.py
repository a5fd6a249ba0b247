"""Bring a `Matrix` to this process a panel at a time and in order, for a writer that can only append."""

import json
from collections.abc import Container, Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from typing import Any

import dask
import numpy as np

from dml.engine import settings
from dml.engine.budget import Budget, active_cluster
from dml.engine.matrix import Matrix
from dml.engine.passes.rechunk import ScratchCopy, rechunk
from dml.engine.passes.runner import Runner
from dml.engine.requests.write import staged_source
from dml.engine.tasks.planner import REGION_BYTES
from dml.engine.view import View
from dml.numerics.arrays import Values
from dml.storage.fs.paths import FsPath
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.region import LoadedRegion, Region
from dml.storage.scratch.folder import ScratchFolder, create_file
from dml.storage.source import Reading, Source

LABELS_AT_ONCE = 20_000


def panels_in_order(matrix: Matrix, axis: int, shared: FsPath) -> Generator[Values, None, None]:
    """Whole rows (`axis` 0) or columns, each panel valid until the next. Half the memory limit stays free.

    What is computed, or cut the other way, first goes to scratch space in one pass. Computing a panel at a
    time would repeat the work that panels share. `shared` is a folder that a cluster's workers see.
    """
    with ExitStack() as stack:
        source = stack.enter_context(staged_source(matrix, "write")).in_panels(axis)
        budget, room = Budget.of(source), Budget.here().limit // 2
        scratch = _scratch(shared, budget.on_cluster)

        def filled(copy: ScratchCopy) -> ScratchCopy:
            stack.callback(copy.folder.remove)
            copy.fill(Runner(), "write")
            return copy

        if source.streamed and source.density is not None:
            # Until its blocks are computed, their size is a guess, by which none may be joined.
            source = filled(ScratchCopy(source, source.edges, budget, scratch))
            source.measure_density()
        if source.streamed or (not source.in_memory and _panel_bytes(source, axis) > room):
            smaller = replace(budget, limit=min(budget.limit, 2 * room))
            *_, source = map(filled, rechunk(source, axis, smaller, scratch))
        tiles = max(min(room, REGION_BYTES) // _panel_bytes(source, axis), 1)
        cuts = np.unique([*source.edges[axis][::tiles], source.shape[axis]]).tolist()
        whole, reading = Region(*map(range, source.shape)), Reading()
        for start, stop in pairwise(cuts):
            region = whole.along(axis, range(start, stop))
            yield LoadedRegion(source, region, reading).block(region).values


def labels_in_order(labels: Any, shared: FsPath) -> Iterator[list[Any]]:
    """Stretches of a Dask vector of text, which a `Matrix` cannot hold, by way of scratch space."""
    folder = ScratchFolder(_scratch(shared, active_cluster() is not None))
    try:
        folder.create()
        yield from labels_through(folder.shared, labels)
    finally:
        folder.remove()


def labels_through(folder: SharedFolder, labels: Any, done: Container[str] = ()) -> Iterator[list[Any]]:
    """`labels_in_order`, with a file in `folder` for each block. Those named in `done` are there already."""
    save, blocks = (
        dask.delayed(_save_labels),
        {str(at): block for at, block in enumerate(labels.to_delayed())},
    )
    dask.compute([save(block, folder, name) for name, block in blocks.items() if name not in done])
    return _saved_labels(folder, list(blocks))


def _saved_labels(folder: SharedFolder, names: list[str]) -> Iterator[list[Any]]:
    for name in names:
        with folder.open(name) as file:
            while size := int.from_bytes(file.read(8)):
                yield json.loads(file.read(size))


def _save_labels(block: Any, folder: SharedFolder, name: str) -> None:
    """As JSON, since NumPy would pickle objects."""
    labels = np.asarray(block)
    with create_file(folder, name) as file:
        for start in range(0, len(labels), LABELS_AT_ONCE):
            text = json.dumps(labels[start : start + LABELS_AT_ONCE].tolist(), default=_plain_label).encode()
            file.write(len(text).to_bytes(8) + text)


def _plain_label(label: Any) -> Any:
    if isinstance(label, bytes):
        return label.decode()
    return label.item() if isinstance(label, np.number | np.bool_) else None


def _scratch(shared: FsPath, on_cluster: bool) -> str | FsPath:
    """The default scratch space is this machine's own, which workers may not see."""
    return shared if on_cluster and not dask.config.get("dml.scratch", None) else settings.scratch()


def _panel_bytes(source: Source, axis: int) -> int:
    """Loaded, joined and perhaps cut the other way."""
    cells = int(np.diff(source.edges[axis]).max()) * source.shape[1 - axis]
    return int(3 * cells * View(source).form.cell_bytes) + source.load_overhead + 1
