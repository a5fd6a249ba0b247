"""Indicators of categories."""

from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted, output
from dml.base.inputs import as_matrix
from dml.base.parameters import check_choice, check_flag, check_number
from dml.base.steps import SimpleTransformer, one_pass
from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import FLOAT64, Array
from dml.preprocessing._blocks.distinct import DistinctValues
from dml.preprocessing._blocks.one_hot import HotColumns, OneHot
from dml.preprocessing.categories import INFREQUENT, CodedTable, infrequent, positions_in

_BYTES_PER_CATEGORY = 512


class OneHotEncoder(SimpleTransformer):
    """Replace each column with one indicator for each of its categories. NaN is a category.

    `fit` takes one pass over any chunking, and holds the categories. `transform` reads whole rows. Stored
    matrices hold numbers; in-memory arrays and data frames may hold text.

    Parameters
    ----------
    categories : "auto", or a list with each column's categories
    drop : None, "first", "if_binary", or a list with one category for each column
    sparse_output : bool
    dtype : number type
    handle_unknown : {"error", "ignore", "infrequent_if_exist", "warn"}
    min_frequency : int or float, optional
        Categories with fewer rows, or a smaller share of them, share one column.
    max_categories : int, optional
        The most output columns for each input column, with the shared one.
    feature_name_combiner : "concat" or callable

    Attributes
    ----------
    categories_, infrequent_categories_ : lists with an array for each column (None if none is infrequent)
    drop_idx_ : ndarray of shape (n_features,), or None
    """

    def __init__(
        self,
        *,
        categories: Any = "auto",
        drop: Any = None,
        sparse_output: bool = True,
        dtype: Any = np.float64,
        handle_unknown: str = "error",
        min_frequency: float | None = None,
        max_categories: int | None = None,
        feature_name_combiner: Any = "concat",
    ) -> None:
        self.categories = categories
        self.drop = drop
        self.sparse_output = sparse_output
        self.dtype = dtype
        self.handle_unknown = handle_unknown
        self.min_frequency = min_frequency
        self.max_categories = max_categories
        self.feature_name_combiner = feature_name_combiner

    def _open(self, X: Any) -> Matrix:
        return CodedTable.of(X) or as_matrix(X)

    def _reduction(self, X: Matrix, sample: Sample) -> DistinctValues:
        """Check the parameters, and give what the categories are found from."""
        check_flag(self.sparse_output, "sparse_output")
        check_choice(
            self.handle_unknown, "handle_unknown", ("error", "ignore", "infrequent_if_exist", "warn")
        )
        if not callable(self.feature_name_combiner):
            check_choice(self.feature_name_combiner, "feature_name_combiner", ("concat",))
        if self.min_frequency is not None:
            check_number(self.min_frequency, "min_frequency", strict=True)
        if self.max_categories is not None:
            check_number(self.max_categories, "max_categories", least=1, integer=True)
        for name, words in (("categories", ("auto",)), ("drop", (None, "first", "if_binary"))):
            if (value := getattr(self, name)) is None or isinstance(value, str):
                check_choice(value, name, words)
            elif len(value) != X.shape[1]:
                raise ValueError(f"{name} has {len(value)} entries, but X has {X.shape[1]} features")
        return DistinctValues(Budget.of(X.source).shared_limit // _BYTES_PER_CATEGORY, sample)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return one_pass("distinct values", X, self._reduction(X, ALL_ROWS))

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        reduction = self._reduction(X, sample)
        if isinstance(X, CodedTable):
            coded = zip(X.levels, (yield from ask(X.codes, reduction)), strict=True)
            counted = [(levels[codes.astype(np.intp)], counts) for levels, (codes, counts) in coded]
        else:
            counted = yield from ask(X, reduction)
        if not isinstance(self.categories, str):
            counted = [self._given(number, *found) for number, found in enumerate(counted)]
        self.categories_ = [values for values, _ in counted]
        self._rare = [infrequent(counts, self.min_frequency, self.max_categories) for _, counts in counted]
        self.infrequent_categories_ = [
            values[rare] if rare.any() else None
            for values, rare in zip(self.categories_, self._rare, strict=True)
        ]
        self.drop_idx_ = None
        if self.drop is not None:
            self.drop_idx_ = np.array(list(map(self._dropped, range(X.shape[1]))), dtype=object)
        return Fitted("distinct values")

    def _given(self, number: int, values: Array, counts: Array) -> tuple[Array, Array]:
        given = np.array(self.categories[number], object if values.dtype == object else None)
        if values.dtype.kind == "f":
            given = given.astype(values.dtype)
        if not len(given) or (positions_in(given, given) != np.arange(len(given))).any():
            raise ValueError(f"The categories of column {number} are empty or contain duplicate elements")
        places = positions_in(given, values)
        if self.handle_unknown == "error" and (places < 0).any():
            raise ValueError(f"Found unknown categories {values[places < 0][:5].tolist()} in column {number}")
        return given, np.bincount(places[places >= 0], counts[places >= 0], len(given))

    def _dropped(self, number: int) -> int | None:
        """The position of the category that has no column."""
        rare = self._rare[number]
        if isinstance(self.drop, str):
            return int(rare.argmin()) if self.drop == "first" or (~rare).sum() + rare.any() == 2 else None
        place = int(positions_in(self.categories_[number], np.array([self.drop[number]], object))[0])
        if place < 0 or rare[place]:
            cause = "is not among its categories" if place < 0 else "is infrequent"
            raise ValueError(f"Cannot drop {self.drop[number]!r} from column {number}: it {cause}")
        return place

    def _places(self, number: int) -> Array:
        """Each category's position among the outputs of its column, or -1. The infrequent ones come last."""
        rare = self._rare[number]
        places = np.where(rare, np.count_nonzero(~rare), np.cumsum(~rare) - 1)
        if self.drop_idx_ is None or self.drop_idx_[number] is None:
            return places
        dropped = places[self.drop_idx_[number]]
        return np.where(places == dropped, -1, places - (places > dropped))

    def _labels(self, number: int) -> Array:
        """What each output of a column stands for."""
        places, rare = self._places(number), self._rare[number]
        labels = self.categories_[number][~rare & (places >= 0)]
        return np.array([*labels, INFREQUENT], object) if (places[rare] >= 0).any() else labels

    def _on_unknown(self) -> str:
        if self.handle_unknown in ("error", "warn"):
            return self.handle_unknown
        # An unknown value gives zeros, which would be mistaken for the dropped category.
        return "ignore" if self.drop is None else "warn"

    def _encoding(self, levels: list[Array], texts: list[Array] | None = None) -> OneHot:
        sorted_levels, outputs, unknown, width = [], [], np.full(len(levels), -1, np.int32), 0
        for number, (values, rare) in enumerate(zip(levels, self._rare, strict=True)):
            places, order = self._places(number), np.argsort(values)
            columns = np.where(places < 0, -1, width + places)
            if self.handle_unknown != "ignore" and rare.any():
                unknown[number] = columns[rare][0]
            sorted_levels.append(values[order])
            outputs.append(columns[order])
            width += int(places.max()) + 1
        if not width:
            raise ValueError("Every column has one category, and it is dropped, so the output would be empty")
        joined = np.concatenate(sorted_levels)
        joined = joined.astype(np.int64 if joined.dtype.kind in "bi" else FLOAT64)
        tables = joined, np.cumsum([0, *map(len, levels)]), np.concatenate(outputs).astype(np.int32), unknown
        return OneHot(*tables, self._on_unknown(), width, np.dtype(self.dtype), self.sparse_output, texts)

    def _view(self, X: Matrix) -> Matrix:
        if isinstance(X, CodedTable):
            codes = [X.codes_of(number, known) for number, known in enumerate(self.categories_)]
            return X.codes.then(self._encoding(codes, X.levels), self._output_names(X))
        try:
            levels = [known.astype(FLOAT64) if known.dtype == object else known for known in self.categories_]
        except ValueError:
            raise ValueError("X holds numbers, but the encoder was fitted to text") from None
        return X.then(self._encoding(levels), self._output_names(X))

    def _names_out(self, names: Array) -> Array:
        combine = self.feature_name_combiner if callable(self.feature_name_combiner) else "{}_{!s}".format
        return np.array(
            [combine(name, label) for number, name in enumerate(names) for label in self._labels(number)],
            object,
        )

    def inverse_transform(self, X: Any) -> Any:
        """The categories behind indicators, lazily like `transform`. Zeros give the dropped one, or None."""
        check_is_fitted(self)
        labels = list(map(self._labels, range(self.n_features_in_)))
        edges = np.cumsum([0, *map(len, labels)])
        view = self._open_output(X, edges[-1]).then(HotColumns(edges))
        for number, known in enumerate(self.categories_):
            dropped = None if self.drop_idx_ is None else self.drop_idx_[number]
            if dropped is not None or self.handle_unknown != "error":
                labels[number] = np.append(labels[number], [None] if dropped is None else known[[dropped]])
        dtype = np.result_type(*{part.dtype for part in labels})

        def decoded(positions: Any) -> Any:
            if isinstance(positions, np.ndarray):
                return _decoded(positions, labels, np.diff(edges), dtype)
            return positions.map_blocks(_decoded, labels, np.diff(edges), dtype, meta=np.empty((0, 0), dtype))

        return output(view, decoded, self._input_column_names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags


def _decoded(positions: Array, labels: list[Array], widths: Array, dtype: np.dtype) -> Array:
    """The labels at `positions`. If all zeros stand for a category, that is a column's extra, last label."""
    decoded = np.empty(positions.shape, dtype)
    for number, known in enumerate(labels):
        if len(known) == widths[number] and (positions[:, number] < 0).any():
            raise ValueError(f"A row has only zeros for column {number}, which stand for no category")
        decoded[:, number] = known[positions[:, number]]
    return decoded
