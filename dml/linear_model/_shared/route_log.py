"""Log a linear model's plan, and its repeated passes, with their figures."""

import logging

from dml.engine.budget import Budget
from dml.engine.log import log, log_rejected, log_taken
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.solvers.precision import Precision

LINEAR, GREEDY, LOGISTIC = "Linear model", "Greedy selection", "Logistic regression"


def shape_of(X: Matrix) -> str:
    return f"{X.shape[0]:,} x {X.shape[1]:,}"


def log_plan(subject: str, X: Matrix, plan: Plan, fit_count: int = 1) -> None:
    # Looking up the budget can mean asking a cluster's scheduler.
    if log.isEnabledFor(logging.INFO):
        memory = f"{plan.memory / 1e6:,.1f} MB of {Budget.of(X.source).limit / 1e6:,.1f} MB"
        fits = f", {fit_count} fits at once" if fit_count > 1 else ""
        log_taken(subject, plan.solver, f"{shape_of(X)}{fits}, about {plan.passes} pass(es), {memory}")


def log_too_coarse(subject: str, precision: Precision, error: float, tolerance: float) -> None:
    log_rejected(subject, precision.name.lower(), f"its error bound {error:.2g} is above {tolerance:.2g}")
