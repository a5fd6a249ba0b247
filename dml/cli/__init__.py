"""The `dml` command: parsing and printing only.

Commands import the library when they run, which keeps --help quick.
"""

import atexit
import gc

import click

import dml
from dml.cli.convert import convert
from dml.cli.cv import cv
from dml.cli.demo import demo
from dml.cli.embed import embed
from dml.cli.errors import PlainErrors
from dml.cli.fit import fit
from dml.cli.info import info
from dml.cli.pca import pca
from dml.cli.predict import predict
from dml.cli.project import project
from dml.cli.select import select
from dml.cli.storage_options import take_storage_options
from dml.cli.transform import transform
from dml.cli.verbose import take_verbose


@click.group(
    "dml",
    cls=PlainErrors,
    commands=[convert, cv, demo, embed, fit, info, pca, predict, project, select, transform],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(dml.__version__, message="dml %(version)s")
def main() -> None:
    """Machine learning on matrices larger than memory. Start with `dml demo`."""
    # Python's last collections would walk every imported library, which takes a sixth of a short run.
    atexit.register(gc.freeze)


take_verbose(main)
for _command in main.commands.values():
    take_storage_options(_command)
    take_verbose(_command)
