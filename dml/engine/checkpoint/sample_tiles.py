"""Tell sources of one shape apart by two of their tiles."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from dml.engine.checkpoint.digest import Digests
from dml.engine.tasks.execute import execute
from dml.engine.tasks.graph import Graph
from dml.engine.tasks.workspaces import Workspaces
from dml.storage.region import Region, tiles_in
from dml.storage.source import Source


def digests_of_end_tiles(source: Source) -> list[str]:
    """Reads the first tile and the last, of each source that it is made from."""
    if source.inputs():
        return [digest for inner in source.inputs() for digest in digests_of_end_tiles(inner)]
    ends = (
        Region(*(range(*np.unique(edges)[end]) for edges in source.edges))
        for end in (slice(2), slice(-2, None))
    )
    graph = Graph(source, source, 1)
    keys = [graph.read(_digest_of_tile, [tile]) for tile in dict.fromkeys(ends)]
    return execute(graph, graph.call(_listed, *keys), "checkpoint")


def _digest_of_tile(
    source: Source, workspaces: Workspaces, regions: Sequence[Region], delivered: dict[Hashable, Any]
) -> str:
    with workspaces.reading(delivered) as reading:
        return Digests().of(source.load(tiles_in(source, regions[0]), reading))


def _listed(_: Source, *digests: str) -> list[str]:
    return list(digests)
