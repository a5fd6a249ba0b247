"""The lasso and the elastic net, with and without cross-validation."""

from typing import Any

from sklearn.base import MultiOutputMixin

from dml.linear_model.paths import enet_path, lasso_path
from dml.linear_model.sparse_penalty import OneSparsePenalty, ValidatedSparsePenalty


class ElasticNet(MultiOutputMixin, OneSparsePenalty):
    """Minimise `|y - X b|**2 / (2 n) + alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) * |b|**2 / 2)`.

    Tall data takes one pass and `O(n_features**2)` memory. Wide data, and data whose cross-product does not
    fit, is solved on a working set of k columns in `O(k**2)` memory. A few passes check the other columns.

    Parameters
    ----------
    alpha : float
    l1_ratio : float
        From 0, for ridge, to 1, for the lasso.
    fit_intercept : bool
    max_iter : int
        The most sweeps of coordinate descent, which cost no passes.
    tol : float
        Every column's optimality (KKT) condition holds to within `tol` times its L1 penalty. That is stricter
        than scikit-learn's bound on the duality gap.
    positive : bool
        Keep the coefficients from going below zero.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or float64 ndarray of shape (n_targets,)
    n_iter_, dual_gap_ : one value, or one for each target
    report_ : dml.Report
        On tall data, `error_estimate` bounds what rounding does to the coefficients on unit-length columns.
    """

    path = staticmethod(enet_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        positive: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.positive = positive


class Lasso(MultiOutputMixin, OneSparsePenalty):
    """Minimise `|y - X b|**2 / (2 n) + alpha * |b|_1`: `ElasticNet` with `l1_ratio=1`."""

    path = staticmethod(lasso_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        positive: bool = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.positive = positive


class ElasticNetCV(ValidatedSparsePenalty):
    """`ElasticNet` with the penalty that has the least held-out squared error.

    Search, scoring and refit take one pass over tall data, with `O(n_folds * n_features**2)` memory. On wide
    data the folds share each pass.

    Parameters
    ----------
    l1_ratio : float or list of floats
    eps : float
        The smallest alpha of a path, as a share of the largest.
        The grid goes lower if some columns dwarf others that matter, as timestamps do.
    alphas : int or array
        The penalties, or how many to space down from the least that leaves no coefficient.
    cv : int, splitter, iterable of splits or None
        None means 5 folds.
    fit_intercept, max_iter, tol, positive : as in `ElasticNet`

    Attributes
    ----------
    alpha_, l1_ratio_ : float
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)

    The other attributes are those of `ElasticNet`.
    """

    path = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        positive: bool = False,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.positive = positive


class LassoCV(ValidatedSparsePenalty):
    """`Lasso` with the penalty that has the least held-out squared error: see `ElasticNetCV`."""

    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        positive: bool = False,
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.positive = positive
