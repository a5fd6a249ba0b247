"""Loaded pieces of a matrix. Code above storage calls their operations, whatever their kind."""

from dml.storage.block.base import Block
from dml.storage.block.errors import NonFiniteError
from dml.storage.block.sparse import SparseBlock

__all__ = ["Block", "NonFiniteError", "SparseBlock"]
