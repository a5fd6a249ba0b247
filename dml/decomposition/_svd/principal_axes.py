"""The leading right singular vectors of a standardised matrix, by whichever route is cheapest."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from sklearn.exceptions import ConvergenceWarning

from dml.decomposition._svd.exact import exact_spectrum
from dml.decomposition._svd.krylov import MOST_STEPS, krylov_spectrum
from dml.decomposition._svd.plan import SpectrumRoute, choose_route, exact_needs, first_target
from dml.decomposition._svd.sketched import end_windows, sketched_spectrum
from dml.decomposition._svd.target import Solved, SpectrumTarget
from dml.engine import settings
from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.drive import plan_rounds
from dml.engine.log import log_rejected, log_taken
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import Array
from dml.numerics.spectra import component_signs
from dml.reductions.moments import Moments
from dml.reductions.row_products import RowCombinations
from dml.reductions.standardising import Standardising
from dml.solvers.precision import Precision
from dml.solvers.sides import FeatureSide, GramSide, RowSide

SOLVERS = ("auto", "covariance_eigh", "tsqr", "full", "randomized")
# A column with this many times the usual spread is worth naming as the cause of lost digits.
_HUGE_COLUMN = 1e3


@dataclass(frozen=True, eq=False)
class Axes:
    # Squared singular values, and the orthonormal rows that go with them.
    squares: Array
    components: Array
    moments: Moments
    solver: str
    # A bound on the relative error of each of `squares`, except those that are zero but for rounding.
    error: float
    # An absolute bound on the error of each of `squares`.
    errors: Array


class AxesProblem:
    def __init__(
        self,
        matrix: Matrix,
        sample: Sample,
        standardising: Standardising,
        target: SpectrumTarget,
        solver: str,
    ) -> None:
        self.target, self.solver = target, "tsqr" if solver == "full" else solver
        self.standardising, self.budget = standardising, Budget.of(matrix.source)
        self._forced = settings.forced_route("svd", ("covariance_eigh", "sketched_covariance", "randomized"))
        self.sides = [side(matrix, sample, standardising) for side in (FeatureSide, RowSide)]
        if matrix.shape[0] >= 100 * matrix.shape[1] and matrix.shape[0] > 100_000:
            # The row side is never cheaper here, and just costing it takes a vector with an entry a row.
            del self.sides[1]

    def plan(self) -> Plan:
        route = self._route(self.target, self.solver)
        assert route.main is not None
        rounds = route.whole_passes if route.solver == "randomized" else 1
        plan = plan_rounds(route.solver, route.main, rounds=rounds, memory=route.memory)
        # Krylov may end with one step, and says so itself if it expects more.
        return replace(plan, passes=route.whole_passes, unserved_passes=max(route.whole_passes - 2, 0))

    def solve(self) -> Solver[Axes]:
        route = self._route(self.target, self.solver)
        if route.solver == "randomized":
            route, solved = yield from self._iterate(route)
        else:
            solved = yield from self._decompose(route)
        error = solved.spectrum.relative_error(self.target.tol)
        if error > self.target.tol:
            self._report_miss(solved, error)
        self._require_enough(solved.moments)
        components = yield from _components(route.side, solved)
        squares, _, errors, _ = solved.spectrum.leading(len(components))
        return Axes(squares, components, solved.moments, solved.solver, error, errors)

    def _report_miss(self, solved: Solved, error: float) -> None:
        """Refuse an inexact result, unless the user chose the solver that gave it."""
        squares = self.standardising.squares(solved.moments)
        huge = int(np.argmax(squares))
        ratio = np.sqrt(squares[huge] / np.median(squares[squares > 0]))
        way_out = (
            f"Column {huge} varies {ratio:.2g} times as much as most: leave it out, or scale the columns"
            if ratio > _HUGE_COLUMN
            else "Raise dml.memory-limit or tol"
        )
        message = (
            f"The {solved.solver} solver did not converge: variances may be off by {error:.2g} of their "
            f"size, against tol={self.target.tol:g}. {way_out}"
        )
        if self.solver == "auto":
            raise ValueError(f"{message}.")
        warnings.warn(f"{message}, or change the solver.", ConvergenceWarning, stacklevel=3)

    def _require_enough(self, moments: Moments) -> None:
        """Zero weights and missing columns can leave fewer components than the shape promised."""
        columns = int(np.count_nonzero(~moments.missing))
        if columns == 0:
            raise ValueError("Every value of X is NaN")
        if min(moments.rows, columns) < self.target.count < min(self.sides[0].matrix.shape):
            raise ValueError(
                f"n_components={self.target.count} is too many: {moments.rows:,} rows have a weight, "
                f"and {columns:,} columns are not missing"
            )

    def _route(self, target: SpectrumTarget, solver: str) -> SpectrumRoute:
        if solver == "auto" and self._forced is not None:
            solver = "randomized" if self._forced == "randomized" else "exact"
        return choose_route(self.sides, target, solver, self.budget)

    def _decompose(self, route: SpectrumRoute) -> Solver[Solved]:
        side, precisions = route.side, self._affordable(route)
        may_sketch = self.solver == "auto" and self._forced != "covariance_eigh"
        ends = end_windows(side, self.target, self._forced == "sketched_covariance") if may_sketch else None
        if (
            ends is not None
            and isinstance(side, FeatureSide)
            and self.budget.shared_limit > 80 * side.size**2
        ):
            return (yield from sketched_spectrum(side, self.target, ends, list(precisions)))
        return (yield from exact_spectrum(side, self.target, precisions))

    def _affordable(self, route: SpectrumRoute) -> Iterator[Precision]:
        """The route's precisions, as far as they fit in memory."""
        yield route.precisions[0]
        for precision in route.precisions[1:]:
            try:
                exact_needs(route.side, precision, self.target.count, self.budget)
            except MemoryLimitError as refusal:
                log_rejected("The SVD", str(precision), refusal)
                return
            yield precision

    def _iterate(self, route: SpectrumRoute) -> Solver[tuple[SpectrumRoute, Solved]]:
        """Krylov, until it has cost as much as an exact route that fits would."""
        exact, target = self._exact_route(), first_target(route, self.target)
        steps = (
            MOST_STEPS if exact is None else int(np.clip(exact.seconds / route.step_seconds, 4, MOST_STEPS))
        )
        while True:
            solved = yield from krylov_spectrum(route.side, target, route.options, steps)
            more = self._count_for_share(solved, target)
            error = solved.spectrum.relative_error(target.tol)
            reason = f"relative error at most {error:.2g} within {steps} steps, against tol={target.tol:g}"
            if exact is not None and error > target.tol:
                log_rejected("The SVD", "the result of block Krylov", reason)
                break
            if more is None:
                log_taken("The SVD", f"the result of block Krylov in {solved.dtype}", reason)
                return route, solved
            log_rejected("The SVD", f"{target.count} components", f"they explain less than {target.share}")
            target = replace(target, count=more)
            route = self._route(replace(target, share=None), self.solver)
            if route.solver != "randomized":
                break
        route = exact or route
        return route, (yield from self._decompose(route))

    def _exact_route(self) -> SpectrumRoute | None:
        if self.solver != "auto":
            return None
        try:
            return choose_route(self.sides, self.target, "exact", self.budget, "The fallback from Krylov")
        except MemoryLimitError:
            return None

    def _count_for_share(self, solved: Solved, target: SpectrumTarget) -> int | None:
        """How many pairs to try next, if these fall short of the share."""
        values = solved.spectrum.values
        if (
            target.share is None
            or len(values) < target.count
            or target.count == self.target.count
            or values[-1] == 0
        ):
            return None
        short = target.share * self.standardising.squares(solved.moments).sum() - values.sum()
        return None if short < 0 else int(min(2 * (target.count + short / values[-1]), self.target.count))


def _components(side: GramSide, solved: Solved) -> Solver[Array]:
    """Orthonormal rows that are zero on missing columns, each with its largest entry positive."""
    missing = solved.moments.missing
    vectors = solved.spectrum.vectors[:, : min(np.count_nonzero(~missing), solved.moments.rows)]
    if side.axis == 1:
        weights = np.ascontiguousarray(side.adjust(vectors, solved.moments), solved.dtype)
        vectors = (yield from ask(side.matrix, RowCombinations(weights, side.standardising, side.sample))).T
    if missing.any():
        present = _orthonormal(vectors[~missing])
        vectors = np.zeros(vectors.shape, present.dtype, order="F")
        vectors[~missing] = present
    elif side.axis == 1:
        vectors = _orthonormal(vectors)
    components = np.ascontiguousarray(vectors.T)
    components *= component_signs(components)[:, None]
    return components


def _orthonormal(vectors: Array) -> Array:
    # Householder's QR also completes the set where the data has no variance left.
    return scipy.linalg.qr(vectors, mode="economic", check_finite=False)[0]
