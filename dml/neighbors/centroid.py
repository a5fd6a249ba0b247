"""Label each row by the nearest class mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.base.estimator import Fitted, output
from dml.base.inputs import as_weights
from dml.base.parameters import check_choice, check_number
from dml.base.predictor import ProbabilisticClassifier
from dml.base.targets import Labels
from dml.engine.budget import Budget
from dml.engine.drive import estimate
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Request, Solver
from dml.engine.view import Form, Reach, Transform
from dml.neighbors.class_moments import ClassMoments
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.numerics.distances import squared_distances
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues
from dml.transforms.softmax import Softmax


@dataclass(frozen=True, eq=False)
class _Closeness(Transform):
    """`offsets` less the squared distance to each centroid, with the columns in units of `scale`."""

    centroids: Array
    scale: Array
    offsets: Array

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        block.require_finite()
        scaled = block.array
        if (self.scale != 1).any():
            scaled = block.storing(block.stored / block.beside_stored(self.scale)).values
        squares = squared_distances(scaled, self.centroids / self.scale)
        return block.holding(self.offsets - squares, column_start=0)

    def apply_bytes(self, form: Form) -> int:
        return 3 * self.centroids.nbytes

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], len(self.centroids)), FLOAT64)


def _request(X: Matrix, codes: RowValues, classes: int, sample: Sample) -> Request:
    # The centroids, their errors and deviations, and the steps between them.
    return Request(X, ClassMoments(codes, classes, sample), held_bytes=32 * classes * X.shape[1])


class NearestCentroid(ProbabilisticClassifier):
    """The class whose mean is nearest, by Euclidean distance.

    One pass over any chunking, in memory proportional to the number of columns times the classes. The time
    for each row does not depend on the number of classes.

    Parameters
    ----------
    shrink_threshold : float, optional
        Move each centroid towards the overall mean by this many standard errors in each column, so that
        columns which do not tell the classes apart drop out.
    priors : {"uniform", "empirical"} or array of shape (n_classes,), default="uniform"
        As in scikit-learn, probabilities, and labels under unequal priors, measure each column in its
        within-class standard deviation.

    Attributes
    ----------
    classes_, class_prior_ : ndarray of shape (n_classes,)
    centroids_, deviations_ : ndarray of shape (n_classes, n_features)
    within_class_std_dev_ : ndarray of shape (n_features,)
    """

    def __init__(self, *, shrink_threshold: float | None = None, priors: Any = "uniform") -> None:
        self.shrink_threshold = shrink_threshold
        self.priors = priors

    def _plan(self, X: Matrix, y: Any) -> Plan:
        classes = 2 if y is None else len(self._targets(y, X).classes)
        copies, memory = estimate(_request(X, np.empty(0), classes, ALL_ROWS), Budget.of(X.source))
        return Plan("moments", 1 + copies, memory)

    def _solve(self, X: Matrix, y: Labels, sample: Sample, **options: Any) -> Solver[Fitted]:
        if self.shrink_threshold is not None:
            check_number(self.shrink_threshold, "shrink_threshold")
        priors = np.ones(len(y.classes))
        if isinstance(self.priors, str):
            check_choice(self.priors, "priors", ("uniform", "empirical"))
        else:
            priors = as_weights(self.priors, len(y.classes), "priors", "label")
        (found,) = yield [_request(X, y.codes, len(priors), sample)]
        seen = np.flatnonzero([] if found is None else found.sizes)
        if len(seen) < 2:
            raise ValueError("NearestCentroid needs at least 2 classes, but y has 1 class")
        # Whole weights count as repeats. Any others are only relative, so they are scaled to a mean of 1.
        unit = 1.0 if found.are_counts else found.sizes.sum() / found.rows
        sizes, means, squares = found.sizes[seen] / unit, found.means[seen], found.squares / unit
        spread = np.sqrt(squares / max(sizes.sum() - len(seen), 1))
        errors = np.outer(np.sqrt(1 / sizes - 1 / sizes.sum()), spread + np.median(spread))
        centre = sizes @ means / sizes.sum()
        deviations = np.divide(means - centre, errors, np.zeros_like(means), where=errors > 0)
        if self.shrink_threshold:
            deviations -= np.clip(deviations, -self.shrink_threshold, self.shrink_threshold)
            means = np.where(errors > 0, centre + errors * deviations, means)
        priors = sizes if isinstance(self.priors, str) and self.priors == "empirical" else priors[seen]
        self.classes_, self.class_prior_ = y.classes[seen], priors / priors.sum()
        self.centroids_, self.deviations_, self.within_class_std_dev_ = means, deviations, spread
        return Fitted("moments")

    def _decision(self, X: Matrix) -> Matrix:
        scale = np.where(self.within_class_std_dev_ > 0, self.within_class_std_dev_, 1.0)
        with np.errstate(divide="ignore"):
            return X.then(_Closeness(self.centroids_, scale, 2 * np.log(self.class_prior_)))

    def _class_scores(self, X: Matrix) -> Matrix:
        if np.allclose(self.class_prior_, 1 / len(self.classes_)):
            return X.then(_Closeness(self.centroids_, np.ones(X.shape[1]), np.zeros(len(self.classes_))))
        return self._decision(X)

    def _probabilities(self, X: Matrix) -> Matrix:
        return self._decision(X).then(Softmax(result_dtype(X.dtype)))

    def decision_function(self, X: Any) -> Any:
        """Discriminant scores of shape (n_samples, n_classes); for two classes, their difference."""
        decision = self._decision(self._open_like_fit(X))
        difference = (lambda scores: scores[:, 1] - scores[:, 0]) if len(self.classes_) == 2 else None
        return output(decision, difference, lambda: self.classes_)
