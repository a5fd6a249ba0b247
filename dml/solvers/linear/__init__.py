"""Least squares, ridge and the lasso."""
