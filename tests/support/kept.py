"""Look at a fit's kept copy between its passes."""

from unittest import mock

from dml.engine.kept import processes
from dml.engine.kept.copy import KeptCopy


def tiles_on_workers(client):
    """How many tiles each worker keeps."""

    def count(dask_worker):
        caches = list(processes._caches.items())
        return sum(len(cache.keys()) for (_, address), cache in caches if address == dask_worker.address)

    return client.run(count)


def after_pass(number, action):
    """Call `action` once, when so many passes have ended."""
    note, ended = KeptCopy.note_pass, []

    def noting(*given):
        note(*given)
        ended.append(None)
        if len(ended) == number:
            action()

    return mock.patch.object(KeptCopy, "note_pass", noting)
