"""The fastest known way to do an estimator's job without dml, under that estimator's name and arguments.

A peer may overwrite the matrix that it is fitted to.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import decomposition, linear_model, random_projection
from sklearn.model_selection import KFold
from sklearn.preprocessing import FunctionTransformer

from benchmarks.peers import linear, pursuit, trees


def _floats(X: Any) -> Any:
    return X if X.dtype.kind == "f" else X.astype("f4")


def _is_tall(X: Any) -> bool:
    return X.shape[1] <= 1_000


class _Fitted:
    """The model that `fit(X, y)` returns, so that its settings may depend on the data."""

    def __init__(self, fit: Callable[[Any, Any], Any], takes_sparse: bool = True) -> None:
        self._fit, self.takes_sparse = fit, takes_sparse

    def fit(self, X: Any, y: Any) -> Any:
        return self._fit(X, y)


class _Linear:
    def __init__(self, coef: np.ndarray, intercept: float) -> None:
        self.coef, self.intercept = coef.astype("f4"), intercept

    def predict(self, X: Any) -> np.ndarray:
        return X @ self.coef + self.intercept


def PCA(k: int) -> Any:
    def fit(X: Any, y: Any) -> Any:
        solver = "covariance_eigh" if _is_tall(X) else "auto"
        return decomposition.PCA(k, svd_solver=solver, copy=False, random_state=0).fit(_floats(X))

    return _Fitted(fit)


def SparseRandomProjection(k: int, random_state: int) -> Any:
    """A dense product does the same job, and BLAS is often the faster."""
    return random_projection.GaussianRandomProjection(k, random_state=random_state)


def OrthogonalRandomProjection(k: int, random_state: int) -> Any:
    def fit(X: Any, y: Any) -> Any:
        basis = np.linalg.qr(np.random.default_rng(random_state).standard_normal((X.shape[1], k), "f4")).Q
        basis *= (X.shape[1] / k) ** 0.5
        return FunctionTransformer(lambda X: X @ basis)

    return _Fitted(fit)


def Ridge() -> Any:
    from sklearnex.linear_model import Ridge as Intelex

    def fit(X: Any, y: Any) -> Any:
        return (Intelex if _is_tall(X) else linear_model.Ridge)(copy_X=False).fit(_floats(X), y)

    return _Fitted(fit)


def RidgeCV(alphas: list[float], cv: int) -> Any:
    def fit(X: Any, y: Any) -> Any:
        found = linear.cvmatrix_search(X, y, np.array(alphas), cv)
        return _Linear(found["coef"], found["intercept"])

    return _Fitted(fit, takes_sparse=False)


def ElasticNet(alpha: float, l1_ratio: float = 0.5) -> Any:
    def fit(X: Any, y: Any) -> Any:
        options = {"l1_ratio": l1_ratio, "precompute": _is_tall(X) and not issparse(X), "copy_X": False}
        return linear_model.ElasticNet(alpha, **options).fit(_floats(X), y)

    return _Fitted(fit)


Lasso = partial(ElasticNet, l1_ratio=1.0)


def GroupLasso(size: int, alpha: float) -> Any:
    import celer

    return _Fitted(celer.GroupLasso(size, alpha * size**0.5).fit)


def GroupLassoCV(size: int, alphas: int, eps: float, cv: int) -> Any:
    """celer's path for each fold. Its own class of this name fails with current scikit-learn."""
    from celer import celer_path

    def fit(X: Any, y: Any) -> Any:
        slopes = ((y - y.mean()) @ X).reshape(-1, size)
        grid = np.linalg.norm(slopes, axis=1).max() / len(y) * np.geomspace(1, eps, alphas, dtype="f4")
        errors = np.zeros(alphas)
        for train, test in KFold(cv).split(X):
            x_mean, y_mean = X[train].mean(axis=0), y[train].mean()
            centred = np.asfortranarray(X[train] - x_mean), y[train] - y_mean
            coefs = celer_path(*centred, "grouplasso", alphas=grid, groups=size, tol=1e-4)[1]
            errors += np.mean(((X[test] - x_mean) @ coefs + y_mean - y[test, None]) ** 2, axis=0)
        return GroupLasso(size, grid[errors.argmin()] / size**0.5).fit(X, y)

    return _Fitted(fit, takes_sparse=False)


def _on_unit_columns(build: Callable[[int], Any], k: int) -> Any:
    def fit(X: Any, y: Any) -> Any:
        model = build(k).fit(_floats(X), y)
        return _Linear(model.coef_, model.intercept_)

    return _Fitted(fit, takes_sparse=False)


def OrthogonalMatchingPursuit(n_nonzero_coefs: int) -> Any:
    return _on_unit_columns(pursuit.scikit_learn, n_nonzero_coefs)


def OrthogonalMatchingPursuitCV(max_iter: int, cv: int) -> Any:
    return _on_unit_columns(partial(pursuit.scikit_learn_cv, folds=cv), max_iter)


def _from_gram(solve: Callable[[np.ndarray, np.ndarray, int], np.ndarray], k: int) -> Any:
    """NumPy by hand, with no checks: libraries that refit for each candidate are far slower."""

    def fit(X: Any, y: Any) -> Any:
        means = np.ones(len(X), X.dtype) @ X / len(X)
        coef = solve((X.T @ X - len(X) * np.outer(means, means)).astype("f8"), (y - y.mean()) @ X, k)
        return _Linear(coef, y.mean() - means @ coef)

    return _Fitted(fit, takes_sparse=False)


