"""Kernels and distances, and the coordinates that follow from them."""
