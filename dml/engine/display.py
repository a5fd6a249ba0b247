"""Values as text and as HTML tables, for terminals, notebooks and pages."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

_SIZES = frozenset({"bytes", "bytes_read", "bytes_resumed", "memory"})
_SHAPES = frozenset({"shape", "chunks", "output_shape"})


def cell_text(key: str, value: Any) -> str:
    """The key tells sizes in bytes, shapes and times from other numbers."""
    if value is None:
        return "-"
    if key in _SIZES and isinstance(value, int):
        power = min((len(str(value)) - 1) // 3, 4)
        return f"{value / 1000**power:.4g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={cell_text(name, item)}" for name, item in value.items()) or "-"
    if isinstance(value, list | tuple):
        return (" x " if key in _SHAPES else ", ").join(cell_text("", item) for item in value)
    if isinstance(value, float):
        return f"{value:.2f}" if key == "seconds" else f"{value:.6g}"
    return f"{value:,}" if type(value) is int else str(value)


def facts_html(title: str, facts: Mapping[str, Any]) -> str:
    """A row for each fact that has a value."""
    rows = "".join(
        f"<tr>{_cell('th', key)}{_cell('td', cell_text(key, value))}</tr>"
        for key, value in facts.items()
        if value is not None
    )
    return f"<table><thead><tr>{_cell('th', title, span=2)}</tr></thead><tbody>{rows}</tbody></table>"


def _cell(tag: str, text: str, side: str = "left", span: int = 1) -> str:
    return f'<{tag} colspan="{span}" style="text-align:{side}">{escape(text)}</{tag}>'


def table_html(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows that have the same keys. Numbers are aligned right."""
    sides = {key: "left" if isinstance(value, str) else "right" for key, value in rows[0].items()}

    def line(tag: str, texts: Mapping[str, str]) -> str:
        return f"<tr>{''.join(_cell(tag, texts[key], side) for key, side in sides.items())}</tr>"

    body = "".join(line("td", {key: cell_text(key, row[key]) for key in sides}) for row in rows)
    return f"<table><thead>{line('th', {key: key for key in sides})}</thead><tbody>{body}</tbody></table>"