def _least_squares(gram: np.ndarray, cross: np.ndarray, kept: Any) -> np.ndarray:
    coef = np.zeros(len(cross))
    coef[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], cross[kept])
    return coef


def _matching(gram: np.ndarray, cross: np.ndarray, k: int) -> np.ndarray:
    coef, squares = np.zeros(len(cross)), gram.diagonal()
    for _ in range(1_000):
        best = np.argmax(cross**2 / squares)
        if not coef[best] and np.count_nonzero(coef) == k:
            break
        step = cross[best] / squares[best]
        coef[best] += step
        cross = cross - step * gram[best]
    return coef


def _forward(gram: np.ndarray, cross: np.ndarray, k: int) -> np.ndarray:
    kept, rest, slopes = [], gram, cross
    for _ in range(k):
        kept.append(best := np.argmax(slopes**2 / np.maximum(rest.diagonal(), 1e-6 * gram.diagonal())))
        ratios = rest[best] / rest[best, best]
        rest, slopes = rest - np.outer(ratios, rest[best]), slopes - ratios * slopes[best]
    return _least_squares(gram, cross, kept)


def _exhaustive(gram: np.ndarray, cross: np.ndarray, k: int) -> np.ndarray:
    from itertools import combinations

    subsets = np.array(list(combinations(range(len(cross)), k)))
    coefs = np.linalg.solve(gram[subsets[:, :, None], subsets[:, None]], cross[subsets, None])[..., 0]
    return _least_squares(gram, cross, subsets[np.argmax((coefs * cross[subsets]).sum(axis=1))])


StepwiseRegression = partial(_from_gram, _forward)
BestSubsetRegression = partial(_from_gram, _exhaustive)


def MatchingPursuit(n_nonzero_coefs: int) -> Any:
    return _from_gram(_matching, n_nonzero_coefs)


def _xgboost(kind: str, count: int = 1, *, max_depth: int, random_state: int) -> Any:
    """A forest as in `benchmarks.peers.trees`, or one tree on all rows and columns."""
    model = trees.xgboost(kind, count, max_depth).set_params(random_state=random_state)
    if count == 1:
        model.set_params(subsample=1)

    def fit(X: Any, y: Any) -> Any:
        share = X.shape[1] ** -0.5 if kind == "Classifier" and count > 1 else 1
        return model.set_params(colsample_bynode=share).fit(X, y)

    # It would take the zeros of a sparse matrix for missing values.
    return _Fitted(fit, takes_sparse=False)


DecisionTreeClassifier = RandomForestClassifier = partial(_xgboost, "Classifier")
DecisionTreeRegressor = RandomForestRegressor = partial(_xgboost, "Regressor")


def BaggingClassifier(n_estimators: int, random_state: int) -> Any:
    """Bagged trees are a forest that looks at every column."""
    forest = trees.intelex("Classifier", n_estimators, None)
    return forest.set_params(max_features=None, random_state=random_state)


class NearestNeighbors:
    """faiss's exact index."""

    takes_sparse = False

    def __init__(self, n_neighbors: int) -> None:
        self.k = n_neighbors

    def fit(self, X: np.ndarray, y: Any) -> Any:
        import faiss

        self.index, self.y = faiss.IndexFlatL2(X.shape[1]), y
        self.index.add(X)
        return self

    def kneighbors(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares, rows = self.index.search(X, self.k)
        return np.sqrt(squares), rows


class KNeighborsRegressor(NearestNeighbors):
    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.y[self.kneighbors(X)[1]].mean(axis=1)


class KNeighborsClassifier(KNeighborsRegressor):
    def predict(self, X: np.ndarray) -> np.ndarray:
        """The classes are 0 and 1."""
        return (super().predict(X) > 0.5).astype(self.y.dtype)


def GenotypeScaler() -> Any:
    def fit(X: Any, y: Any) -> Any:
        means = np.nanmean(X, axis=0, dtype="f8").astype("f4")
        return FunctionTransformer(partial(standardise, means=means))

    def standardise(X: Any, means: np.ndarray) -> np.ndarray:
        X = X - means
        X /= np.sqrt(means * (1 - means / 2))
        X[np.isnan(X)] = 0
        return X

    return _Fitted(fit, takes_sparse=False)


def LogNormalizer() -> Any:
    import scanpy

    def normalise(X: Any) -> Any:
        scaled = scanpy.pp.normalize_total(scanpy.AnnData(X), target_sum=1e4, inplace=False)["X"]
        return scanpy.pp.log1p(scaled)

    return _Fitted(lambda X, y: FunctionTransformer(normalise))


def SelectGenes(genes: np.ndarray) -> Any:
    return _Fitted(
        lambda X, y: FunctionTransformer(lambda X: X[:, genes] if issparse(X) else X.take(genes, 1))
    )


def HighlyVariableGenes(count: int) -> Any:
    import scanpy

    def fit(X: Any, y: Any) -> Any:
        table = scanpy.pp.highly_variable_genes(scanpy.AnnData(X), n_top_genes=count, inplace=False)
        return SelectGenes(np.flatnonzero(table["highly_variable"])).fit(X, y)

    return _Fitted(fit)
