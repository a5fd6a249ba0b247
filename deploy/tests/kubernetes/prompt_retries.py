"""Loaded into the operator, which otherwise waits a minute when it finds that a Pod is not there yet."""

import kopf


@kopf.on.startup()
def retry_promptly(settings, **_):
    settings.execution.default_backoff = 1
