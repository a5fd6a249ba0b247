import numpy as np
import pytest
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path

from dml.manifold._numerics.geodesics import Edges, shortest_paths


@pytest.mark.parametrize("seed", range(10))
def test_paths_are_scipys_with_ties_zeros_and_gaps(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 4, (70, 70)).astype(float) if seed % 2 else rng.random((70, 70)) ** 4
    lengths = np.maximum(lengths, lengths.T)
    linked = rng.random((70, 70)) < 0.01 * (1 + seed)
    sources = rng.permutation(70)[: 70 if seed % 3 else 20]
    graph = csgraph_from_dense(np.where(linked, lengths, np.inf), null_value=np.inf)
    found = shortest_paths(Edges(*np.nonzero(linked), lengths[linked]), 70, sources)
    np.testing.assert_allclose(found, shortest_path(graph, "D", directed=False, indices=sources), rtol=1e-13)
