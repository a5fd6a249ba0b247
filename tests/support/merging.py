"""Make small data run as many tasks, and watch how their states are merged."""

import importlib
import inspect
import pkgutil
import threading
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest import mock

import numpy as np
import scipy.sparse

import dml
from dml.engine.reduction import Reduction
from dml.engine.tasks.job import Job
from dml.tree._grow.find_bins import FindBins
from tests.support.faults import one_tile_a_region


@contextmanager
def counting_merges():
    """Runs each tile as a task, and gives a list that grows whenever this process merges two tasks."""
    merges, merge = [], Job.merge

    def counted(job, first, second):
        merges.append(len(job.works))
        return merge(job, first, second)

    with one_tile_a_region(), mock.patch.object(Job, "merge", counted):
        yield merges


@cache
def reduction_classes():
    """Every subclass of `Reduction` in dml that can be made."""
    for module in pkgutil.walk_packages(dml.__path__, "dml."):
        # The last needs an extra that these tests do without.
        if module.name not in ("dml.__main__", "dml.storage.fs.s3"):
            importlib.import_module(module.name)
    found = [Reduction]
    for kind in found:
        found.extend(kind.__subclasses__())
    return {kind for kind in found if kind.__module__.startswith("dml.") and not inspect.isabstract(kind)}


@contextmanager
def checking_merges():
    """Holds every call of a reduction's `merge` and `finish` to what `Reduction` promises.

    Gives the set of the names of the reductions that merged three states, which were then regrouped.
    """
    checker = _Checker()
    methods = [(kind, kind.merge, kind.finish) for kind in reduction_classes()]
    with ExitStack() as patches:
        for kind, merge, finish in methods:
            patches.enter_context(mock.patch.object(kind, "merge", checker.around(merge, checker.merge)))
            patches.enter_context(mock.patch.object(kind, "finish", checker.around(finish, _unchanging)))
        yield checker.regrouped


class _Checker:
    def __init__(self):
        self.regrouped, self._thread = set(), threading.local()
        # By the id of a merged state: its two parts, and itself, so that the id is not used again.
        self._made = {}

    def around(self, method, check):
        def checked(reduction, *states):
            # One reduction may hand its states to another, and the outer check covers both.
            if getattr(self._thread, "checking", False):
                return method(reduction, *states)
            self._thread.checking = True
            try:
                return check(method, reduction, *states)
            finally:
                self._thread.checking = False

        return checked

    def merge(self, method, reduction, first, second):
        def merge(*states):
            return _unchanging(method, reduction, *states)

        merged, regrouped = merge(first, second), None
        if id(first) in self._made:
            left, middle, _ = self._made[id(first)]
            regrouped = merge(left, merge(middle, second))
        elif id(second) in self._made:
            middle, right, _ = self._made[id(second)]
            regrouped = merge(merge(first, middle), right)
        if regrouped is not None:
            name = type(reduction).__name__
            ours, theirs = (_leaves(_meaning(reduction, state)) for state in (merged, regrouped))
            _assert_alike(ours, theirs, _close, f"{name}.merge is not associative")
            self.regrouped.add(name)
        self._made[id(merged)] = first, second, merged
        return merged


def _unchanging(method, reduction, *states):
    before = _leaves(states)
    answer = method(reduction, *states)
    complaint = f"{type(reduction).__name__}.{method.__name__} changed a state"
    _assert_alike(before, _leaves(states), _equal, complaint)
    return answer


def _meaning(reduction, state):
    """The state, less what may depend on the grouping without changing any result."""
    if isinstance(reduction, FindBins) and not isinstance(state, dict):
        # Hash tables, whose slots depend on the order of arrival.
        return state.spans._replace(tables=state.spans.ordered(slice(None))), state.pieces
    summary = getattr(reduction, "summary", None)
    if summary is not None and not summary.additive:
        # A factor stands for its cross-product.
        return state[0], state[1].T @ state[1]
    if summary is not None and summary.keeps_rows:
        # Each merge leaves a row for the difference of the means, and only their cross-product counts.
        signs, rows = state.total.exact_rows()
        return state.moments, state.total._replace(rows=(signs * rows.T) @ rows)
    return state


def _leaves(value, path=""):
    """Copies of the arrays and plain values inside `value`, by where they lie."""
    if scipy.sparse.issparse(value):
        return {path: value.toarray()}
    if isinstance(value, np.ndarray | np.number | float):
        return {path: np.array(value)}
    if isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    elif type(value).__module__.startswith("dml.") and hasattr(value, "__dict__"):
        parts = vars(value).items()
    else:
        return {path: value}
    return {at: leaf for key, part in parts for at, leaf in _leaves(part, f"{path}[{key}]").items()}


def _assert_alike(ours, theirs, alike, complaint):
    assert ours.keys() == theirs.keys(), f"{complaint}: only one has {ours.keys() ^ theirs.keys()}"
    for path, leaf in ours.items():
        assert alike(leaf, theirs[path]), f"{complaint}: at {path}, {leaf} against {theirs[path]}"


def _equal(ours, theirs):
    if isinstance(ours, np.ndarray):
        return ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes()
    return ours == theirs


def _close(ours, theirs):
    if not isinstance(ours, np.ndarray) or ours.dtype.kind != "f" or ours.shape != theirs.shape:
        return _equal(ours, theirs)
    # Sums in another order differ by the rounding of their terms, which may have cancelled.
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=1.0)
    return np.allclose(ours, theirs, rtol=0, atol=1000 * np.finfo(ours.dtype).eps * scale, equal_nan=True)
