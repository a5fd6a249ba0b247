"""Gaussian, sparse sign and orthogonal projections."""

import math
from typing import Any

import numpy as np

from dml.base.parameters import check_flag, check_number
from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.view import Transform
from dml.numerics.arrays import FLOAT64, Array
from dml.random_projection._random_maps import normal_rows
from dml.random_projection._seeded_product import GaussianProduct, SignProduct
from dml.random_projection.base import RandomProjection
from dml.transforms.product import Product

_LARGEST_KEPT = 128_000_000
_USUAL_ENTRIES = 8


class GaussianRandomProjection(RandomProjection):
    """Multiply by independent normal numbers of variance `1 / n_components`.

    `fit` reads nothing, and `transform` takes one pass over any chunking. The matrix is made from the seed
    piece by piece, so memory does not grow with the number of columns.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" takes the Johnson-Lindenstrauss bound for `eps` and the number of rows.
    eps : float
        The relative change allowed in squared distances, between 0 and 1.
    verify : bool
        Gather sampled rows in one pass, and draw again until `eps` holds on the pairs that `distortion`
        takes by default. Raises `ValueError` after 20 draws.
    compute_inverse_components : bool
        Keep the pseudo-inverse, of shape (n_features, n_components), for `inverse_transform`.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    n_components_ : int
    seed_ : int
        With `n_components_`, it fixes the matrix in every release.
    components_ : ndarray of shape (n_components, n_features)
    distortion_, n_draws_
        With `verify`: what `distortion` gives for the accepted draw, and how many draws it took.
    """

    _kind = "gaussian"

    def _map(self, X: Matrix, dtype: np.dtype) -> Transform:
        keeping = GaussianProduct(self.seed_, self.n_components_, dtype, X.shape[1])
        if keeping.held_bytes <= min(Budget.of(X.source).shared_limit // 8, _LARGEST_KEPT):
            return keeping
        return GaussianProduct(self.seed_, self.n_components_, dtype)

    def _matrix(self) -> Array:
        rows = normal_rows(self.seed_, np.arange(self._columns), self.n_components_)
        return rows.T.astype(FLOAT64) / math.sqrt(self.n_components_)


class SparseRandomProjection(RandomProjection):
    """Add each input column, with random signs, to a fixed number of output columns.

    Passes, memory and the other parameters and attributes are those of `GaussianRandomProjection`.

    Parameters
    ----------
    density : float or "auto"
        The share of the output columns that each input column reaches. "auto" means 8 of them; where `eps`
        is promised (`n_components="auto"` or `verify`), `3 log(n_samples) / eps`, as one-hot rows need.
    dense_output : bool
        Give a dense result for sparse input too.

    Attributes
    ----------
    density_ : float
    components_ : sparse array of shape (n_components, n_features)
    """

    _kind = "sparse sign"

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        density: float | str = "auto",
        eps: float = 0.1,
        dense_output: bool = False,
        verify: bool = False,
        compute_inverse_components: bool = False,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            n_components,
            eps=eps,
            verify=verify,
            compute_inverse_components=compute_inverse_components,
            random_state=random_state,
        )
        self.density = density
        self.dense_output = dense_output

    def _draw(self, X: Matrix, rows: int) -> None:
        check_flag(self.dense_output, "dense_output")
        entries = _USUAL_ENTRIES
        if self.density != "auto":
            check_number(self.density, "density", least=1e-12, most=1)
            entries = max(round(float(self.density) * self.n_components_), 1)
        elif self.n_components == "auto" or self.verify:
            # By Chernoff's bound on signed collisions, some pair of one-hot rows then fails once in n draws.
            entries = max(math.ceil(3 * math.log(rows) / self.eps), entries)
        self.density_ = min(entries / self.n_components_, 1.0)

    def _product(self, dtype: np.dtype, sparse_output: bool) -> SignProduct:
        entries = round(self.density_ * self.n_components_)
        return SignProduct(self.seed_, self.n_components_, dtype, entries, sparse_output)

    def _map(self, X: Matrix, dtype: np.dtype) -> Transform:
        return self._product(dtype, X.form.density is not None and not self.dense_output)

    def _matrix(self) -> Any:
        product = self._product(FLOAT64, True)
        rows = product.unscaled_rows(np.arange(self._columns))
        return rows.T.tocsr().astype(FLOAT64) / math.sqrt(product.entries)


class OrthogonalRandomProjection(RandomProjection):
    """Project onto a uniformly random subspace, and scale by `sqrt(n_features / n_components)`.

    Parameters, attributes and passes are those of `GaussianRandomProjection`. The matrix is held and saved:
    `fit` needs `40 * n_components * n_features` bytes, and refuses at once beyond `dml.memory-limit`.
    """

    _kind = "orthogonal"

    def _fit_bytes(self, X: Matrix, width: int) -> int:
        if width > X.shape[1]:
            raise ValueError(f"n_components={width} must be at most n_features={X.shape[1]} to be orthogonal")
        return 40 * width * X.shape[1]

    def _draw(self, X: Matrix, rows: int) -> None:
        normal = normal_rows(self.seed_, np.arange(X.shape[1]), self.n_components_)
        basis, triangle = np.linalg.qr(normal.astype(FLOAT64))
        # LAPACK's signs depend on the data, which would make the basis less than uniform.
        basis *= np.copysign(math.sqrt(X.shape[1] / self.n_components_), np.diag(triangle))
        self._basis = basis

    def _map(self, X: Matrix, dtype: np.dtype) -> Transform:
        return Product(self._basis.astype(dtype, copy=False))

    def _matrix(self) -> Array:
        return self._basis.T
