"""The best columns for many residuals, by number only, when no column panel fits in memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dml.engine.lockstep.stacking import Stackable
from dml.engine.sample import ALL_ROWS, Weights
from dml.engine.view import Form
from dml.linear_model._shared.column_products import ColumnProducts
from dml.linear_model._shared.column_scores import TIE, ColumnQuery, first_best
from dml.numerics.arrays import Array
from dml.storage.block import Block


class RankedColumns(NamedTuple):
    """As `BestColumns`, without the values."""

    winners: Array
    scores: Array
    columns: Array


@dataclass(frozen=True, eq=False)
class TopScores(Stackable[RankedColumns]):
    """One pass over any tiles. Each task holds a product for every vector and column."""

    questions: tuple[ColumnQuery, ...]
    keep: int

    @cached_property
    def _products(self) -> list[ColumnProducts]:
        return [
            ColumnProducts(query.directions(), ALL_ROWS if query.weights is None else Weights(query.weights))
            for query in self.questions
        ]

    def fold(self, state: Any, block: Block) -> list[Any]:
        parts = zip(self._products, state or [None] * len(self.questions), strict=True)
        return [products.fold(part, block) or {} for products, part in parts]

    def seal(self, state: list[Any]) -> list[Any]:
        return list(map(ColumnProducts.seal, self._products, state))

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        return list(map(ColumnProducts.merge, self._products, first, second))

    def finish(self, state: list[Any]) -> list[RankedColumns]:
        answers, ranks = [], []
        for query, products, part in zip(self.questions, self._products, state, strict=True):
            scores = query.scores(*products.finish(part).about(query.centre))
            scores *= query.lengths[:, None]
            scores[:, query.ignored] = 0.0
            winners = first_best(scores)
            best = scores[np.arange(len(winners)), winners]
            won = (best > 0) & (best >= query.floor * (1 - TIE))
            answers.append((np.where(won, winners, -1), best * won))
            ranks.append(np.argsort(np.argsort(-scores.max(axis=0), kind="stable")))
        columns = np.argsort(np.min(ranks, axis=0), kind="stable")[: self.keep]
        columns = np.unique(np.concatenate([columns, *(winners[winners >= 0] for winners, _ in answers)]))
        return [RankedColumns(*answer, columns) for answer in answers]

    def state_bytes(self, form: Form) -> int:
        return sum(8 * (query.direction_count + 4) * form.shape[1] for query in self.questions)

    def gathered_bytes(self, form: Form) -> int:
        # The directions, and the copies of one query's products that `finish` makes.
        counts = [query.direction_count for query in self.questions]
        return 4 * sum(counts) * form.shape[0] + 8 * max(counts) * form.shape[1]
