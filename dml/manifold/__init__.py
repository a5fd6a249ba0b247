"""Embeddings that keep distances: classical scaling, stress majorisation and Isomap."""

from dml.manifold.classical import ClassicalMDS
from dml.manifold.isomap import Isomap
from dml.manifold.mds import MDS

__all__ = ["MDS", "ClassicalMDS", "Isomap"]
