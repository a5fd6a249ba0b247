"""Bins see all the rows, in any order, and are spent on tails, gaps and markers."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import sklearn.tree

from dml.engine.drive import drive
from dml.engine.sample import ALL_ROWS
from dml.engine.solver import ask
from dml.ensemble import RandomForestClassifier
from dml.io.opening import open as open_matrix
from dml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from dml.tree._grow.find_bins import FindBins, FindBinsByColumns, sampled_rows
from dml.tree._kernels.bins import Bins
from dml.tree._kernels.spans import EXACT, Spans
from tests.support.faults import one_tile_a_region


def odd_columns(rows, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    normal = rng.normal(size=rows)
    columns = [
        normal,
        np.exp(3 * normal),
        normal / rng.normal(size=rows),
        1e4 + normal,
        rng.integers(0, 255, rows),
        rng.integers(0, 256, rows),
        np.where(rng.random(rows) < 0.5, np.nan, normal),
        np.where(rng.random(rows) < 0.3, -0.0, normal.round(2)),
        np.append(normal[2:] * 1e-20, [limits.max, limits.min]),
        rng.integers(-2000, 2000, rows) * float(limits.smallest_subnormal),
        np.append(rng.uniform(0, 1, rows - 1) * float(limits.max), -limits.smallest_subnormal),
    ]
    return np.column_stack(columns).astype(dtype)


def spans_by_fractions(values, level):
    cells = {}
    for value in np.unique(values[~np.isnan(values)]).tolist():
        cells.setdefault(value if level == EXACT else Fraction(value) // Fraction(2) ** level, []).append(
            value
        )
    return [end for cell in cells.values() for end in (cell[0], cell[-1])]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_spans_are_those_of_the_finest_grid_in_any_order_and_grouping(dtype):
    X = odd_columns(1500, dtype)
    whole, merged = Spans.empty(X.shape[1], dtype), Spans.empty(X.shape[1], dtype)
    whole.note(X, 0)
    for piece in np.split(np.sort(X, axis=0), [3, 200, 900]):
        part = Spans.empty(X.shape[1], dtype)
        part.note(piece, 0)
        merged = part.merged(merged)
    np.testing.assert_array_equal(merged.ordered(slice(None)), whole.ordered(slice(None)))
    np.testing.assert_array_equal(merged.levels, whole.levels)
    for values, ends, level in zip(X.T, whole.ordered(slice(None)), whole.levels.tolist(), strict=True):
        assert ends[~np.isnan(ends)].tolist() == spans_by_fractions(values, level)
        assert np.count_nonzero(~np.isnan(ends)) <= 2 * 255
        assert level == EXACT or len(spans_by_fractions(values, level - 1)) > 2 * 255


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edges_increase_and_do_not_depend_on_chunks_or_route(dtype):
    X = odd_columns(20_000, dtype)
    found = []
    for kind, chunks in [(FindBins, X.shape), (FindBins, (3001, 4)), (FindBinsByColumns, (20_000, 3))]:
        matrix = open_matrix(da.from_array(X, chunks=chunks))
        with one_tile_a_region():
            found.append(
                drive(ask(matrix, kind(ALL_ROWS, matrix.form, sampled_rows(matrix, ALL_ROWS))), matrix)
            )
        np.testing.assert_array_equal(found[-1].uppers, found[0].uppers)
    for edges in np.split(found[0].uppers, found[0].starts[1:-1]):
        assert (edges[1:] > edges[:-1]).all()
        assert 250 <= len(edges) <= 255


def test_a_code_is_the_first_edge_that_is_not_below_the_value():
    counts = np.arange(1, 256)
    bins = Bins(
        np.concatenate([np.arange(count) for count in counts]) * 1.0, np.cumsum([0, *counts]), counts > 0
    )
    values = np.tile(np.append(np.arange(-1, 257, 0.5), np.nan)[:, None], len(counts))
    codes = np.empty(values.shape, np.uint8)
    bins.encode(values, 0, codes)
    np.testing.assert_array_equal(codes, np.nan_to_num(np.clip(np.ceil(values), 0, counts - 1), nan=255))


@pytest.mark.parametrize(
    ("ordinary", "marker", "count"),
    [
        ("normal", -999, 1),
        ("normal", 9_999_999, 1),
        ("incomes", -1, 1),
        ("incomes", 0, 1),
        ("times", 1.7e12 + 5e10, 1),
        ("normal", 0, 300),
        ("normal", 0.5, 100),
    ],
)
def test_a_marker_is_split_from_all_other_values(ordinary, marker, count):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=100_000)
    x = {"normal": normal, "incomes": np.exp(10 + 2 * normal), "times": 1.7e12 + 1e9 * normal}[ordinary]
    # Beyond the marker lie other values, so it is not just the column's least or greatest.
    x[:2] = -1e14, 1e14
    x[2 + rng.choice(len(x) - 2, count, replace=False)] = marker
    tree = DecisionTreeClassifier().fit(x[:, None], x == marker)
    np.testing.assert_array_equal(tree.predict(x[:, None]), x == marker)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_rare_cluster_is_split_off_in_the_middle_of_its_gap(sign):
    x = np.random.default_rng(0).normal(size=200_000)
    x[::20_000] += 20
    middle = (x[x < 10].max() + x[x > 10].min()) / 2
    # A tree whose bag lacks the ordinary rows nearest to the gap must still send them the ordinary way.
    forest = RandomForestClassifier(10, max_depth=1, random_state=0).fit(sign * x[:, None], x > 10)
    assert [tree.tree_.threshold[0] for tree in forest.estimators_] == pytest.approx([sign * middle] * 10)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_heavy_tail_is_resolved_as_exact_splits_resolve_it(sign):
    X, new = sign * np.random.default_rng(0).lognormal(0, 1.5, (2, 30_000, 1))
    ours, theirs = (
        kind().fit(X, X[:, 0]).score(new, new[:, 0])
        for kind in (DecisionTreeRegressor, sklearn.tree.DecisionTreeRegressor)
    )
    assert ours > theirs - 0.005


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_least_p_values_are_split_off(sign, dtype):
    rng = np.random.default_rng(0)
    values, is_hit = rng.random(80_000), np.arange(80_000) % 1000 == 0
    values[is_hit] = 10 ** rng.uniform(-30, -9, 80)
    X = (sign * values[:, None]).astype(dtype)
    tree = DecisionTreeClassifier().fit(X[:40_000], is_hit[:40_000])
    found = tree.predict(X[40_000:])
    assert found[is_hit[40_000:]].all()
    assert found.sum() <= 45
