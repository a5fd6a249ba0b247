"""Repeat a request whose failure may be temporary, for a bounded time."""

import errno
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_after_delay, wait_exponential

from dml.storage.fs.redaction import failure, without_secrets


class Diagnosis(NamedTuple):
    # What went wrong, where a library has wrapped or mislabelled it.
    cause: BaseException
    is_temporary: bool


Diagnose: TypeAlias = Callable[[BaseException], Diagnosis]

_ATTEMPTS = 5
# 0.1, 0.4, 1.6 and 3.2 seconds.
_PAUSES = wait_exponential(multiplier=0.1, exp_base=4, max=3.2)
# A failure later than this after the first attempt began is final.
_PATIENCE_SECONDS = 60


def attempt(call: Callable[[], Any], url: str, given: Any, diagnose: Diagnose) -> Any:
    """The result of `call`, or an OSError that quotes no secret of `url` or of the options in `given`."""
    retrying = Retrying(
        retry=retry_if_exception(lambda error: diagnose(error).is_temporary),
        wait=_PAUSES,
        stop=stop_after_attempt(_ATTEMPTS) | stop_after_delay(_PATIENCE_SECONDS),
        reraise=True,
    )
    try:
        return retrying(call)
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        explained = failure(f"A request to {without_secrets(url)} failed", diagnose(error).cause, given)
    # Outside the handler, so that it does not carry the original error, which may quote credentials.
    raise explained


def final_failure(error: BaseException) -> Diagnosis:
    return Diagnosis(error, False)


def s3_failure(error: BaseException) -> Diagnosis:
    """botocore retries requests itself, but not those whose answer breaks off while it is being read."""
    from s3fs.core import S3_RETRYABLE_ERRORS

    is_throttled = getattr(error, "errno", None) == errno.EBUSY
    return Diagnosis(error, is_throttled or isinstance(error, S3_RETRYABLE_ERRORS))


def gcs_failure(error: BaseException) -> Diagnosis:
    """gcsfs retries requests itself. It tells a 403 from other failures only by the message."""
    is_forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")
    is_refused = is_forbidden or getattr(error, "code", None) == 401
    return final_failure(PermissionError(str(error)) if is_refused else error)


def web_failure(error: BaseException) -> Diagnosis:
    import aiohttp

    # When it asks for a size, fsspec reports every failure as an absent file.
    while isinstance(error, FileNotFoundError) and isinstance(error.__cause__, aiohttp.ClientError | OSError):
        error = error.__cause__
    if isinstance(error, aiohttp.ClientResponseError):
        kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
        answer = kinds.get(error.status, OSError)(f"HTTP status {error.status}, {error.message}")
        return Diagnosis(answer, error.status >= 500 or error.status in (408, 429))
    is_broken = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | TimeoutError)
    return Diagnosis(error, is_broken and not isinstance(error, aiohttp.ClientSSLError))
