"""The `-v` option, which prints dml's log."""

import logging

import click


def take_verbose(command: click.Command) -> None:
    text = "Say which routes are taken and rejected, and how each pass is cut into tasks."
    option = click.Option(
        ["-v", "--verbose"], is_flag=True, expose_value=False, callback=_print_log, help=text
    )
    command.params.append(option)


def _print_log(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    log = logging.getLogger("dml")
    if not wanted or "dml.verbose" in context.meta:
        return
    handler, level = logging.StreamHandler(), log.level
    handler.setFormatter(logging.Formatter("dml: %(message)s"))
    context.meta["dml.verbose"] = True
    log.addHandler(handler)
    log.setLevel(logging.INFO)

    @context.find_root().call_on_close
    def restore() -> None:
        log.removeHandler(handler)
        log.setLevel(level)
