"""Repeat a request whose failure may pass, for a bounded time."""

import errno
import time
from collections.abc import Callable
from itertools import count
from typing import Any, TypeAlias

from dml.storage.fs.redaction import failure, without_secrets

# Says what really happened, and whether another attempt may succeed.
Judge: TypeAlias = Callable[[BaseException], tuple[BaseException, bool]]

# The seconds before each further attempt.
_PAUSES = 0.1, 0.4, 1.6, 3.2
# No further attempt starts later than this after the first.
_PATIENCE_SECONDS = 60


def attempt(call: Callable[[], Any], url: str, given: Any, judge: Judge) -> Any:
    """The result of `call`, or an OSError that quotes no secret of `url` and `given`."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for turn in count():
        try:
            return call()
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            cause, may_pass = judge(error)
            explained = failure(f"A request to {without_secrets(url)} failed", cause, given)
        # Raised here, it does not carry the original as its context.
        if not may_pass or turn == len(_PAUSES) or time.monotonic() > deadline:
            raise explained
        time.sleep(_PAUSES[turn])


def final_failure(error: BaseException) -> tuple[BaseException, bool]:
    return error, False


def s3_failure(error: BaseException) -> tuple[BaseException, bool]:
    """botocore has repeated the request, but not if its answer broke off."""
    from s3fs.core import S3_RETRYABLE_ERRORS

    is_throttled = getattr(error, "errno", None) == errno.EBUSY
    return error, is_throttled or isinstance(error, S3_RETRYABLE_ERRORS)


def web_failure(error: BaseException) -> tuple[BaseException, bool]:
    import aiohttp

    # When it asks for a size, fsspec reports every failure as an absent file.
    while isinstance(error, FileNotFoundError) and isinstance(error.__cause__, aiohttp.ClientError | OSError):
        error = error.__cause__
    if isinstance(error, aiohttp.ClientResponseError):
        kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
        answer = kinds.get(error.status, OSError)(f"HTTP status {error.status}, {error.message}")
        return answer, error.status >= 500 or error.status in (408, 429)
    is_passing = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | TimeoutError)
    return error, is_passing and not isinstance(error, aiohttp.ClientSSLError)
