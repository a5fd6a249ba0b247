"""Fitting linear models to what is in memory."""
