"""The one way that kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` to run without the GIL.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    """
    return _compiled(function, {"reassoc", "contract"})


def exact_kernel(function: Callable[..., Any]) -> Any:
    """As `kernel`, but arithmetic is done as written, so it rounds alike wherever it is called from."""
    return _compiled(function, False)


class _OptionalCache(FunctionCache):
    """numba's own cache fails the call that compiled a kernel if the disk or the quota is full."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._indexes = f"*.{function.__name__}-*.nbi"

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            # numba writes the index first, which may now point to the code of an earlier version.
            with suppress(OSError):
                for index in Path(self.cache_path).glob(self._indexes):
                    index.unlink(missing_ok=True)


def _compiled(function: Callable[..., Any], fastmath: set[str] | bool) -> Any:
    compiled: Any = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    with suppress(RuntimeError):  # A read-only install has nowhere to keep the cache.
        # What `cache=True` does. numba has no public way to choose the class, and kernels call each
        # other, so no wrapper could catch the error.
        compiled._cache = _OptionalCache(function)
    return compiled


@kernel
def _nothing() -> None:
    pass


# numba imports most of itself at the first call of any kernel. Inside a pass, that would hold the GIL for
# half a second while the other threads wait, and its memory would fall outside the plan.
_nothing()
