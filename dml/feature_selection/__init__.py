"""Score columns, and keep the best."""

from dml.feature_selection.correlation import correlation_scan

__all__ = ["correlation_scan"]
