import pytest
import tenacity

from dml.storage.fs import retrying
from tests.support.web import serving


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves `tmp_path`. Retries do not pause."""
    monkeypatch.setattr(retrying, "_PAUSES", tenacity.wait_none())
    with serving(tmp_path) as running:
        yield running
