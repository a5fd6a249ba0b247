"""Exact nearest neighbours, and the nearest class centroid."""

from dml.neighbors.centroid import NearestCentroid
from dml.neighbors.predictors import KNeighborsClassifier, KNeighborsRegressor
from dml.neighbors.search import NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestCentroid", "NearestNeighbors"]
