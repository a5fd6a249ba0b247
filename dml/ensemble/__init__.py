"""Estimators made of other estimators."""

__all__: list[str] = []
