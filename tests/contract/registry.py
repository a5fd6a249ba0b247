"""Every public estimator, with small explicit parameters."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

import dml


@dataclass
class Case:
    estimator: Any
    # scikit-learn's checks that do not apply to it, each with the reason.
    expected_failures: dict = field(default_factory=dict)
    # How closely results must agree across storage kinds, chunkings and schedulers.
    rtol: float = 1e-7
    # Applied to X, for an estimator that takes only some values.
    prepare: Any = None


RESAMPLED_ROWS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeated rows are drawn apart, weighted ones not"
    for kind in ("dense", "sparse")
}
RELATIVE_WEIGHTS = dict.fromkeys(RESAMPLED_ROWS, "The default size does not depend on the weights' scale")

CLASSIFIERS = [
    ("a", dml.linear_model.LogisticRegression()),
    ("b", dml.linear_model.LogisticRegression(C=0.1)),
]
REGRESSORS = [("a", dml.linear_model.Ridge()), ("b", dml.linear_model.Ridge(10.0))]

CASES = [
    Case(dml.decomposition.KernelPCA(2, kernel="rbf", gamma=0.02)),
    Case(dml.decomposition.PCA(2)),
    Case(dml.decomposition.TruncatedSVD(2)),
    Case(dml.ensemble.AdaBoostClassifier(n_estimators=5, random_state=0)),
    Case(dml.ensemble.AdaBoostRegressor(n_estimators=5, random_state=0), RESAMPLED_ROWS),
    Case(dml.ensemble.BaggingClassifier(n_estimators=3, random_state=0), RESAMPLED_ROWS),
    Case(dml.ensemble.BaggingRegressor(dml.linear_model.Ridge(), 3, random_state=0), RESAMPLED_ROWS),
    Case(dml.ensemble.RandomForestClassifier(5, random_state=0), RESAMPLED_ROWS),
    Case(dml.ensemble.RandomForestRegressor(5, random_state=0), RESAMPLED_ROWS),
    Case(dml.ensemble.StackingClassifier([("logistic", dml.linear_model.LogisticRegression())], cv=2)),
    Case(dml.ensemble.StackingRegressor(REGRESSORS[:1], dml.linear_model.Ridge(), cv=2)),
    Case(dml.ensemble.VotingClassifier(CLASSIFIERS, voting="soft")),
    Case(dml.ensemble.VotingRegressor(REGRESSORS)),
    Case(
        dml.feature_selection.SelectFromModel(dml.linear_model.OrthogonalMatchingPursuit(n_nonzero_coefs=1))
    ),
    Case(dml.feature_selection.SelectKBest(k=1)),
    Case(dml.feature_selection.VarianceThreshold()),
    Case(dml.genomics.GenotypeScaler(ploidy=1000), prepare=np.round),
    Case(dml.impute.SimpleImputer()),
    Case(dml.kernel_approximation.Nystroem(n_components=10), RESAMPLED_ROWS),
    Case(dml.kernel_approximation.RBFSampler(gamma="scale", n_components=10)),
    Case(dml.kernel_ridge.KernelRidge(kernel="poly")),
    Case(dml.linear_model.BestSubsetRegression(), RELATIVE_WEIGHTS),
    Case(dml.linear_model.ElasticNet(0.1)),
    Case(dml.linear_model.ElasticNetCV(alphas=5, cv=3)),
    Case(dml.linear_model.GroupLasso(alpha=0.1)),
    Case(dml.linear_model.GroupLassoCV(alphas=5, cv=3)),
    Case(dml.linear_model.Lasso(0.1)),
    Case(dml.linear_model.LassoCV(alphas=5, cv=3)),
    Case(dml.linear_model.LinearRegression()),
    Case(dml.linear_model.LogisticRegression()),
    Case(dml.linear_model.MatchingPursuit(), RELATIVE_WEIGHTS),
    Case(dml.linear_model.OrthogonalMatchingPursuit(), RELATIVE_WEIGHTS),
    Case(dml.linear_model.OrthogonalMatchingPursuitCV(cv=3)),
    Case(dml.linear_model.Ridge()),
    Case(dml.linear_model.RidgeCV(cv=3)),
    Case(dml.linear_model.StepwiseRegression(), RELATIVE_WEIGHTS),
    Case(dml.manifold.ClassicalMDS(metric="manhattan", n_landmarks=100)),
    Case(dml.manifold.Isomap(n_landmarks=100)),
    Case(dml.manifold.MDS(max_iter=20, n_landmarks=100)),
    Case(dml.model_selection.GridSearchCV(dml.linear_model.LogisticRegression(), {"C": [0.1, 1]}, cv=2)),
    Case(
        dml.model_selection.RandomizedSearchCV(
            dml.linear_model.Ridge(), {"alpha": [0.1, 1, 10]}, n_iter=2, cv=2, random_state=0
        )
    ),
    Case(dml.neighbors.KNeighborsClassifier(3)),
    Case(dml.neighbors.KNeighborsRegressor(3, weights="distance")),
    Case(dml.neighbors.NearestCentroid()),
    Case(dml.neighbors.NearestNeighbors(n_neighbors=3)),
    Case(
        dml.pipeline.make_pipeline(dml.preprocessing.StandardScaler(), dml.linear_model.Ridge()),
        dict.fromkeys(
            ("check_dont_overwrite_parameters", "check_estimators_overwrite_params"),
            "`steps` holds the fitted steps",
        ),
    ),
    Case(dml.preprocessing.FunctionTransformer(np.arctan)),
    Case(dml.preprocessing.Normalizer()),
    Case(dml.preprocessing.OneHotEncoder(handle_unknown="ignore"), prepare=np.round),
    Case(dml.preprocessing.PolynomialFeatures()),
    Case(dml.preprocessing.SplineTransformer()),
    Case(dml.preprocessing.StandardScaler()),
    Case(dml.random_projection.GaussianRandomProjection(2, random_state=0)),
    Case(dml.random_projection.OrthogonalRandomProjection(2, random_state=0)),
    Case(dml.random_projection.SparseRandomProjection(2, random_state=0)),
    Case(dml.single_cell.HighlyVariableGenes(3), prepare=np.log1p),
    Case(dml.single_cell.LogNormalizer()),
    Case(dml.single_cell.SelectGenes([0])),
    Case(dml.tree.DecisionTreeClassifier(random_state=0)),
    Case(dml.tree.DecisionTreeRegressor(random_state=0)),
    # Keep the order of the modules in `dml._MODULES`.
]
