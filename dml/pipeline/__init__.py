"""Chains of estimators, whose steps see each other's output as lazy views."""

from dml.pipeline.pipeline import Pipeline, make_pipeline

__all__ = ["Pipeline", "make_pipeline"]
