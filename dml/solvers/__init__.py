"""Algorithms as generators that ask for reductions and never read data."""
