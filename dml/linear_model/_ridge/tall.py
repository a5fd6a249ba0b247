"""Ridge and least squares on tall data, from the cross-product of `[X y]`.

    minimise |y - X b|**2 + l2 * |b|**2,  that is,  (X'X + l2 I) b = X'y

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept; `l2` is the penalty. The
normal equations are solved by Cholesky (see `systems`). If the bound on the rounding error is too large, the
pass is repeated in float64, and then as a tall-skinny QR (TSQR), which does not square the condition number.
With no penalty, TSQR also decides the rank wherever a direction may be only the rounding of stored values.

It is the first choice when p is at most n or small (see `_choice`). It takes one pass, and at most two more
for precision. It holds about four p x p matrices, ten with TSQR, and two more for each fold that shares the
pass.
"""

from dataclasses import dataclass

import numpy as np

from dml.linear_model._ridge.systems import FactorSystem, GramSystem, RidgeSystem
from dml.linear_model._shared.regression_moments import RegressionMoments
from dml.linear_model._shared.route import Models, MomentsRoute, Penalties, solver_name
from dml.solvers.precision import Precision

# Below this many multiplications, a QR factorisation costs too little to be worth avoiding.
_WORTH_A_GRAM = 2e7


@dataclass(eq=False)
class TallRidge(MomentsRoute):
    # Whether some model has a penalty of zero, so that its system may be arbitrarily ill-conditioned.
    unpenalised: bool = False

    keeps_factor = True

    def precisions(self) -> list[Precision]:
        rows, width = self.X.shape
        if self.unpenalised and (rows * width**2 < _WORTH_A_GRAM or rows <= width):
            return [Precision.TSQR]
        return super().precisions()

    def _from(self, moments: RegressionMoments, penalties: Penalties) -> tuple[Models, bool]:
        system = moments.shared(_system)
        coef, condition = system.solve_all(penalties.l2)
        error, name = moments.product.magnified(condition), solver_name(moments.precision)
        models = Models(np.arange(len(coef)), coef, moments.origin, name, error, spectrum=system.spectrum)
        rank_is_sure = bool(penalties.l2.all()) or not moments.noise.may_explain(condition)
        return models, error <= moments.tolerance and (rank_is_sure or moments.factor is not None)


def _system(moments: RegressionMoments) -> RidgeSystem:
    width = moments.n_features
    if moments.factor is not None:
        return FactorSystem(moments.factor, width, moments.noise)
    return GramSystem(
        moments.gram, moments.cross, moments.sum_of_squares[:width], moments.tolerance / moments.rounding - 1
    )
