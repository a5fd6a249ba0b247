import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from dml.neighbors import NearestCentroid
from dml.neighbors.class_moments import ClassMoments

RNG = np.random.default_rng(0)
CODES = RNG.permutation(np.arange(240) % 30)
X = RNG.normal(size=(240, 5)) * (RNG.random((240, 5)) < 0.6)
X[:, 3] += 1e6
X[:, 4] = 0.1 * CODES
COUNTS = RNG.integers(0, 4, 240) * (CODES != 7)
LAYOUTS = {
    "dense": np.asarray,
    "csr": scipy.sparse.csr_array,
    "tiles": lambda values: da.from_array(values, chunks=(50, 2)),
    "sparse tiles": lambda values: da.from_array(values, chunks=(50, 2)).map_blocks(scipy.sparse.csc_array),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weights", [COUNTS, COUNTS * RNG.lognormal(size=240)], ids=["counts", "relative"])
def test_means_and_spread_of_many_classes(layout, weights):
    holed = np.where(weights[:, None] > 0, X, np.nan)
    model = NearestCentroid().fit(LAYOUTS[layout](holed), CODES, sample_weight=weights)

    seen = np.unique(CODES[weights > 0])
    means = {code: np.average(X[code == CODES], 0, weights[code == CODES]) for code in seen}
    residuals = X - [means.get(code, np.zeros(5)) for code in CODES]
    scaled = weights if weights is COUNTS else weights / weights[weights > 0].mean()
    spread = np.sqrt(scaled @ residuals**2 / (scaled.sum() - len(seen)))
    assert model.classes_.tolist() == seen.tolist()
    assert_allclose(model.centroids_, list(means.values()), rtol=1e-13, atol=1e-14)
    assert_allclose(model.within_class_std_dev_[:4], spread[:4], rtol=1e-9)
    assert model.within_class_std_dev_[4] == 0


@pytest.mark.parametrize("layout", ["dense", "sparse tiles"])
@pytest.mark.parametrize(
    ("value", "message"), [(np.inf, "row 123, column 2"), (1e200, "Column 2 is too large")]
)
def test_a_bad_value_is_named(layout, value, message):
    spoilt = X.copy()
    spoilt[123, 2] = value
    with pytest.raises(ValueError, match=message):
        NearestCentroid().fit(LAYOUTS[layout](spoilt), CODES)


def test_each_row_is_visited_once_whatever_the_classes(monkeypatch):
    visited, fold = [], ClassMoments.fold

    def counting(self, state, block):
        visited.append(block.shape[0])
        return fold(self, state, block)

    monkeypatch.setattr(ClassMoments, "fold", counting)
    NearestCentroid().fit(X, CODES)
    assert sum(visited) == len(X)
