import numpy as np
import pytest

from dml.numerics import spectra


@pytest.mark.parametrize(
    ("values", "iterated"),
    [
        (0.8 ** np.arange(400), True),
        (1e-120 * 0.8 ** np.arange(400), True),
        (np.r_[9.0, 9.0, 9.0, 0.5 ** np.arange(397)], True),
        (np.linspace(2, 1, 400), False),
        (np.r_[2.0, 1.0, np.zeros(398)], None),
        (np.zeros(400), None),
    ],
    ids=["falling", "tiny", "tied", "flat", "low-rank", "blank"],
)
@pytest.mark.filterwarnings("error")
def test_a_large_gram_gives_exact_pairs_by_either_method(values, iterated, monkeypatch):
    monkeypatch.setattr(spectra, "_LARGE", 0)
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((400, 400))).Q
    gram, rounding = basis * values @ basis.T, 1e-14
    found = spectra.gram_spectrum(gram, 3, np.diag(gram), rounding)
    np.testing.assert_allclose(found.values, values[:3], rtol=0, atol=1e-13 * values[0])
    np.testing.assert_allclose(found.vectors.T @ found.vectors, np.eye(3), atol=1e-13)
    assert np.abs(gram @ found.vectors - found.vectors * found.values).max() <= 1e-13 * values[0]
    assert iterated in (None, spectra._iterated_pairs(gram, 3, rounding) is not None)
