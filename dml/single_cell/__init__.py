"""The usual steps from counts to principal components, and their results in an AnnData store."""

from dml.single_cell.genes import HighlyVariableGenes, SelectGenes
from dml.single_cell.normalizing import LogNormalizer
from dml.single_cell.results import add_pca

__all__ = ["HighlyVariableGenes", "LogNormalizer", "SelectGenes", "add_pca"]
