"""How a command ends: one line on stderr and an exit status, with no traceback."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from dml.cli.printing import printable
from dml.storage.fs.redaction import without_secrets

_BAD_INPUT = (ValueError, TypeError, OSError, MemoryError, ImportError)


class Stopped(KeyboardInterrupt):
    """A signal to end. As a KeyboardInterrupt, it gets the same cleanup as Ctrl-C."""

    def __init__(self, number: int) -> None:
        self.number = number


class PlainErrors(click.Group):
    """A group whose commands fail in one line."""

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:
        try:
            with _signals_as_interrupts(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
                status = super().main(*args, **{**kwargs, "standalone_mode": False})
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            status = error.exit_code
        except click.ClickException as error:
            context = getattr(error, "ctx", None)
            hint = f" See '{context.command_path} --help'." if context else ""
            _say(f"error: {error.format_message()}{hint}")
            status = error.exit_code
        except (click.Abort, KeyboardInterrupt) as error:
            _say("interrupted")
            status = 128 + getattr(error.__cause__ or error, "number", signal.SIGINT)
        except Exception as error:
            if os.environ.get("DML_TRACEBACK"):
                raise
            if isinstance(error, _BAD_INPUT) and str(error):
                _say(f"error: {error}")
            else:
                _say(f"error: {type(error).__name__}: {error} (DML_TRACEBACK=1 shows where)")
            status = 1
        sys.exit(status or 0)


def _say(message: str) -> None:
    message = without_secrets(message)
    click.echo(f"dml: {printable(' '.join(map(str.strip, message.splitlines())))}", err=True)


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    def stop(number: int, _frame: Any) -> None:
        raise Stopped(number)

    # A signal that is ignored, as under nohup, stays ignored.
    numbers = [
        number
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(number) == signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
