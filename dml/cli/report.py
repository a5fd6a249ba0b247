"""`--report`"""

import functools
from dataclasses import dataclass
from typing import Any

import click

import dml
from dml.cli.options import Command
from dml.cli.printing import without_credentials


@dataclass(frozen=True)
class Page:
    """Where the report goes, if one is wanted."""

    path: str | None
    title: str

    def written(self, result: dict[str, Any], model: Any, **pictured: Any) -> dict[str, Any]:
        """Write the page about `model` and the command's `result`, and return the result with its place."""
        if self.path is None:
            return result
        tables = {key: rows for key, rows in result.items() if isinstance(rows, list) and _is_table(rows)}
        facts = {
            key: value
            for key, value in without_credentials(result).items()
            if key not in tables and key != "report"
        }
        dml.plotting.write_report(
            model,
            self.path,
            title=self.title,
            facts={
                key: value.tolist() if hasattr(value, "tolist") else value for key, value in facts.items()
            },
            tables={key.upper() if key == "cv" else key.capitalize(): rows for key, rows in tables.items()},
            overwrite=True,
            **pictured,
        )
        return {**result, "page": self.path}


def _is_table(rows: list[Any]) -> bool:
    return all(isinstance(row, dict) for row in rows)


def report_option(command: Command) -> Command:
    """The command gets `page`. What would stop the page from being written is refused before the work."""

    @click.option("--report", "path", metavar="FILE.html", help="Also write a page of pictures and tables.")
    @functools.wraps(command)
    def run(path: str | None, **options: Any) -> Any:
        title = ""
        if path is not None:
            from dml.storage.fs.extras import require
            from dml.storage.fs.redaction import without_secrets
            from dml.storage.output.report_file import check_page

            require("matplotlib", "--report")
            check_page(path, overwrite=options["overwrite"])
            name = without_secrets(options["source"]).rstrip("/").rpartition("/")[2]
            title = f"dml {click.get_current_context().info_name}: {name}"
        return command(page=Page(path, title), **options)

    return run
