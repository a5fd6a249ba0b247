"""The classes and functions that a saved model may name, and the names that it uses for them."""

import dataclasses
import inspect
from importlib import import_module
from typing import Any

import numpy as np

import dml

_BUILTIN_TYPES = {f"builtins.{kind.__name__}": kind for kind in (bool, int, float, str, object)}
# The private classes that a model may hold, and their modules. Models store the bare name, so a class may
# move, but its name and fields are part of the format.
_RECORDS = {
    "Distortion": "dml.random_projection._sampled_pairs",
    "KernelFunction": "dml._kernels.kernel_functions",
    "StoredRows": "dml.neighbors._search.stored_rows",
    "Tree": "dml.tree._kernels.tree",
}


def name_of(thing: Any) -> str | None:
    """The public name of a class or function that models may hold; None for anything else."""
    short = getattr(thing, "__name__", None)
    package, _, rest = (getattr(thing, "__module__", None) or "").partition(".")
    homes = ["numpy", "builtins", "sklearn.pipeline", "sklearn.model_selection"]
    if package == "dml":
        # The likeliest module goes first, which spares importing the others.
        modules = sorted(dml._MODULES, key=lambda module: module != rest.partition(".")[0])
        homes = ["dml", *(f"dml.{module}" for module in modules), "record"]
        if dataclasses.is_dataclass(thing):
            homes = ["dml", "record"]
    return next((f"{home}.{short}" for home in homes if find(f"{home}.{short}") is thing), None)


def find(name: str) -> Any:
    """What `name_of` gave this name to, or None. A name can never make dml import a module of its choice."""
    home, _, short = name.rpartition(".")
    if home == "builtins":
        return _BUILTIN_TYPES.get(name)
    if home == "record":
        return getattr(import_module(_RECORDS[short]), short) if short in _RECORDS else None
    if home == "numpy":
        thing = vars(np).get(short)
        is_scalar_type = isinstance(thing, type) and issubclass(thing, np.generic)
        return thing if is_scalar_type or isinstance(thing, np.ufunc) else None
    if home == "dml":
        # Not its functions: a model must not be able to write files.
        thing = getattr(dml, short) if short[:1].isupper() and short in dml.__all__ else None
        return thing if is_record(thing) else None
    if name == "sklearn.pipeline.Pipeline" or home == "sklearn.model_selection":
        thing = _exported(home, short)
        return thing if home == "sklearn.pipeline" or is_splitter(thing) else None
    if home in (f"dml.{module}" for module in dml._MODULES):
        return _exported(home, short)
    return None


def is_record(kind: Any) -> bool:
    """Whether `kind` is a dataclass or a named tuple."""
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))


def distribution(name: Any) -> Any:
    """SciPy's family of distributions of that name, or None."""
    stats = import_module("scipy.stats")
    family = vars(stats).get(name) if isinstance(name, str) else None
    return family if isinstance(family, stats.rv_continuous | stats.rv_discrete) else None


def is_splitter(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "get_n_splits") and not inspect.isabstract(kind)


def _exported(home: str, short: str) -> Any:
    module = import_module(home)
    return getattr(module, short, None) if short in module.__all__ else None
