"""Keep the rows, and search them."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Estimator, Fitted, output, with_rows_of
from dml.base.parameters import check_choice, check_flag, check_number
from dml.engine import settings
from dml.engine.budget import Budget
from dml.engine.drive import plan_rounds
from dml.engine.log import log_rejected, log_taken
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.signature import signature
from dml.engine.solver import Request, Solver
from dml.neighbors._search.nearest_rows import NearestRows, NeighbourGraph, WithoutOwnRow
from dml.neighbors._search.row_copy import CopyRows, copy_bytes
from dml.neighbors._search.stored_rows import StoredRows, StoredRowsSource
from dml.numerics.arrays import Array, result_dtype
from dml.reductions.finite import RequireFinite
from dml.storage.scratch.folder import ScratchFolder
from dml.storage.scratch.kept_array import SHARE_IN_MEMORY

_METRICS = "minkowski", "euclidean", "l2", "cosine"
_PANEL_BYTES = 8_000_000


class Neighbours(Estimator):
    """What the estimators that keep their rows have in common."""

    n_neighbors: int
    metric: str

    def _check_parameters(self) -> None:
        check_number(self.n_neighbors, "n_neighbors", least=1, integer=True)
        check_choice(self.metric, "metric", _METRICS)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        self._check_parameters()
        request, folder = _copying(X)
        return plan_rounds("in-memory" if folder is None else "on-disk", request)

    def _keep(self, X: Matrix, y: Any, sample: Sample, targets: Callable[[], Array | None]) -> Solver[Fitted]:
        self._check_parameters()
        request, folder = _copying(X)
        if folder is not None:
            folder.create()
        copy, _ = yield [request, Request(X, RequireFinite(sample))]
        # A grid's candidates on one fold share a `StoredRows`, whose identity lets their searches be fused.
        key = signature(sample), id(y)
        if key not in copy.derived:
            weights = sample.weights(slice(0, X.shape[0]))
            weights = None if weights is None else weights.copy()
            stored = StoredRows(X.shape, copy.panels, X.source.in_memory, weights, targets())
            copy.derived[key] = stored, sample, y
            _log_place(stored, _most_resident_bytes(X))
        self._stored: StoredRows = copy.derived[key][0]
        self.n_samples_fit_ = X.shape[0]
        self.effective_metric_ = "cosine" if self.metric == "cosine" else "euclidean"
        return Fitted("in-memory" if self._stored.is_resident else "on-disk")

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_stored": self._stored.by_value()} if "_stored" in state else state

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy shares the rows, wherever they are."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        twin.__dict__.update(deepcopy(vars(self), memo))
        return twin

    def _open_like_fit(self, X: Any) -> Matrix:
        if X is not None:
            return super()._open_like_fit(X)
        check_is_fitted(self)
        return Matrix(StoredRowsSource(self._stored))

    def _lists(self, X: Matrix, k: int, repeats: Array | None = None) -> Matrix:
        """Each row's `k` neighbours. With `repeats` there may be fewer, if they fill the `k` places."""
        check_number(k, "n_neighbors", least=1, integer=True)
        stored, own = self._stored, isinstance(X.source, StoredRowsSource)
        available = stored.present - own if repeats is None else int(repeats.sum() - own * repeats.max())
        if k > available:
            raise ValueError(
                f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k:,} and there are only "
                f"{available:,} {'other ' * own}rows to choose from"
            )
        count, cosine = min(int(k) + own, stored.present), self.effective_metric_ == "cosine"
        lists = X.then(NearestRows(stored, count, cosine, X.form, Budget.of(X.source)))
        return lists.then(WithoutOwnRow()) if own else lists

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Distances and row numbers, both (n_queries, n_neighbors), the nearest first.

        Of rows at equal distances, the lower number comes first. `X=None` asks for the neighbours of each
        fitted row, itself left out. The results are lazy unless the queries are in memory; compute them
        together, with `dask.compute`, to search once.
        """
        check_flag(return_distance, "return_distance")
        queries = self._open_like_fit(X)
        lists = output(self._lists(queries, self.n_neighbors if n_neighbors is None else n_neighbors))
        numbers = with_rows_of(queries, lists[:, 1::2].astype(np.int64))
        if not return_distance:
            return numbers
        return with_rows_of(queries, lists[:, ::2].astype(result_dtype(queries.dtype))), numbers

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as CSR of shape (n_queries, n_samples_fit_): ones or, with "distance", distances."""
        check_choice(mode, "mode", ("connectivity", "distance"))
        queries = self._open_like_fit(X)
        lists = self._lists(queries, self.n_neighbors if n_neighbors is None else n_neighbors)
        graph = NeighbourGraph(self.n_samples_fit_, mode == "distance", result_dtype(queries.dtype))
        return output(lists.then(graph))


def _most_resident_bytes(X: Matrix) -> float:
    return SHARE_IN_MEMORY * Budget.of(X.source).shared_limit


def _log_place(stored: StoredRows, most_bytes: float) -> None:
    sizes = f"they take {stored.sizes.sum() / 1e6:,.4g} MB, and {most_bytes / 1e6:,.4g} MB fit"
    if not stored.is_resident:
        log_rejected("Neighbour search", "rows in memory", sizes)
    log_taken("Neighbour search", "rows in memory" if stored.is_resident else "rows on disk", sizes)


def _copying(X: Matrix) -> tuple[Request, ScratchFolder | None]:
    budget = Budget.of(X.source)
    most_bytes = _most_resident_bytes(X)
    fits = copy_bytes(X.form) <= most_bytes
    # How full a Dask array's sparse blocks are is only a guess.
    surely_fits = fits and (
        not X.source.streamed
        or copy_bytes(X.form._replace(density=1.0)) <= most_bytes
        or X.form.density is None
    )
    folder = None if surely_fits else ScratchFolder(settings.scratch())
    panel_bytes = min(_PANEL_BYTES, budget.limit // (128 * budget.threads))
    return Request(X, CopyRows(panel_bytes, fits * most_bytes / X.shape[0], folder)), folder


class NearestNeighbors(Neighbours):
    """Exact nearest neighbours, among rows and for queries that may both be larger than memory.

    `fit` copies the rows in one pass: into memory if they take up to an eighth of `dml.memory-limit`, and
    otherwise into `dml.scratch`. A search reads the queries once, and that copy once for each batch of them.

    Parameters
    ----------
    n_neighbors : int, default=5
    metric : {"minkowski", "euclidean", "l2", "cosine"}, default="minkowski"
        The first three are Euclidean. By cosine, a row of zeros is at distance 1 from every row.

    Attributes
    ----------
    n_samples_fit_ : int
    effective_metric_ : {"euclidean", "cosine"}
    """

    def __init__(self, *, n_neighbors: int = 5, metric: str = "minkowski") -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the rows of `X`, of shape (n_samples, n_features)."""
        return self._fit(X)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        return self._keep(X, None, sample, lambda: None)
