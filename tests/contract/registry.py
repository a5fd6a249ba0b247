"""Every public estimator, with small explicit parameters."""

from dataclasses import dataclass, field
from typing import Any

import dml


@dataclass
class Case:
    estimator: Any
    # scikit-learn's checks that its own class of this name fails too, each with the reason.
    expected_failures: dict = field(default_factory=dict)
    # How closely results must agree across storage kinds, chunkings and schedulers.
    rtol: float = 1e-7
    # Applied to X, for an estimator that takes only some values.
    prepare: Any = None


CASES = [
    Case(dml.decomposition.PCA(2)),
    Case(dml.decomposition.TruncatedSVD(2)),
    Case(dml.linear_model.BestSubsetRegression()),
    Case(dml.linear_model.LogisticRegression()),
    Case(dml.linear_model.MatchingPursuit()),
    Case(dml.linear_model.OrthogonalMatchingPursuit()),
    Case(dml.linear_model.OrthogonalMatchingPursuitCV(cv=3)),
    Case(dml.linear_model.StepwiseRegression()),
    Case(dml.random_projection.GaussianRandomProjection(2, random_state=0)),
    Case(dml.random_projection.OrthogonalRandomProjection(2, random_state=0)),
    Case(dml.random_projection.SparseRandomProjection(2, random_state=0)),
    # Keep the order of the modules in `dml._MODULES`.
]
