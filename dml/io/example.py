"""Made-up data with known principal components, for `dml demo`."""

import dask.array as da
import numpy as np

from dml.numerics.arrays import Array

_FACTORS = 10
_CHUNK_CELLS = 2_000_000


def planted_variances(n_features: int) -> Array:
    """The leading variances of the population that `example_matrix` draws from: 101, 51, 26 and so on."""
    return 1 + 100 * 0.5 ** np.arange(min(_FACTORS, n_features))


def example_matrix(n_rows: int, n_features: int) -> da.Array:
    """A lazy float32 matrix of a few strong factors plus noise of variance 1."""
    strengths = np.sqrt(planted_variances(n_features) - 1)
    directions = np.linalg.qr(np.random.default_rng(0).standard_normal((n_features, len(strengths))))[0]
    return da.map_blocks(
        _draw_rows,
        loadings=(directions * strengths).T.astype(np.float32),
        chunks=da.core.normalize_chunks((max(1, _CHUNK_CELLS // n_features), -1), (n_rows, n_features)),
        meta=np.empty((0, 0), np.float32),
    )


def _draw_rows(loadings: Array, block_info: dict) -> Array:
    block = block_info[None]
    random = np.random.default_rng([1, *block["chunk-location"]])
    rows = random.standard_normal(block["chunk-shape"], np.float32)
    rows += random.standard_normal((len(rows), len(loadings)), np.float32) @ loadings
    return rows
