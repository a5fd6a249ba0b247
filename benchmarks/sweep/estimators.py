"""The sweep's table: a line for each public estimator."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.sweep import quality as q
from benchmarks.sweep.inputs import Shape

SKLEARN, INTELEX, OTHER = "sklearn", "sklearnex", "benchmarks.sweep.peers"
LARGE, MEDIUM, NARROW, SLIGHT = (160_000, 250), (100_000, 100), (50_000, 50), (8_000, 50)
# For work that grows with the square of the rows, or faster.
PAIRS, FEW_PAIRS = (3_000, 50), (1_500, 50)


class _Library(dict):
    """The names in a library and in its modules, which are looked for where dml has them."""

    def __init__(self, name: str, **known: Any) -> None:
        super().__init__(known)
        self.name = name

    def __missing__(self, name: str) -> Any:
        import dml

        if self.name == OTHER:
            return getattr(import_module(OTHER), name, None) or _Library(SKLEARN)[name]
        home = next(module for module in dml._MODULES if name in getattr(dml, module).__all__)
        return getattr(import_module(f"{self.name}.{home}"), name)


@dataclass(frozen=True)
class Entry:
    """`call` builds the estimator, from the names of dml or of any of the libraries in `peers`.

    With `kind`, it stands for that kind of pass in the grid of inputs.
    """

    call: str
    shape: Shape
    quality: q.Quality
    peers: tuple[str, ...] = (SKLEARN,)
    values: str = "real"
    kind: str | None = None

    @property
    def name(self) -> str:
        return self.call.partition("(")[0]

    def build(self, library: str, sparse: bool = False) -> Any:
        return eval(self.call, {}, _Library(library, np=np, sparse=sparse))

    def small_peers(self) -> tuple[str, ...]:
        """On small data the line is drawn by scikit-learn, if it has the estimator."""
        try:
            _Library(SKLEARN)[self.name]
        except (ImportError, AttributeError):
            return self.peers
        return (SKLEARN,)


_RIDGES = "[('a', Ridge()), ('b', Ridge(1e3)), ('c', LinearRegression())]"
_LOGISTICS = "[('a', LogisticRegression()), ('b', DecisionTreeClassifier(max_depth=3))]"
_ALPHAS = "[0.1, 1, 10, 100, 1e3, 1e4]"
_SCALER = "StandardScaler(with_mean=not sparse)"
_SEED = "random_state=0"
_OTHER, _BOTH = (OTHER,), (INTELEX, OTHER)

_ENTRIES = [
    Entry("PCA(10)", LARGE, q.VARIANCE, _OTHER, kind="spectrum"),
    Entry(f"TruncatedSVD(10, {_SEED})", LARGE, q.VARIANCE),
    Entry(f"GaussianRandomProjection(64, {_SEED})", LARGE, q.DISTANCES),
    Entry(f"OrthogonalRandomProjection(16, {_SEED})", LARGE, q.DISTANCES, _OTHER),
    Entry(f"SparseRandomProjection(16, {_SEED})", LARGE, q.DISTANCES, (SKLEARN, OTHER), kind="product"),
    Entry("LinearRegression()", LARGE, q.VALUES, (INTELEX,)),
    Entry("Ridge()", LARGE, q.VALUES, _OTHER, kind="Gram"),
    Entry(f"RidgeCV({_ALPHAS}, cv=5)", LARGE, q.VALUES, _OTHER),
    Entry("Lasso(0.05)", LARGE, q.VALUES, _OTHER, kind="working sets"),
    Entry("LassoCV(alphas=20, eps=0.01, cv=5)", MEDIUM, q.VALUES),
    Entry("ElasticNet(0.05)", LARGE, q.VALUES, _OTHER),
    Entry("ElasticNetCV(alphas=20, eps=0.01, cv=5)", MEDIUM, q.VALUES),
    Entry("GroupLasso(5, 0.05)", MEDIUM, q.VALUES, _OTHER),
    Entry("GroupLassoCV(5, alphas=10, eps=0.01, cv=3)", SLIGHT, q.VALUES, _OTHER),
    Entry("LogisticRegression()", MEDIUM, q.CLASSES, kind="iterations"),
    Entry("OrthogonalMatchingPursuit(n_nonzero_coefs=20)", LARGE, q.VALUES, _OTHER, kind="pursuit"),
    Entry("OrthogonalMatchingPursuitCV(max_iter=20, cv=5)", MEDIUM, q.VALUES, _OTHER),
    Entry("MatchingPursuit(n_nonzero_coefs=10)", LARGE, q.VALUES, _OTHER),
    Entry("StepwiseRegression(10)", LARGE, q.VALUES, _OTHER),
    Entry("BestSubsetRegression(5)", (200_000, 24), q.VALUES, _OTHER),
    Entry(f"DecisionTreeClassifier(max_depth=8, {_SEED})", (200_000, 50), q.ROUGH_CLASSES, _OTHER),
    Entry(f"DecisionTreeRegressor(max_depth=8, {_SEED})", (200_000, 50), q.ROUGH_VALUES, _OTHER),
    Entry(f"RandomForestClassifier(10, max_depth=10, {_SEED})", NARROW, q.ROUGH_CLASSES, _BOTH, kind="bins"),
    Entry(f"RandomForestRegressor(10, max_depth=8, {_SEED})", NARROW, q.ROUGH_VALUES, _BOTH),
    Entry(f"AdaBoostClassifier(n_estimators=10, {_SEED})", SLIGHT, q.ROUGH_CLASSES),
    Entry(f"AdaBoostRegressor(n_estimators=10, {_SEED})", SLIGHT, q.ROUGH_VALUES),
    Entry(f"BaggingClassifier(n_estimators=5, {_SEED})", SLIGHT, q.ROUGH_CLASSES, _OTHER),
    Entry(f"BaggingRegressor(Ridge(), 10, {_SEED})", MEDIUM, q.ROUGH_VALUES),
    Entry(f"VotingClassifier({_LOGISTICS}, voting='soft')", NARROW, q.ROUGH_CLASSES),
    Entry(f"VotingRegressor({_RIDGES})", MEDIUM, q.VALUES),
    Entry(f"StackingClassifier({_LOGISTICS}, cv=3)", SLIGHT, q.ROUGH_CLASSES),
    Entry(f"StackingRegressor({_RIDGES}, cv=3)", MEDIUM, q.VALUES),
    Entry(f"GridSearchCV(Ridge(), {{'alpha': {_ALPHAS}}}, cv=3)", MEDIUM, q.VALUES, kind="folds"),
    Entry(
        f"RandomizedSearchCV(LogisticRegression(), {{'C': {_ALPHAS}}}, n_iter=3, cv=3, {_SEED})",
        NARROW,
        q.CLASSES,
    ),
    Entry(f"Pipeline([('scale', {_SCALER}), ('pca', PCA(10)), ('ridge', Ridge())])", LARGE, q.VALUES),
    Entry("SelectKBest(f_regression, k=10)", LARGE, q.SAME_COLUMNS),
    Entry("SelectFromModel(Ridge(), threshold=-np.inf, max_features=10)", LARGE, q.SAME_COLUMNS),
    Entry("VarianceThreshold(0.1)", LARGE, q.SAME),
    Entry(_SCALER, LARGE, q.SAME, kind="moments"),
    Entry("Normalizer()", LARGE, q.SAME),
    Entry("FunctionTransformer(np.log1p)", LARGE, q.SAME, values="counts"),
    Entry("PolynomialFeatures()", (30_000, 50), q.SAME),
    Entry("SplineTransformer()", NARROW, q.SAME),
    Entry("OneHotEncoder(handle_unknown='ignore')", MEDIUM, q.SAME, values="dosages"),
    Entry("SimpleImputer(strategy='median')", MEDIUM, q.SAME, values="missing", kind="whole columns"),
    Entry("NearestNeighbors(n_neighbors=5)", (12_000, 50), q.SAME, _BOTH),
    Entry("KNeighborsClassifier(5)", (12_000, 50), q.CLASSES, _BOTH),
    Entry("KNeighborsRegressor(5)", (12_000, 50), q.VALUES, _BOTH),
    Entry("NearestCentroid()", LARGE, q.CLASSES),
    Entry(f"Nystroem(gamma=0.002, n_components=300, {_SEED})", MEDIUM, q.KERNEL),
    Entry(f"RBFSampler(gamma=0.002, n_components=300, {_SEED})", MEDIUM, q.KERNEL),
    Entry("KernelRidge(kernel='rbf', gamma=0.002)", PAIRS, q.VALUES),
    Entry(f"KernelPCA(5, kernel='rbf', gamma=0.002, {_SEED})", PAIRS, q.EIGENVALUES),
    Entry("ClassicalMDS(2)", FEW_PAIRS, q.EMBEDDING),
    Entry(f"MDS(2, n_init=1, init='classical_mds', max_iter=20, {_SEED})", FEW_PAIRS, q.EMBEDDING),
    Entry("Isomap(n_neighbors=10)", FEW_PAIRS, q.EMBEDDING),
    Entry("GenotypeScaler()", LARGE, q.SAME, _OTHER, "dosages"),
    Entry("LogNormalizer()", LARGE, q.SAME, _OTHER, "counts"),
    Entry("HighlyVariableGenes(50)", LARGE, q.SAME, _OTHER, "logs"),
    Entry("SelectGenes(np.arange(0, 50, 2))", LARGE, q.SAME, _OTHER, "counts"),
]
ESTIMATORS = {entry.name: entry for entry in _ENTRIES}
