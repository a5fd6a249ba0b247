"""Fewer columns at nearly the same distances, with no pass to fit."""

from sklearn.random_projection import johnson_lindenstrauss_min_dim

from dml.random_projection.projections import (
    GaussianRandomProjection,
    OrthogonalRandomProjection,
    SparseRandomProjection,
)
from dml.random_projection.quality import distortion

__all__ = [
    "GaussianRandomProjection",
    "OrthogonalRandomProjection",
    "SparseRandomProjection",
    "distortion",
    "johnson_lindenstrauss_min_dim",
]
