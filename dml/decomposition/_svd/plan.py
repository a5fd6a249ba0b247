"""Choose the side and the method for a spectrum, by cost, among those that fit in memory."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from dml.decomposition._svd.krylov import KrylovOptions, block_width, pilot_lines, pilot_request, step_request
from dml.decomposition._svd.target import SpectrumTarget
from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.cost import pass_seconds
from dml.engine.drive import estimate
from dml.engine.log import log, log_rejected, log_taken
from dml.engine.report import whole_passes
from dml.engine.solver import Request
from dml.numerics import costs
from dml.numerics.arrays import FLOAT64
from dml.reductions.row_products import RowCombinations
from dml.solvers.precision import Precision, precisions_to_try
from dml.solvers.sides import GramSide

# The Krylov steps to expect. Sparse data tends to have a flatter spectrum, which converges more slowly.
_DENSE_STEPS, _SPARSE_STEPS = 4, 8
# An iteration's cost is a guess, so it must promise to be clearly cheaper.
_ITERATION_RISK = 1.5
# On stored data, an iteration must also save this many seconds to be preferred to one exact pass.
_LEAST_SECONDS_SAVED = 1.5
# The Krylov block may grow by this many columns if that saves a pass.
_WIDTH_WORTH_A_PASS = 96
# How many blocks the Krylov basis may hold, in order of preference.
_DEPTHS = (8, 4, 2)


@dataclass(frozen=True)
class SpectrumRoute:
    """One way to a spectrum."""

    side: GramSide
    solver: str
    seconds: float
    passes: float
    memory: int = 0
    # The request that takes most of the time.
    main: Request | None = None
    # For exact routes: the precisions to try. Memory is planned for the first.
    precisions: tuple[Precision, ...] = ()
    # For Krylov routes.
    options: KrylovOptions = field(default_factory=KrylovOptions)
    step_seconds: float = 0.0

    @property
    def whole_passes(self) -> int:
        return whole_passes(self.passes)

    def __str__(self) -> str:
        return f"{self.solver} on {self.side}"


def choose_route(
    sides: Sequence[GramSide], target: SpectrumTarget, solver: str, budget: Budget, subject: str = "The SVD"
) -> SpectrumRoute:
    """`solver` is "auto", "exact", "covariance_eigh", "tsqr" or "randomized". `subject` is for the log."""
    best: SpectrumRoute | None = None
    refusals, candidates = [], []
    for route in sorted(_routes(sides, target, solver), key=lambda route: route.seconds):
        if best is not None and best.seconds <= route.seconds:
            # Fitting a route into memory can only add to its time.
            candidates.append(route)
            continue
        try:
            route = _with_memory(route, target, budget)
        except MemoryLimitError as refusal:
            log_rejected(subject, str(route), refusal)
            refusals.append(refusal)
            continue
        candidates.append(route)
        best = route if best is None or route.seconds < best.seconds else best
    if best is None:
        raise min(refusals, key=lambda refusal: refusal.needed)
    if log.isEnabledFor(logging.INFO):
        _log_choice(subject, best, candidates, budget)
    return best


def _log_choice(subject: str, best: SpectrumRoute, routes: Sequence[SpectrumRoute], budget: Budget) -> None:
    for route in routes:
        if route is not best:
            log_rejected(subject, str(route), f"about {route.seconds:.2g} s, against {best.seconds:.2g} s")
    memory = f"{best.memory / 1e6:,.1f} MB of the limit of {budget.limit / 1e6:,.0f} MB"
    log_taken(subject, str(best), f"about {best.seconds:.2g} s, {best.whole_passes} pass(es) and {memory}")


def _routes(sides: Sequence[GramSide], target: SpectrumTarget, solver: str) -> Iterator[SpectrumRoute]:
    for side in sides:
        form, size = side.matrix.form, side.size
        # The row side gives left vectors, and takes one more pass to turn them into components.
        last = side.axis * _pass_seconds(side, 2 * target.count)
        if solver != "randomized":
            precisions = [Precision.TSQR] if solver == "tsqr" else precisions_to_try(side)
            precisions = precisions[:-1] if solver == "covariance_eigh" else precisions
            products = precisions[0].request(side).work.arithmetic_seconds
            summing = pass_seconds(side.matrix.source, products)
            seconds = summing + costs.EIGH_SECONDS * size**3 * (1 if target.count < size / 5 else 3) + last
            name = "tsqr" if solver == "tsqr" else "covariance_eigh"
            yield SpectrumRoute(side, name, seconds, 1 + side.axis, precisions=tuple(precisions))
        width = block_width(side, _first_count(target))
        if solver == "randomized" or (solver == "auto" and width < size):
            steps = _DENSE_STEPS if form.density is None else _SPARSE_STEPS
            steps = steps * (1 if target.share is None else 3) if width < size else 1
            on_client = 300 * size * width**2 * costs.DENSE_FLOP_SECONDS
            step = _pass_seconds(side, 4 * width) + on_client
            passes = steps + side.axis + side.needs_moments
            seconds = (
                _ITERATION_RISK * steps * step
                + last
                + (0 if side.matrix.source.in_memory else _LEAST_SECONDS_SAVED)
            )
            yield SpectrumRoute(side, "randomized", seconds, passes, step_seconds=step)


def _first_count(target: SpectrumTarget) -> int:
    return target.count if target.share is None else min(target.count, 24)


def first_target(route: SpectrumRoute, target: SpectrumTarget) -> SpectrumTarget:
    """Krylov does not know how many pairs a share of the variance takes, and starts with a few."""
    return replace(target, count=_first_count(target)) if route.solver == "randomized" else target


def _pass_seconds(side: GramSide, operations: int) -> float:
    """For a pass with that many operations on each value."""
    form, size = side.matrix.form, side.product_dtype(operations).itemsize
    products = costs.product_seconds(form.shape, form.density, operations, size)
    return pass_seconds(side.matrix.source, products)


def _with_memory(route: SpectrumRoute, target: SpectrumTarget, budget: Budget) -> SpectrumRoute:
    """The route with its memory, and the cost of any scratch copy."""
    side, count = route.side, _first_count(target)
    if route.solver == "randomized":
        route, (copies, memory) = _fit_krylov(route, count, budget)
    else:
        copies, memory = exact_needs(side, route.precisions[0], target.count, budget)
        route = replace(route, main=route.precisions[0].request(side))
    components = 8 * count * side.matrix.shape[1]
    if side.axis == 1:
        weights = _unallocated(side.size, count, side.product_dtype(side.size))
        combinations = RowCombinations(weights, side.standardising, side.sample)
        memory = max(memory, estimate(Request(side.matrix, combinations), budget)[1])
        components = weights.itemsize * count * side.matrix.shape[1]
    Budget.here().require(2 * components, f"Holding {count:,} components of {side.matrix.shape[1]:,} columns")
    seconds = route.seconds + 3 * copies * pass_seconds(side.matrix.source)
    return replace(route, seconds=seconds, passes=route.passes + copies, memory=max(memory, 2 * components))


def exact_needs(side: GramSide, precision: Precision, count: int, budget: Budget) -> tuple[int, int]:
    """The scratch copies and the memory of one exact pass and its decomposition."""
    copies_held = 8 if precision is Precision.TSQR else 4 if count < side.size / 5 else 6
    solving = copies_held * 8 * side.size**2
    Budget.here().require(solving, f"Decomposing a cross-product of {side.size:,} x {side.size:,}")
    copies, memory = estimate(precision.request(side), budget)
    return copies, max(memory, solving)


def _fit_krylov(route: SpectrumRoute, count: int, budget: Budget) -> tuple[SpectrumRoute, tuple[int, int]]:
    side = route.side
    width, limit = block_width(side, count), budget.shared_limit
    vectors = _unallocated(side.size, width, side.product_dtype(4 * width))
    # A deep basis converges sooner, but must leave room for the blocks.
    depth = next(
        (depth for depth in _DEPTHS if 32 * depth * width * (side.size + 16 * depth * width) <= limit),
        _DEPTHS[-1],
    )
    options = KrylovOptions(depth)
    copies, memory = estimate(step_request(side, vectors, options, True), budget)
    with suppress(MemoryLimitError):
        most_lines = min(limit // (80 * side.size), int((limit / 200) ** 0.5))
        if pilot := pilot_lines(side, width)[:most_lines]:
            memory = max(memory, estimate(pilot_request(side, pilot), budget)[1])
            options = replace(options, pilot=pilot)
        # The sketch helps only a fit that is nearly done after a pass or two, and must not cost it threads.
        dense_rows = side.axis == 0 and side.matrix.form.density is None and side.standardising.centre
        if options.pilot and dense_rows and 2 * memory <= limit:
            memory = estimate(step_request(side, vectors, replace(options, sketch=True), True), budget)[1]
            options = replace(options, sketch=True)
        if options.sketch and 4 * memory <= limit:
            widest = _unallocated(side.size, width + _WIDTH_WORTH_A_PASS, vectors.dtype)
            memory = estimate(step_request(side, widest, options, True), budget)[1]
            options = replace(options, widest=widest.shape[1])
    return replace(route, options=options, main=step_request(side, vectors, options, False)), (copies, memory)


def _unallocated(rows: int, columns: int, dtype: np.dtype = FLOAT64) -> np.ndarray:
    """A stand-in with the shape and type that a memory estimate asks for."""
    return np.broadcast_to(np.zeros((), dtype), (rows, columns))
