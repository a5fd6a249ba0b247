import pickle

from dml.engine.tasks import spare_memory
from dml.engine.tasks.workspaces import Workspaces


def workspace_on_a_worker(lent):
    with pickle.loads(pickle.dumps(Workspaces(1, lent))).reading({}) as reading:
        return reading.workspace


def test_a_worker_keeps_buffers_between_passes_only_if_the_client_would():
    assert workspace_on_a_worker([]) is workspace_on_a_worker([])
    assert workspace_on_a_worker(None) is not workspace_on_a_worker(None)


def test_passes_at_the_same_time_share_no_buffers():
    with pickle.loads(pickle.dumps(Workspaces(1, []))).reading({}) as reading:
        assert workspace_on_a_worker([]) is not reading.workspace


def test_an_idle_worker_lets_its_buffers_go(monkeypatch):
    monkeypatch.setattr(spare_memory, "KEPT_SECONDS", 0)
    first = workspace_on_a_worker([])
    spare_memory._expiry.join()
    assert workspace_on_a_worker([]) is not first
