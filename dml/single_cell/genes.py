"""Choose genes, by name or by how much they vary."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from dml.base.alignment import read_vector
from dml.base.estimator import Fitted
from dml.base.parameters import check_number
from dml.base.steps import one_pass
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.feature_selection.selector import Selector
from dml.numerics.arrays import Array
from dml.reductions.moments import ColumnMoments
from dml.single_cell._log_counts import Unlogged

_BINS = 20


class SelectGenes(Selector):
    """Keep the given columns, in their stored order. `fit` reads nothing of `X`.

    Parameters
    ----------
    genes : sequence of str, of int or of bool, or a path
        Names, positions or a mask. A path is a stored vector, such as "cells.zarr/var/highly_variable".

    Attributes
    ----------
    support_ : bool ndarray of shape (n_features,)
    """

    def __init__(self, genes: Any) -> None:
        self.genes = genes

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        yield from ()
        self.support_ = _mask_of(read_vector(self.genes, "genes").ravel(), X)
        return Fitted("shape")

    def _mask(self) -> Array:
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _mask_of(genes: Array, X: Matrix) -> Array:
    if genes.dtype.kind == "b":
        if len(genes) != X.shape[1]:
            raise ValueError(
                f"The mask of genes has {len(genes):,} entries, but X has {X.shape[1]:,} columns"
            )
        return genes
    columns = range(X.shape[1]) if genes.dtype.kind in "iuf" else X.feature_names
    if columns is None:
        raise ValueError("X has no column names; give the genes as positions or as a mask")
    wanted = set(genes.tolist())
    if unknown := sorted(wanted.difference(columns)):
        raise ValueError(f"X lacks {len(unknown):,} of the genes: {', '.join(map(repr, unknown[:10]))}")
    return np.array([column in wanted for column in columns])


class HighlyVariableGenes(Selector):
    """Keep the genes that vary most for their mean, given log-normalised expression.

    It is scanpy's `highly_variable_genes` with `flavor="seurat"`. `fit` takes one pass, in memory
    proportional to the number of genes.

    Parameters
    ----------
    n_top_genes : int
        Genes that tie with the last are kept too. Those that do not vary never are.

    Attributes
    ----------
    dispersions_norm_ : ndarray of shape (n_features,)
        The log of variance over mean, standardised among genes of like mean. NaN if the gene does not vary.
    support_ : bool ndarray of shape (n_features,)
    """

    def __init__(self, n_top_genes: int = 2000) -> None:
        self.n_top_genes = n_top_genes

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return one_pass("moments", X.then(Unlogged()), ColumnMoments())

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        check_number(self.n_top_genes, "n_top_genes", least=1, integer=True)
        moments = yield from ask(X.then(Unlogged()), ColumnMoments(sample))
        if moments.rows < 2 or not moments.squares.any():
            raise ValueError(f"No gene varies across the {moments.rows:,} sample(s) of X")
        self.dispersions_norm_ = _dispersions(moments.mean, moments.squares / moments.degrees_of_freedom)
        ranked = np.sort(self.dispersions_norm_[~np.isnan(self.dispersions_norm_)])
        self.support_ = self.dispersions_norm_ >= ranked[-self.n_top_genes :].min(initial=np.inf)
        return Fitted("moments")

    def _mask(self) -> Array:
        return self.support_


def _dispersions(mean: Array, variance: Array) -> Array:
    varies = (variance > 0) & (mean > 0)
    dispersion = np.log(variance[varies] / mean[varies])
    level = np.log1p(np.maximum(mean, 0))
    bins = np.searchsorted(np.linspace(level.min(), level.max(), _BINS + 1)[1:-1], level[varies])
    for number in np.unique(bins):
        values = dispersion[bins == number]
        # A gene that is alone at its level scores 1, as in Seurat.
        dispersion[bins == number] = (
            (values - values.mean()) / (values.std(ddof=1) or 1) if len(values) > 1 else 1
        )
    scores = np.full(len(mean), np.nan)
    scores[varies] = dispersion
    return scores
