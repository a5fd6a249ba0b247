import json

import numpy as np
import pytest
from click.testing import CliRunner

import dml
from dml.cli import main


class Command:
    """Runs `dml` in this process. Arguments are split at spaces."""

    def __call__(self, line):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def json(self, line):
        return json.loads(self(f"{line} --json"), parse_constant=lambda name: pytest.fail(f"{name} in JSON"))

    def error(self, line, status=1):
        """The one line that the command fails with."""
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert (result.exit_code, result.stdout) == (status, "")
        (message,) = result.stderr.splitlines()
        assert message.startswith("dml: error: ")
        return message


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()


@pytest.fixture
def values(tmp_path):
    """The matrix in in.zarr, whose rows are r0, r1, ... and whose columns are a to f."""
    values = np.random.default_rng(0).normal(size=(60, 6)) * [9, 5, 3, 2, 1, 0.5] + 7
    rows = [f"r{number}" for number in range(60)]
    dml.write(values, tmp_path / "in.zarr", row_names=rows, feature_names=list("abcdef"))
    return values
