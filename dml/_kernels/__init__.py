"""Kernel methods, and the landmarks that stand for the rows."""
