"""A function as a transformer."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.utils import Tags

from dml.base.estimator import Fitted, output
from dml.base.inputs import as_matrix
from dml.base.parameters import check_choice, check_flag
from dml.base.steps import StatelessTransformer, check_values_at_hand, one_pass, rows_in
from dml.base.transformer import numbered_names
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.engine.view import Form, Transform
from dml.numerics.arrays import Array
from dml.preprocessing._blocks.function import EachRow, EachValue, Finite
from dml.reductions.chosen_rows import ChosenRows
from dml.storage.block import Block
from dml.storage.workspace import Workspace

_CHECKED_ROWS = 16


class FunctionTransformer(StatelessTransformer):
    """Apply a function to blocks of rows, as NumPy arrays or SciPy sparse arrays.

    A ufunc such as `numpy.log1p` works on any tiles, keeps names, keeps sparse input sparse if it maps zero
    to zero, and can be saved. Any other function gets whole rows. It is first tried on a few made-up rows,
    and refused if its result for one row depends on the others.

    Parameters
    ----------
    func, inverse_func : callable, optional
    validate : bool
        Refuse NaN and infinity in the input, and sparse input unless `accept_sparse`.
    accept_sparse : bool
    check_inverse : bool
        If both functions are given, `fit` reads the first rows, and warns if they do not come back.
    feature_names_out : "one-to-one" or callable, optional
        A callable takes this transformer and the input's names.
    kw_args, inv_kw_args : dict, optional
    """

    def __init__(
        self,
        func: Callable[..., Any] | None = None,
        inverse_func: Callable[..., Any] | None = None,
        *,
        validate: bool = False,
        accept_sparse: bool = False,
        check_inverse: bool = True,
        feature_names_out: Any = None,
        kw_args: Mapping[str, Any] | None = None,
        inv_kw_args: Mapping[str, Any] | None = None,
    ) -> None:
        self.func = func
        self.inverse_func = inverse_func
        self.validate = validate
        self.accept_sparse = accept_sparse
        self.check_inverse = check_inverse
        self.feature_names_out = feature_names_out
        self.kw_args = kw_args
        self.inv_kw_args = inv_kw_args

    @property
    def _round_trips(self) -> bool:
        return self.check_inverse and self.func is not None and self.inverse_func is not None

    def _plan(self, X: Matrix, y: Any) -> Plan:
        if self._round_trips:
            return one_pass("shape", X, ChosenRows(rows=np.arange(_CHECKED_ROWS)))
        return super()._plan(X, y)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        for name in ("validate", "accept_sparse", "check_inverse"):
            check_flag(getattr(self, name), name)
        if not callable(self.feature_names_out):
            check_choice(self.feature_names_out, "feature_names_out", (None, "one-to-one"))
        self._width = self._view(X).shape[1]
        if self.validate:
            yield from check_values_at_hand(X, sample)
        if self._round_trips:
            yield from self._check_round_trip(X, np.asarray(rows_in(X, sample)[:_CHECKED_ROWS]))
        return Fitted("shape")

    def _check_round_trip(self, X: Matrix, rows: Array) -> Solver[None]:
        values = yield from ask(X, ChosenRows(rows=rows), rows=range(rows[0], rows[-1] + 1))
        start = Block.of(values, 0, 0, Workspace())
        forward = _as_transform(self.func, self.kw_args, X.form)
        end = _as_transform(self.inverse_func, self.inv_kw_args, forward.form(X.form)).apply(
            forward.apply(start)
        )
        if start.shape != end.shape or not np.allclose(end.dense(), start.dense(), atol=1e-6, equal_nan=True):
            message = "func and inverse_func are not strictly inverse of each other; see check_inverse"
            warnings.warn(message, UserWarning, stacklevel=2)

    def _through(self, X: Matrix, function: Any, options: Mapping[str, Any] | None) -> Matrix:
        if self.validate:
            if X.form.density is not None and not self.accept_sparse:
                raise TypeError("Sparse data was passed, but validate=True needs accept_sparse=True for that")
            X = X.then(Finite())
        return X if function is None else X.then(_as_transform(function, options, X.form))

    def _view(self, X: Matrix) -> Matrix:
        view = self._through(X, self.func, self.kw_args)
        if self.feature_names_out is None:
            return view
        return view.with_names(feature_names=self._output_names(X))

    def _names_out(self, names: Array) -> Array:
        if callable(self.feature_names_out):
            return np.asarray(self.feature_names_out(self, names), dtype=object)
        if self.feature_names_out or self.func is None or isinstance(self.func, np.ufunc):
            return names
        return numbered_names("functiontransformer", self._width)

    def inverse_transform(self, X: Any) -> Any:
        """Apply `inverse_func`, lazily like `transform`."""
        return output(
            self._through(as_matrix(X), self.inverse_func, self.inv_kw_args), columns=self._input_column_names
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self.validate
        tags.input_tags.sparse = not self.validate or self.accept_sparse
        return tags


def _as_transform(function: Any, options: Mapping[str, Any] | None, form: Form) -> Transform:
    if not callable(function):
        raise TypeError(f"func and inverse_func must be callable or None, not {function!r}")
    if isinstance(function, np.ufunc) and function.nin == function.nout == 1:
        return EachValue(function, tuple((options or {}).items()))
    return EachRow.probed(function, options or {}, form)
