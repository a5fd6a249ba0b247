"""Histogram trees on values that are binned to one byte.

Weights and weighted targets are whole numbers held in float64. Their sums are exact in any order, so a tree
does not depend on how its rows were cut into blocks.
"""
