"""What decides the behaviour of a function, class or module, for a digest.

Installed code is known by its name and release. The user's may have been edited, or may read other values.
"""

import dis
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

Code = type | FunctionType | MethodType | ModuleType | CodeType

# Their versions can be trusted. Any other package may be the user's own, installed again after an edit.
_RELEASED = frozenset({"dask", "dml", "numba", "numpy", "pandas", "scipy", "sklearn", "zarr"})
_INSTALLED = frozenset({"site-packages", "dist-packages"})


def code_parts(value: Code) -> list[Any]:
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, getattr(value, "co_exceptiontable", None)]
    if isinstance(value, ModuleType):
        # Any of its names may be looked up.
        return [value.__name__, _release(value.__name__) or _members(value)]
    if isinstance(value, type):
        content = _release(value.__module__) or (_members(value), value.__bases__)
        return [value.__module__, value.__qualname__, content]
    # A decorator copies `__module__` from the function that it wraps.
    release = _release(value.__globals__.get("__name__", ""))
    parts: list[Any] = [value.__module__, value.__qualname__, value.__defaults__, value.__kwdefaults__]
    parts.append([_held(cell) for cell in value.__closure__ or ()])
    if release:
        return [*parts, release, value.__code__.co_firstlineno]
    return [*parts, value.__code__, vars(value), _used_by(value)]


def _members(owner: type | ModuleType) -> list[tuple[str, Any]]:
    """Less Python's own records, which change as it runs."""
    named = [(name, _unwrapped(member)) for name, member in vars(owner).items()]
    return [
        (name, member)
        for name, member in named
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    ]


def _unwrapped(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget, member.fset
    if isinstance(member, cached_property):
        return member.func
    return member.__func__ if isinstance(member, classmethod | staticmethod) else member


def _used_by(function: FunctionType) -> list[Any]:
    """The globals, the modules' members and the surroundings that it names."""
    codes, space = list(_with_inner(function.__code__)), function.__globals__
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    named = [(name, space[name]) for name in names if name in space]
    named += [("import", module) for code in codes for module in _imported(code, space)]
    used: list[Any] = []
    seen: list[ModuleType] = []
    for name, member in named:
        if not isinstance(member, ModuleType) or _release(member.__name__):
            used.append((name, member))
        elif member not in seen:
            seen.append(member)
            found = [(f"{name}.{part}", vars(member)[part]) for part in names if part in vars(member)]
            # A module with no member named is used whole.
            if found and "getattr" not in names:
                named += found
            else:
                used.append((name, member))
    if "environ" in names or "getenv" in names:
        used.append(sorted(os.environ.items()))
    return [*used, sys.argv if "argv" in names else None]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _imported(code: CodeType, space: dict[str, Any]) -> Iterator[ModuleType]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield __import__(step.argval, space, None, members.argval, level.argval)


def _held(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _release(module: str) -> str | None:
    """What tells one installation of a package from another; None for the user's own code."""
    name = module.partition(".")[0]
    package = sys.modules.get(name)
    if package is None or name in ("__main__", "__mp_main__"):
        return None
    if name in _RELEASED:
        return str(package.__version__)
    place = getattr(package, "__file__", None) or next(iter(getattr(package, "__path__", ())), "")
    if _INSTALLED.intersection(Path(place).parts):
        return f"{getattr(package, '__version__', '')} {_sources_digest(place)}"
    is_python = not place or Path(place).is_relative_to(sysconfig.get_path("stdlib"))
    return "python" if is_python and name in sys.stdlib_module_names else None


@cache
def _sources_digest(place: str) -> str:
    path, total = Path(place), hashlib.sha256()
    path = path.parent if path.stem == "__init__" else path
    for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
        total.update(file.read_bytes())
    return total.hexdigest()
