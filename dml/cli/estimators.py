"""The table of estimators that commands can name, and their parameters as text. Nothing is evaluated."""

import ast
import difflib
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import click

import dml

_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "nan": float("nan")}


def _public() -> Iterator[tuple[str, Any]]:
    """One module at a time, so that a search can stop before it imports them all."""
    for module in sorted(dml._MODULES, key=lambda module: module != "linear_model"):
        home = getattr(dml, module)
        yield from ((name, getattr(home, name)) for name in home.__all__)


def _estimators() -> Iterator[tuple[str, Any]]:
    return ((name, kind) for name, kind in _public() if isinstance(kind, type) and hasattr(kind, "fit"))


def find_estimator(name: str) -> Any:
    """The class of that name, in any case."""
    found = next((kind for known, kind in _estimators() if known.lower() == name.lower()), None)
    if found is None:
        known = {known.lower(): known for known, _ in _estimators()}
        close = [known[match] for match in difflib.get_close_matches(name.lower(), known)]
        hint = (
            f"Did you mean {' or '.join(close)}?"
            if close
            else f"Choose from {', '.join(sorted(known.values()))}."
        )
        raise click.UsageError(f"There is no estimator {name!r}. {hint}")
    return found


def build_model(text: str, settings: Iterable[str]) -> Any:
    """`Ridge` or `Ridge(alpha=2)`; several, with commas, make a pipeline. `settings` are `name=value`."""
    nodes = _parse(text)
    if nodes is None or not all(isinstance(node, ast.Name | ast.Call) for node in nodes):
        raise click.UsageError(f"MODEL must be like Ridge or StandardScaler,Ridge, not {text!r}.")
    given = {name: _one_value(name, value) for name, value in map(_assignment, settings)}
    if len(nodes) > 1:
        model = dml.pipeline.make_pipeline(*map(_construct, nodes))
    else:
        # Some parameters have no default, so the constructor gets them.
        own = {name: given.pop(name) for name in list(given) if "__" not in name}
        model = _construct(nodes[0], **own)
    _require_parameters(model, given)
    return model.set_params(**given)


def build_grid(model: Any, lines: Iterable[str]) -> dict[str, list[Any]]:
    """From lines of `name=a,b,c`."""
    grid: dict[str, list[Any]] = {}
    for name, text in map(_assignment, lines):
        nodes = _parse(text)
        values = (
            [_one_value(name, part) for part in text.split(",")]
            if nodes is None
            else [_value(name, node) for node in nodes]
        )
        grid.setdefault(name, []).extend(values)
    _require_parameters(model, grid)
    return grid


def _require_parameters(model: Any, names: Iterable[str]) -> None:
    known = model.get_params()
    for name in names:
        if name not in known:
            raise click.UsageError(
                f"{type(model).__name__} has no parameter {name!r}. It has {', '.join(known)}."
            )


def _assignment(line: str) -> tuple[str, str]:
    name, _, value = line.partition("=")
    if not name.strip() or not value.strip():
        raise click.UsageError(f"{line!r} is not NAME=VALUE.")
    return name.strip().replace("-", "_"), value.strip()


def _parse(text: str) -> list[ast.expr] | None:
    """The expressions between the commas."""
    try:
        node = ast.parse(f"[{text}]", mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return node.elts if isinstance(node, ast.List) and node.elts else None


def _one_value(parameter: str, text: str) -> Any:
    nodes = _parse(text)
    if nodes is None:
        return text
    values = [_value(parameter, node) for node in nodes]
    return values[0] if len(values) == 1 else values


def _value(parameter: str, node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        return _construct(node)
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(_value(parameter, item) for item in node.elts)
    if isinstance(node, ast.Name):
        return _word(parameter, node)
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node).replace(" ", "")


def _word(parameter: str, node: ast.Name) -> Any:
    if node.id.lower() in _WORDS:
        return _WORDS[node.id.lower()]
    if parameter.endswith("func"):
        import numpy as np

        ufunc = vars(np).get(node.id)
        return ufunc if isinstance(ufunc, np.ufunc) else dict(_public()).get(node.id, node.id)
    names_estimator = node.id[0].isupper() and any(node.id == name for name, _ in _estimators())
    return _construct(node) if names_estimator else node.id


def _construct(node: ast.expr, **settings: Any) -> Any:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    kind = find_estimator(ast.unparse(call.func))
    named = {str(keyword.arg): _value(str(keyword.arg), keyword.value) for keyword in call.keywords}
    signature = inspect.signature(kind)
    ordered = [_value("", argument) for argument in call.args]
    try:
        signature.bind(*ordered, **named | settings)
    except TypeError as error:
        raise click.UsageError(
            f"{kind.__name__}: {error}. It has {', '.join(signature.parameters)}."
        ) from None
    return kind(*ordered, **named | settings)
