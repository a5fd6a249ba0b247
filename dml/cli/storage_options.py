"""`--storage-option`, which every command takes."""

import json
from contextlib import suppress
from copy import deepcopy
from typing import Any

import click

_TEXT_SECTIONS = "headers", "params"


def take_storage_options(command: click.Command) -> None:
    command.params.append(
        click.Option(
            ["--storage-option"],
            metavar="PROTOCOL.NAME=VALUE",
            multiple=True,
            expose_value=False,
            callback=_configure,
            help="For every URL of that protocol, such as s3.anon=true.",
        )
    )


def _configure(context: click.Context, _: click.Parameter, given: tuple[str, ...]) -> None:
    """Add to fsspec's configuration until the command ends."""
    if not given:
        return
    from fsspec import available_protocols
    from fsspec.config import conf

    before = deepcopy(conf)

    @context.find_root().call_on_close
    def restore() -> None:
        conf.clear()
        conf.update(before)

    for option in given:
        key, equals, text = option.partition("=")
        *sections, name = key.split(".")
        if not (equals and sections and all([*sections, name])):
            # It is not quoted, because it may be a secret.
            raise click.BadParameter("expected PROTOCOL.NAME=VALUE, such as s3.anon=true.")
        # fsspec would ignore it, and send the requests elsewhere.
        if sections[0] not in available_protocols():
            raise click.BadParameter("expected PROTOCOL.NAME=VALUE, with a protocol such as s3, gs or https.")
        section = conf
        for part in sections:
            section = section.setdefault(part, {})
            if not isinstance(section, dict):
                raise click.BadParameter(f"{part} already has a value, so {key} cannot be set.")
        section[name] = text if _is_text(sections, name) else _value(text)


def _is_text(sections: list[str], name: str) -> bool:
    """Whether even digits are text."""
    return name.endswith(("key", "key_id", "secret", "password", "profile")) or sections[-1] in _TEXT_SECTIONS


def _value(text: str) -> Any:
    with suppress(ValueError):
        # As text, Python's False would count as true.
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    return text
