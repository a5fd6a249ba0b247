"""Any `scoring` argument, as a solver that scores one fitted model on held-out rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.metrics import check_scoring, get_scorer

from dml.base.alignment import row_vector
from dml.base.delegation import innermost
from dml.base.estimator import Estimator
from dml.base.foreign import Foreign, unwrapped
from dml.base.inputs import with_sample
from dml.base.predictor import Classifier, Regressor
from dml.base.scores import explained
from dml.base.targets import Labels
from dml.engine.budget import Budget
from dml.engine.drive import drive
from dml.engine.log import log_taken
from dml.engine.matrix import Matrix
from dml.engine.requests.gathered import OnGatheredRows
from dml.engine.rows.long_vectors import shared_scratch
from dml.engine.solver import Solver, together
from dml.metrics.held_out import HeldOut, Response, response_view
from dml.metrics.replay import can_replay, replay, wanted_method
from dml.metrics.roc import sorted_area
from dml.numerics.arrays import Array, Values
from dml.reductions.totals import Confusion, ErrorTotals, LogLossTotal, ValueTotal
from dml.storage.row_vectors import RowVector, taken
from dml.transforms.foreign_method import as_foreign_input

_OF_SQUARES: dict[str, Callable[[Array, HeldOut], Array]] = {
    "r2": lambda squares, held: explained(squares, held.total_squares, len(held.rows)),
    "neg_mean_squared_error": lambda squares, held: -squares / held.weight,
    "neg_root_mean_squared_error": lambda squares, held: -np.sqrt(squares / held.weight),
}
_OF_CONFUSION = ("accuracy", "balanced_accuracy", "f1", "precision", "recall", "jaccard", "matthews_corrcoef")
_OF_RANKS: dict[str, dict[str, str]] = {"roc_auc": {}} | {
    f"roc_auc_{multi_class}{suffix}": {"multi_class": multi_class, "average": average}
    for multi_class in ("ovr", "ovo")
    for suffix, average in (("", "macro"), ("_weighted", "weighted"))
}
# The name of a score that is the mean of the estimator's `_row_scores`.
_ROW_MEAN = "the mean of the rows' scores"


class Scored(NamedTuple):
    """A fitted estimator, the part that predicts (a pipeline's last step), and that part's view of X."""

    whole: Any
    last: Any
    X: Matrix


def named_scorings(scoring: Any) -> dict[str, Any]:
    """Each scoring by its name in the results: "score" if there is only one. Refuses unknown names."""
    if scoring is None or isinstance(scoring, str) or callable(scoring):
        named = {"score": scoring}
    elif isinstance(scoring, Mapping):
        named = dict(scoring)
    elif isinstance(scoring, list | tuple | set) and all(isinstance(name, str) for name in scoring):
        named = {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
    else:
        named = {}
    if not named:
        raise ValueError(f"scoring must be a name, a callable, a list of names or a dict, not {scoring!r}")
    for one in named.values():
        if getattr(one, "__module__", "").startswith("dml.metrics.") and not isinstance(one, Scorer):
            raise ValueError(
                f"scoring={one.__name__} is a metric; pass its scorer's name, or use make_scorer"
            )
        if isinstance(one, str):
            get_scorer(one)
        elif one is not None:
            check_scoring(scoring=one)
    return named


def resolved(scoring: Any, estimator: Any) -> Any:
    """`scoring`, or for None what the estimator's own `score` computes."""
    if isinstance(scoring, Scorer):
        scoring = scoring.scoring
    if scoring is not None:
        return scoring
    if hasattr(estimator, "_own_scoring"):
        return estimator._own_scoring()
    method = getattr(type(unwrapped(estimator)), "score", None)
    if method is None:
        raise TypeError(f"{type(unwrapped(estimator)).__name__} has no score method, so pass `scoring`")
    if method in (Regressor.score, RegressorMixin.score):
        return "r2"
    if method in (Classifier.score, ClassifierMixin.score):
        return "accuracy"
    return _ROW_MEAN if hasattr(estimator, "_row_scores") else _own_score


def _own_score(estimator: Any, *data: Any, **weights: Any) -> float:
    return estimator.score(*data, **weights)


def follows_from_squares(scoring: Any) -> bool:
    return isinstance(scoring, str) and scoring in _OF_SQUARES


def scores(
    scorings: Mapping[str, Any], model: Scored, held: HeldOut, squares: Array | None = None
) -> Solver[dict[str, float]]:
    """In at most one pass, and in none if the weighted sums of squared errors are given and are enough."""
    model = Scored(model.whole, *innermost(model.last, model.X))
    values = yield from together(_score(scoring, model, held, squares) for scoring in scorings.values())
    found: dict[str, float] = {}
    for name, value in zip(scorings, values, strict=True):
        # A callable may give several scores.
        several = value if isinstance(value, Mapping) and name == "score" else {name: value}
        found |= {key: float(item) for key, item in several.items()}
    return found


def _score(scoring: Any, model: Scored, held: HeldOut, squares: Array | None) -> Solver[Any]:
    last, X, name = model.last, model.X, scoring if isinstance(scoring, str) else ""
    if name == _ROW_MEAN:
        total = yield from held.reduce(last._row_scores(X), ValueTotal(held.rows, held.weights))
        return total[0] / held.weight
    if is_regressor(last) and (name in _OF_SQUARES or name == "neg_mean_absolute_error"):
        if squares is None or name not in _OF_SQUARES:
            squares, absolute = yield from held.reduce(
                last._prediction(X), ErrorTotals(held.truth, held.weights)
            )
        return np.mean(_OF_SQUARES[name](squares, held) if name in _OF_SQUARES else -absolute / held.weight)
    if is_classifier(last) and (name.startswith(_OF_CONFUSION) or name == "neg_log_loss"):
        return (yield from _class_score(name, last, X, held))
    if scoring is _own_score:
        # Of the last step: a pipeline's own `score` would come back here.
        return (yield from _called(scoring, last, X, held))
    scorer = get_scorer(scoring)
    if not can_replay(scorer):
        return (yield from _called(scorer, model.whole, held.X, held))
    method = wanted_method(scorer, last)
    if name in _OF_RANKS and _is_long_with_all_classes(last, held) and (folder := shared_scratch(held.X)):
        view, truth = response_view(last, X, method), Labels(held.y.classes, held.truth)
        scores_of, options = Response.of(last, view, method), _OF_RANKS[name]
        return (yield from sorted_area(view, truth, held.weights, folder, held.reduce, scores_of, **options))
    response = yield from held.response(last, X, method)
    return replay(scorer, last, response, held.targets, held.given_weights)


def _is_long_with_all_classes(model: Any, held: HeldOut) -> bool:
    is_long = isinstance(held.rows, RowVector) and isinstance(held.y, Labels)
    return is_long and np.array_equal(model.classes_, held.y.classes)


def _class_score(name: str, model: Any, X: Matrix, held: HeldOut) -> Solver[Any]:
    classes = np.union1d(held.y.classes, model.classes_)
    same = len(classes) == len(held.y.classes)
    truth = held.truth if same else taken(np.searchsorted(classes, held.y.classes), held.truth)
    arguments = truth, held.weights, np.searchsorted(classes, model.classes_), len(classes)
    if name == "neg_log_loss":
        if not hasattr(model, "predict_proba"):
            raise TypeError(
                f"neg_log_loss needs predict_proba, which {type(unwrapped(model)).__name__} lacks"
            )
        return -(yield from held.reduce(model._probabilities(X), LogLossTotal(*arguments))) / held.weight
    counts = yield from held.reduce(model._prediction(X), Confusion(*arguments))
    if name == "accuracy":
        return np.trace(counts) / held.weight
    true, predicted = np.nonzero(counts)
    return replay(get_scorer(name), model, classes[predicted], classes[true], counts[true, predicted])


@dataclass(frozen=True, eq=False)
class _ScorerCall:
    scorer: Any
    estimator: Any
    targets: Array | None
    weights: Array | None
    names: Array | None

    def __call__(self, values: Values, rows: Array) -> Any:
        return self.on(as_foreign_input(values, self.names))

    def on(self, X: Any) -> Any:
        data = (X,) if self.targets is None else (X, self.targets)
        return self.scorer(
            self.estimator, *data, **({} if self.weights is None else {"sample_weight": self.weights})
        )


def _called(scorer: Any, estimator: Any, X: Matrix, held: HeldOut) -> Solver[Any]:
    """A function of (estimator, X, y) gets the rows in memory if they fit, and otherwise a lazy view."""
    call = _ScorerCall(scorer, unwrapped(estimator), held.targets, held.given_weights, X.feature_names)
    size = len(held.rows) * X.shape[1] * X.form.cell_bytes
    if isinstance(estimator, Foreign) or size < held.limit / 4:
        (score,) = yield [OnGatheredRows(X, held.sample, call, "Calling the scorer")]
        return score
    log_taken("Scoring", "a lazy view", f"the rows need {size / 1e6:,.1f} MB, over a quarter of the limit")
    return call.on(X[np.asarray(held.rows)])


def score_of(scoring: Any, estimator: Any, X: Matrix, y: Any, sample_weight: Any) -> dict[str, float]:
    """The scores of a fitted dml estimator on all of `X`, in one pass."""
    y, sample = with_sample(y, sample_weight, X)
    held = HeldOut(X, targets_for(estimator, y, X), sample, Budget.of(X.source).shared_limit)
    scorings = {"score": resolved(scoring, estimator)}
    return drive(scores(scorings, Scored(estimator, estimator, X), held), X, label="score")


def targets_for(estimator: Any, y: Any, X: Matrix) -> Any:
    """`y` as the estimator takes it. Where it takes none, a scorer or a splitter may still want it."""
    targets = estimator._targets(y, X)
    return row_vector(y, "y", X) if targets is None and y is not None else targets


@dataclass(frozen=True)
class Scorer:
    """A scorer with scikit-learn's signature that never loads `X` whole."""

    scoring: Any

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        model = estimator if isinstance(estimator, Estimator) else Foreign(estimator)
        found = score_of(self.scoring, model, model._open_like_fit(X), y, sample_weight)
        return found.get("score", found)
