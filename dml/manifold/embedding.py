"""What the embeddings share: embed some landmarks (all the rows of small data), and place the rest."""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from sklearn.utils import Tags

from dml._kernels.landmarks import count_rows, draw_landmarks, draw_rows, landmark_request, log_landmarks
from dml.base.estimator import Fitted, with_rows_of
from dml.base.inputs import as_seed
from dml.base.parameters import check_number
from dml.base.transformer import Transformer, numbered_names
from dml.engine.budget import Budget
from dml.engine.drive import estimate
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.manifold.metric import Metric
from dml.manifold.placing import Placing
from dml.manifold.table import read_table, require_dense, table_requests
from dml.numerics.arrays import Array, Values, result_dtype
from dml.storage.names import LazyNames
from dml.transforms.checked_columns import checked_selection

# Placing a row takes more anchors than axes, and many more to average out the error of each distance.
_ANCHORS_PER_AXIS = 16


class DrawnLandmarks(NamedTuple):
    """The landmarks, with all that an embedding needs to know of them."""

    rows: Array
    # The rows themselves, or the table of their precomputed distances.
    values: Values
    weights: Array
    # Increasing positions of those that other rows are measured against: all, if the fit is exact.
    anchors: Array
    exact: bool

    def reference(self, metric: Metric, positions: Any = slice(None)) -> Values:
        return None if metric.precomputed else self.values[positions].copy()

    def distances(self, metric: Metric) -> Array:
        distances = metric.distances(self.values, self.values)
        np.fill_diagonal(distances, 0)
        return distances


class Embedding(Transformer):
    """A subclass gives `_embed` and `_placing`."""

    n_components: int
    n_landmarks: int | None
    metric: Any
    metric_params: dict[str, Any] | None
    random_state: Any
    embedding_: Array
    # The name of the exact solver.
    _method: str
    _least_anchors = 256

    @abstractmethod
    def _embed(self, drawn: DrawnLandmarks, **options: Any) -> Array:
        """Set the method's own attributes, and return the landmarks' coordinates."""

    @abstractmethod
    def _placing(self) -> tuple[Placing, Array]:
        """The view of new rows, and the row numbers of its reference."""

    def _matrices_held(self) -> int:
        """How many float64 arrays of landmarks by landmarks the fit holds, beside a precomputed table."""
        return 2

    def _metric(self) -> Metric:
        return Metric(self.metric, dict(self.metric_params or {}))

    def _seed(self) -> int:
        return 0 if self.random_state is None else as_seed(self.random_state)

    def _check_parameters(self, count: int) -> None:
        check_number(self.n_components, "n_components", least=1, integer=True)
        if self.n_components > count:
            raise ValueError(f"n_components={self.n_components} is more than the {count:,} rows to embed")

    def _landmark_count(self, rows: int) -> int:
        if self.n_landmarks is not None:
            check_number(self.n_landmarks, "n_landmarks", least=2, integer=True)
        if rows < 2:
            raise ValueError(f"{type(self).__name__} needs at least 2 rows, but X has 1 sample")
        count = int(min(rows, self.n_landmarks or rows))
        self._check_parameters(count)
        return count

    def _memory(self, X: Matrix, count: int) -> int:
        """The bytes needed after the pass. Raises now, before any reading, if they will not fit."""
        copies = 3 * X.form._replace(shape=(count, X.shape[1]), dtype=np.dtype(float)).nbytes
        square = int(8.5 * count**2)
        needed = self._matrices_held() * square + (2 * square if self._metric().precomputed else copies)
        Budget.here().require(needed, f"{type(self).__name__} with n_landmarks={count}")
        return needed

    def _solver(self, exact: bool) -> str:
        return self._method if exact else f"landmark_{self._method}"

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        present = count_rows(X, sample)
        count, seed = self._landmark_count(present), self._seed()
        self._memory(X, count)
        self._metric().check(X.shape[1])
        log_landmarks(self, count, count == present, f"n_landmarks={self.n_landmarks}")
        if self._metric().precomputed:
            rows = np.sort(draw_rows(X.shape[0], sample, count, seed))
            values = yield from read_table(X, sample, rows)
        else:
            landmarks = yield from draw_landmarks(X, sample, count, seed)
            rows, values = landmarks.rows, landmarks.values
        exact, anchors = count == present, np.arange(count)
        # Sampled landmarks were drawn in proportion to their weights, so they are not weighted again.
        weights = sample.weights(slice(0, X.shape[0])) if exact else None
        if not exact:
            wanted = max(self._least_anchors, _ANCHORS_PER_AXIS * self.n_components)
            anchors = np.sort(draw_rows(count, ALL_ROWS, wanted, seed + 1))
        drawn = DrawnLandmarks(
            rows, values, np.ones(count) if weights is None else weights[rows], anchors, exact
        )
        self.embedding_ = self._embed(drawn, **options).astype(result_dtype(X.dtype))
        self.landmark_indices_ = rows
        return Fitted(self._solver(exact))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        count = self._landmark_count(X.shape[0])
        needed = self._memory(X, count)
        self._metric().check(X.shape[1])
        if self._metric().precomputed:
            requests = table_requests(X, ALL_ROWS, np.arange(count))
        else:
            requests = [landmark_request(X, ALL_ROWS, count)]
        copies, memory = np.sum([estimate(request, Budget.of(X.source)) for request in requests], axis=0)
        return Plan(self._solver(count == X.shape[0]), 1 + int(copies), max(int(memory), needed))

    def _view(self, X: Matrix) -> Matrix:
        placing, rows = self._placing()
        if placing.metric.precomputed:
            require_dense(X)
            X = checked_selection(X, rows)
        return X.then(placing)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features), or (n_samples, n_samples) if it holds distances."""
        return self._fit(X)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """The coordinates of every row of `X`. Past `n_landmarks` rows, computing them is one more pass."""
        matrix = self._open(X)
        if len(self.fit(matrix, y, **fit_params).embedding_) < matrix.shape[0]:
            return self._transformed(matrix)
        if matrix.source.in_memory:
            return self.embedding_.copy()
        # A fresh name, since equal coordinates may belong to other rows.
        names = LazyNames(self.get_feature_names_out()) if matrix.lazy_row_names.exist else None
        return with_rows_of(matrix, da.from_array(self.embedding_, name=False), names)

    def _names_out(self, names: Array) -> Array:
        return numbered_names(type(self).__name__.lower(), self.embedding_.shape[1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags
