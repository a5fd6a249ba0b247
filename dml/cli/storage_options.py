"""`--storage-option`, which every command takes."""

import json
from contextlib import suppress
from copy import deepcopy
from typing import Any

import click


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
        section = conf
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = _value(text)


def _value(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text
