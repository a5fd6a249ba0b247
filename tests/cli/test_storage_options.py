import shutil

import click
import fsspec.config
import pytest

from dml.cli import main
from dml.cli.storage_options import take_storage_options
from tests.support.web import serving


@pytest.fixture
def site(values, tmp_path):
    with serving(tmp_path) as running:
        running.answer = lambda path, query: None if query == "sig=signature99" else 403
        yield running


def test_every_command_takes_them(run):
    assert all("--storage-option" in run(f"{name} --help") for name in main.commands)


def test_they_reach_the_file_system_for_one_command(run, site):
    assert run.json(f"info {site.url}/in.zarr --storage-option http.params.sig=signature99")["shape"] == [
        60,
        6,
    ]
    assert "http" not in fsspec.config.conf
    message = run.error(f"info {site.url}/in.zarr --storage-option http.params.sig=hunter2")
    assert "403" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("option", ["hunter2", "secret=hunter2", "s3.=hunter2", "aws.secret=hunter2"])
def test_a_malformed_one_is_not_repeated(run, option):
    message = run.error(f"info in.zarr --storage-option {option}", status=2)
    assert "PROTOCOL.NAME=VALUE" in message
    assert "hunter2" not in message


def test_nothing_printed_or_stored_holds_a_secret(run, site, tmp_path):
    def signed(name):
        return f"{site.url}/{name}?sig=signature99".replace("://", "://me:hunter2@")

    shown = run(f"pca {signed('in.zarr')} -k 2 -o out")
    shown += run(f"transform {signed('out')} {signed('in.zarr')} -o scores.zarr")
    shown += run(f"info {signed('out')}")
    shown += run.error(f"predict {signed('out')} {signed('in.zarr')} -o labels.zarr")
    shown += run.error(f"info in.zarr {signed('in.zarr')}", status=2)
    shutil.rmtree(tmp_path / "in.zarr")
    shown += run.error(f"pca {signed('in.zarr')} -k 2 -o other")
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert not [secret for secret in (b"hunter2", b"signature99") if secret in shown.encode() + stored]


def test_values_have_the_type_that_was_meant():
    command = click.command()(lambda: dict(fsspec.config.conf["s3"]))
    take_storage_options(command)
    given = ["anon=False", "secret=12345678", "key=1e5", "config_kwargs.read_timeout=5"]
    found = command.main([f"--storage-option=s3.{option}" for option in given], standalone_mode=False)
    assert found == {"anon": False, "secret": "12345678", "key": "1e5", "config_kwargs": {"read_timeout": 5}}
