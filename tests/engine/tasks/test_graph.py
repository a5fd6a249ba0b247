import dask
import numpy as np

from dml.engine.tasks.graph import Graph
from dml.storage.memory import MemorySource


def paired(job, first, second):
    return f"({first} {second})"


def merged(count, levels):
    graph = Graph(MemorySource(np.zeros((1, 1))), None, 1)
    keys = [graph.read(lambda *_, leaf=leaf: leaf, []) for leaf in range(count)]
    before, root = len(graph.tasks), graph.tree(paired, keys, levels)
    return dask.get(graph.tasks, root), len(graph.tasks) - before


def test_merging_several_levels_in_a_task_keeps_the_order():
    assert merged(5, 1) == ("((0 1) (2 (3 4)))", 4)
    for count in [*range(1, 20), 33, 63, 65, 100]:
        assert merged(count, 3)[0] == merged(count, 1)[0]
    assert merged(64, 3)[1] == 9
