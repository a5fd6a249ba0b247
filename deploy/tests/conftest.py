"""Tests against real Slurm, MPI, Kubernetes and S3: `deploy/tests/isolated pytest deploy/tests`.

The scripts `.ci/install-*` install the programs. A missing program fails its tests.
"""

import shutil
import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl", "ib"))]:
        pytest.exit("These tests start servers. Run them under deploy/tests/isolated.", returncode=2)


@pytest.fixture(scope="session")
def program():
    """The path of a program that must be installed."""

    def find(name):
        return shutil.which(name) or pytest.fail(f"{name} is not on PATH; see .ci/install-*", pytrace=False)

    return find
