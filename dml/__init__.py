"""Machine learning on matrices larger than memory."""

import sys
from importlib import import_module
from typing import Any

__version__ = "0.2.0"

if sys.platform not in ("linux", "darwin"):
    raise ImportError(f"dml runs on Linux and macOS, not on {sys.platform}. On Windows, install it in WSL 2.")

# Imported on first use, so that `import dml` and `dml --help` do not wait for Dask and scikit-learn.
_HOMES = {
    "Matrix": "dml.engine.matrix",
    "Plan": "dml.engine.report",
    "Report": "dml.engine.report",
    "concat": "dml.io.concatenating",
    "convert": "dml.io.converting",
    "load": "dml.io.models.save_load",
    "open": "dml.io.opening",
    "plan": "dml.base.estimator",
    "save": "dml.io.models.save_load",
    "start_cluster": "dml.launch.starting",
    "write": "dml.io.writing",
}
_MODULES = (
    "climate",
    "decomposition",
    "ensemble",
    "feature_selection",
    "genomics",
    "impute",
    "kernel_approximation",
    "kernel_ridge",
    "linalg",
    "linear_model",
    "manifold",
    "metrics",
    "model_selection",
    "neighbors",
    "pipeline",
    "preprocessing",
    "random_projection",
    "single_cell",
    "tree",
)

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    # Saved models may name what `_MODULES` export, and must not reach functions that write files.
    if name in (*_MODULES, "plotting"):
        return import_module(f"dml.{name}")
    raise AttributeError(f"module 'dml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES, "plotting"])
