"""What the embeddings share: embed some landmarks (all the rows of small data), and place the rest."""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from sklearn.utils import Tags

from dml._kernels.growth import Cost, Growth, error_left, require
from dml._kernels.kernel_axes import axes_matrices, axes_seconds
from dml._kernels.landmarks import count_rows, draw_rows, landmark_request, log_landmarks
from dml.base.estimator import Fitted, with_rows_of
from dml.base.inputs import as_seed
from dml.base.parameters import check_choice, check_number
from dml.base.transformer import Transformer, numbered_names
from dml.engine.budget import Budget
from dml.engine.drive import estimate
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver, ask, together
from dml.manifold._numerics.misfit import measured_gain, strain
from dml.manifold.drawing import PROBES, against, find_priorities, gather, weights_of
from dml.manifold.metric import Metric
from dml.manifold.placing import Placing
from dml.manifold.table import require_dense, table_requests
from dml.numerics.arrays import Array, Values, result_dtype, row_major
from dml.reductions.chosen_rows import ChosenRows
from dml.storage.naming.names import LazyNames
from dml.transforms.checked_columns import checked_selection

# Placing a row takes more anchors than axes, and many more to average out the error of each distance.
ANCHORS_PER_AXIS = 16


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


class Embedding(Transformer):
    """A subclass gives `_embed` and `_placing`."""

    n_components: int
    n_landmarks: int | str | None
    metric: Any
    metric_params: dict[str, Any] | None
    random_state: Any
    embedding_: Array
    # The name of the exact solver.
    _method: str
    _least_anchors = 256

    @property
    def n_landmarks_(self) -> int:
        return len(self.landmark_indices_)

    @abstractmethod
    def _embed(self, drawn: DrawnLandmarks, **options: Any) -> Array:
        """Set the method's own attributes, and return the landmarks' coordinates."""

    @abstractmethod
    def _placing(self) -> tuple[Placing, Array]:
        """The view of new rows, and the row numbers of its reference."""

    def _matrices_held(self, count: int) -> int:
        """How many float64 arrays of landmarks by landmarks the fit holds, beside a precomputed table."""
        return axes_matrices(count, self.n_components)

    def _seconds(self, count: int) -> float:
        """The time to embed that many rows, given their distances."""
        return axes_seconds(count, self.n_components)

    def _misfit(self, distances: Array, points: Array, weights: Array) -> Array:
        """Each row's part of what the method minimises, as in `misfit`."""
        return strain(distances, points, points, weights, weights)

    def _metric(self) -> Metric:
        return Metric(self.metric, dict(self.metric_params or {}))

    def _seed(self) -> int:
        return 0 if self.random_state is None else as_seed(self.random_state)

    def _check_parameters(self, count: int) -> None:
        check_number(self.n_components, "n_components", least=1, integer=True)
        if self.n_components > count:
            raise ValueError(f"n_components={self.n_components} is more than the {count:,} rows to embed")

    def _landmark_count(self, rows: int) -> int:
        """How many rows to draw, unless the landmarks grow."""
        count = rows
        if isinstance(self.n_landmarks, str):
            check_choice(self.n_landmarks, "n_landmarks, unless it is a number or None,", ["auto"])
        elif self.n_landmarks is not None:
            check_number(self.n_landmarks, "n_landmarks", least=2, integer=True)
            count = int(min(rows, self.n_landmarks))
        if rows < 2:
            raise ValueError(f"{type(self).__name__} needs at least 2 rows, but X has 1 sample")
        self._check_parameters(count)
        return count

    def _rows_bytes(self, X: Matrix, count: int) -> int:
        """For the copies of that many rows, or of the table among them."""
        if self._metric().precomputed:
            return 17 * count**2
        return 3 * X.form._replace(shape=(count, X.shape[1]), dtype=np.dtype(float)).nbytes

    def _memory(self, X: Matrix, count: int) -> int:
        """The bytes needed after the pass. Raises now, before any reading, if they will not fit."""
        needed = int(8.5 * self._matrices_held(count) * count**2) + self._rows_bytes(X, count)
        return require(needed, f"{type(self).__name__} with n_landmarks={count}")

    def _step_memory(self, X: Matrix, count: int) -> int:
        """As `_memory`, for a step of growth, which also places the probes and scores them."""
        probes = min(count, PROBES)
        scoring = 8 * probes * ((self._matrices_held(count) + 3) * probes + 3 * count)
        needed = self._memory(X, count) + self._rows_bytes(X, probes) + scoring
        return require(needed, f"Choosing {count:,} landmarks among {X.shape[0]:,} rows (set n_landmarks)")

    def _pair_seconds(self, X: Matrix) -> float:
        return self._metric().pair_seconds(X.shape[1] * (X.form.density or 1))

    def _exact_cost(self, X: Matrix) -> Cost:
        pair = self._pair_seconds(X)
        return Cost(
            lambda count: self._memory(X, count), lambda count: self._seconds(count) + pair * count**2
        )

    def _growth(self, X: Matrix) -> Growth:
        """For `n_landmarks="auto"`."""
        exact = self._exact_cost(X)
        step = exact._replace(memory=lambda count: self._step_memory(X, count))
        return Growth.of(self, X.shape[0], exact, step, ANCHORS_PER_AXIS * self.n_components)

    def _solver(self, exact: bool) -> str:
        return self._method if exact else f"landmark_{self._method}"

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        present = count_rows(X, sample)
        count, seed = self._landmark_count(present), self._seed()
        self._metric().check(X.shape[1])
        if self.n_landmarks == "auto":
            error = yield from self._grown(X, sample, self._growth(X), **options)
            if error is not None:
                return Fitted(self._solver(False), error)
        self._memory(X, count)
        exact, anchors = count == present, np.arange(count)
        log_landmarks(self, count, exact, f"n_landmarks={self.n_landmarks}")
        rows = np.sort(draw_rows(X.shape[0], sample, count, seed))
        values = yield from gather(X, sample, self._metric(), rows)
        # Sampled landmarks were drawn in proportion to their weights, so they are not weighted again.
        weights = weights_of(sample, rows) if exact else np.ones(count)
        if not exact:
            wanted = max(self._least_anchors, ANCHORS_PER_AXIS * self.n_components)
            anchors = np.sort(draw_rows(count, ALL_ROWS, wanted, seed + 1))
        self._keep(X, rows, self._embed(DrawnLandmarks(rows, values, weights, anchors, exact), **options))
        return Fitted(self._solver(exact))

    def _keep(self, X: Matrix, rows: Array, points: Array) -> None:
        self.embedding_, self.landmark_indices_ = points.astype(result_dtype(X.dtype)), rows

    def _grown(self, X: Matrix, sample: Sample, growth: Growth, **options: Any) -> Solver[float | None]:
        """Fit on more and more landmarks, and return the error; or None, if the fit should be exact."""
        if not (counts := growth.below(present := count_rows(X, sample))):
            return None
        metric, seed = self._metric(), self._seed()
        most = counts[-1], min(counts[-1], PROBES)
        priorities, probing = yield from find_priorities(X, sample, metric, most, seed)
        probes, before = probing.draw(probing.most).in_order(), None
        for count in counts:
            rows, weights, _ = priorities.draw(count).in_order()
            solvers = [gather(X, sample, metric, each, checked=True) for each in (rows, probes.rows)]
            if metric.precomputed:
                solvers.append(ask(against(X, metric, rows), ChosenRows(rows=probes.rows)))
            values, *probed = yield from together(solvers)
            drawn = DrawnLandmarks(rows, values, weights, np.arange(count), False)
            self._keep(X, rows, self._embed(drawn, **options))
            points = self._placing()[0].place_all(row_major(probed[-1])).astype(float)
            misfit = self._misfit(metric.among(probed[0]), points, probes.weights)
            del values, probed, drawn
            if before is not None:
                gain, margin = measured_gain(before[1], misfit, probes.chances)
                error = error_left(abs(gain) + margin, before[0], count, present)
                if growth.suffices(count, error, gain - margin):
                    return error
            before = count, misfit
        return None

    def _grown_needs(self, X: Matrix, growth: Growth) -> tuple[int, int]:
        """The passes if the first doubling suffices, and the memory if none does."""
        last = self._memory(X, X.shape[0]) if growth.ends_exact else 0
        return 4, max(self._step_memory(X, growth.counts[-1]), last)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        count = self._landmark_count(X.shape[0])
        self._metric().check(X.shape[1])
        if self.n_landmarks == "auto" and (growth := self._growth(X)).counts:
            (passes, needed), count, exact = self._grown_needs(X, growth), growth.counts[-1], False
        else:
            passes, needed, exact = 1, self._memory(X, count), count == X.shape[0]
        if self._metric().precomputed:
            requests = table_requests(X, ALL_ROWS, np.arange(count))
        else:
            requests = [landmark_request(X, ALL_ROWS, count)]
        copies, memory = np.sum([estimate(request, Budget.of(X.source)) for request in requests], axis=0)
        return Plan(self._solver(exact), passes + int(copies), max(int(memory), needed))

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
        """The coordinates of every row of `X`. Unless all are landmarks, that is one more pass."""
        matrix = self._open(X)
        if len(self.fit(matrix, y, **fit_params).embedding_) < matrix.shape[0]:
            return self._transformed(matrix)
        if matrix.source.in_memory:
            return with_rows_of(matrix, self.embedding_.copy())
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
