import numpy as np
import pytest

import dml
from dml.engine.collect import Collect
from dml.engine.drive import drive
from dml.engine.lockstep.admission import Shared, catching, client_bytes, within_memory
from dml.engine.report import Meter
from dml.engine.sample import Weights
from dml.engine.solver import Request, ask, together
from dml.reductions.moments import ColumnMoments
from dml.transforms.linear_combination import LinearCombination
from dml.transforms.product import Product
from tests.support import to_zarr

VALUES = np.random.default_rng(0).normal(size=(40, 6))


def means_of_row(matrix, row, rounds=1):
    for _ in range(rounds):
        moments = yield from ask(matrix, ColumnMoments(Weights(np.arange(40) == row)))
    return moments.mean


@pytest.mark.parametrize(("at_once", "passes"), [(0, 20), (3, 7), (10, 2)])
def test_only_as_many_solvers_as_fit_share_a_pass(at_once, passes):
    matrix, meter = dml.open(VALUES), Meter()
    limit = at_once * client_bytes([Request(matrix, ColumnMoments())])
    found = drive(within_memory((means_of_row(matrix, row, 2) for row in range(10)), limit), matrix, meter)
    np.testing.assert_allclose(found, VALUES[:10])
    assert passes <= meter.passes <= passes + (at_once == 3)


def test_a_failure_in_a_pass_reaches_only_its_own_solver():
    values = VALUES.copy()
    values[1, 2] = np.nan
    matrix = dml.open(values)

    def outcome(row):
        try:
            return (yield from catching(means_of_row(matrix, row))).tolist()
        except ValueError as error:
            return str(error)[:22]

    found = drive(together(map(outcome, range(3))), matrix)
    assert found == [values[0].tolist(), "NaN at row 1, column 2", values[2].tolist()]


def test_a_shared_solver_runs_once_for_early_and_late_askers():
    matrix, meter = dml.open(VALUES), Meter()
    shared = Shared(means_of_row(matrix, 5, rounds=3))

    def after(rounds):
        for _ in range(rounds):
            yield []
        return (yield from shared.result())

    first, *others = drive(together(map(after, (0, 1, 5))), matrix, meter)
    assert all(other is first for other in others)
    assert meter.passes == 3


@pytest.mark.parametrize("kind", [Product, LinearCombination])
def test_narrow_products_of_one_input_are_one_multiply(kind, monkeypatch, tmp_path):
    matrix = dml.open(to_zarr(tmp_path / "x.zarr", VALUES, (40, 6)))
    rights = [VALUES[:6, :1], VALUES[6:12, :2], VALUES[12:18, :1] * (np.arange(6) > 2)[:, None]]
    used = [np.flatnonzero(right[:, 0]) for right in rights]
    steps = [
        Product(right) if kind is Product else LinearCombination(columns, right[columns], np.zeros(1))
        for right, columns in zip(rights, used, strict=True)
    ]
    calls, apply = [], kind.apply
    monkeypatch.setattr(kind, "apply", lambda *given: calls.append(1) or apply(*given))
    found = drive(together(ask(matrix.then(step), Collect()) for step in steps), matrix)
    for product, right in zip(found, rights, strict=True):
        np.testing.assert_allclose(product, VALUES @ right)
    assert len(calls) == 1
