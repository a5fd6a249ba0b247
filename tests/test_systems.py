import runpy
import sys

import pytest

import dml


@pytest.mark.parametrize("system", ["win32", "cygwin", "freebsd14"])
def test_an_unsupported_system_is_refused_at_import(monkeypatch, system):
    monkeypatch.setattr(sys, "platform", system)
    with pytest.raises(ImportError, match=f"Linux and macOS, not on {system}"):
        runpy.run_path(dml.__file__)


def test_macos_is_not_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert runpy.run_path(dml.__file__)["__version__"] == dml.__version__
