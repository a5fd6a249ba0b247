"""Write a matrix so that a rerun computes only what an interrupted run did not.

Finished parts wait in a folder beside the output, which has room for them and which every worker sees.
Each is a synced file that appears whole, so the files themselves say what is done. The output is still
made from scratch in its draft, and published whole or not at all.
"""

from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from dml.engine import settings
from dml.engine.checkpoint.digest import UnknownJobError
from dml.engine.checkpoint.folder import Checkpoint, warn
from dml.engine.checkpoint.scope import checkpoint_for
from dml.engine.cluster.worker_checks import WorkerError
from dml.engine.matrix import Matrix
from dml.engine.passes.results import Origin
from dml.engine.report import Meter
from dml.engine.requests.in_order import labels_through
from dml.engine.requests.write import for_each_tile, staged_source
from dml.storage.block import Block
from dml.storage.fs.paths import PARTIAL, FsPath
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.output.zarr_writer import ChunkWriter
from dml.storage.scratch.folder import ScratchFolder, ScratchSource, save_tile, tile_name
from dml.storage.source import Source, regular_edges

_ADVICE = "the folder that holds the output must be shared by the client and all workers"


@dataclass(frozen=True)
class Output:
    """The steps of writing one array. Without a checkpoint, each does all of its work and keeps nothing."""

    checkpoint: Checkpoint | None
    beside: FsPath
    then: Callable[[Any], Any] | None = None

    def write_chunks(self, matrix: Matrix, writer: ChunkWriter) -> None:
        """Every chunk of a dense Zarr array, in one pass over what is not done yet."""
        rows, columns = map(regular_edges, matrix.shape, (*writer.chunks, 1))
        waits = not self.beside.is_local or matrix.source.is_remote

        def write(matrix: Matrix, writer: ChunkWriter, done: Set[tuple[int, int]] = frozenset()) -> None:
            for_each_tile(matrix, (rows, columns), partial(_write_block, writer), "write", waits, done)

        if self.checkpoint is None:
            return write(matrix, writer)
        starts = list(product(rows[:-1].tolist(), columns[:-1].tolist()))
        with staged_source(matrix, "write") as source:
            if source.streamed and _tile_count(source) > 2 * len(starts):
                # One chunk of predictions may take hours of input.
                return write(self.computed(Matrix(source)), writer)
            with self._parts(("chunks", writer.chunks, writer.dtype)) as parts:
                if parts is None:
                    return write(Matrix(source), writer)
                done = {start for start in starts if writer.key(start) in parts.done}
                write(Matrix(source), replace(writer, folder=parts.shared, prefix=""), done)
                writer.folder.add_from(parts.shared.root, [*map(writer.key, starts)], writer.prefix)

    def computed(self, matrix: Matrix) -> Matrix:
        """The values of a lazy result, from kept files, for a writer that cannot itself resume."""
        if self.checkpoint is None or not (matrix.transforms or matrix.source.streamed):
            return matrix
        with staged_source(matrix, "write") as source, self._parts(("tiles", source.edges)) as parts:
            if parts is None:
                return matrix
            starts = product(*(edges[:-1].tolist() for edges in source.edges))
            done = {start for start in starts if tile_name(*start) in parts.done}
            save = partial(_save_block, parts.shared)
            for_each_tile(Matrix(source), source.edges, save, "write", not self.beside.is_local, done)
        kept = ScratchSource(parts.folder, source, source.edges)
        kept.measure_density()
        return Matrix(kept)

    def labels(self, labels: Any) -> Iterator[list[Any]] | None:
        """`computed` for a Dask vector of text, in stretches. None if nothing is kept."""
        with self._parts(("labels", labels.chunks)) if self.checkpoint else nullcontext() as parts:
            return None if parts is None else labels_through(parts.shared, labels, parts.done)

    @contextmanager
    def _parts(self, layout: Any) -> Iterator["_Parts | None"]:
        """For files that `layout` tells from others of the same array. None if nothing is kept."""
        if not self.checkpoint or not (
            folder := self.checkpoint.output_folder((layout, self.then), self.beside)
        ):
            yield None
            return
        shared = replace(folder.shared, what="the unfinished output", advice=_ADVICE, sync=True)
        try:
            yield _Parts(folder, shared, _files_in(shared))
        except BaseException as error:
            # A worker that saw other data may have computed some of them.
            if isinstance(error, WorkerError) or (folder.root.is_local and not _files_in(shared)):
                folder.discard()
            raise


@dataclass(frozen=True)
class _Parts:
    folder: ScratchFolder
    # For tasks to write to.
    shared: SharedFolder
    # The files that an earlier run finished.
    done: set[str]


@contextmanager
def resumable(matrix: Matrix, origin: Origin | None, draft: FsPath) -> Iterator[Output]:
    """For writing `matrix`, whose values `origin` decides, into the work folder `draft`."""
    is_short = matrix.source.in_memory or _tile_count(origin.view.source if origin else matrix.source) < 2
    # A temporary copy has another name in each run.
    if (
        settings.checkpoint() is None
        or is_short
        or origin is None
        or isinstance(matrix.source, ScratchSource)
    ):
        yield Output(None, draft.parent)
        return
    with ExitStack() as stack:
        try:
            checkpoint = stack.enter_context(checkpoint_for(origin.view, "write", [origin.then], Meter()))
        except UnknownJobError as error:
            warn(f"This write cannot be resumed. {error}")
            checkpoint = None
        yield Output(checkpoint, draft.parent, origin.then)


def _tile_count(source: Source) -> int:
    return (len(source.edges[0]) - 1) * (len(source.edges[1]) - 1)


def _files_in(folder: SharedFolder) -> set[str]:
    root = folder.root
    root.fs.invalidate_cache()
    names = {path.removeprefix(f"{root.path}/") for path in root.fs.find(root.path)}
    return {name for name in names if name != folder.marker and not name.endswith(PARTIAL)}


def _write_block(writer: ChunkWriter, block: Block) -> None:
    if len(writer.chunks) == 1:
        writer.put([block.rows], block.dense()[:, 0])
    else:
        writer.put([block.rows, block.columns], block.dense())


def _save_block(folder: SharedFolder, block: Block) -> None:
    with folder.writing(tile_name(block.row_start, block.column_start)) as file:
        save_tile(file, block.values)
