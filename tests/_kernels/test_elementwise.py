import numpy as np
import pytest

from dml._kernels.elementwise import cosine_in_place, decay_in_place


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_they_match_numpy_to_rounding(dtype):
    values = np.append(0, np.geomspace(1e-9, 1e30, 1999)).astype(dtype).reshape(40, 50)
    decayed, eps = values.copy(), np.finfo(dtype).eps
    decay_in_place(decayed, 0.7)
    np.testing.assert_allclose(decayed, np.exp(-0.7 * values.astype(float)), rtol=0, atol=2 * eps)
    assert (decayed[0, 0], decayed[-1, -1]) == (1, 0)

    angles, phases = np.linspace(-9, 9, 2000, dtype=dtype).reshape(40, 50), np.linspace(-7, 7, 50)
    expected = 0.5 * np.cos(angles + phases)
    cosine_in_place(angles, phases, 0.5)
    np.testing.assert_allclose(angles, expected, rtol=0, atol=16 * eps)
