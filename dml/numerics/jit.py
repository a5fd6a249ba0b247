"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` to run without the GIL.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    """
    return _compiled(function, {"reassoc", "contract"})


def exact_kernel(function: Callable[..., Any]) -> Any:
    """As `kernel`, but arithmetic is done as written, so it rounds alike wherever it is called from."""
    return _compiled(function, False)


def _compiled(function: Callable[..., Any], fastmath: set[str] | bool) -> Any:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # A read-only install has nowhere to keep the cache.
        return numba.njit(**options)(function)


@kernel
def _nothing() -> None:
    pass


# numba imports most of itself at the first call of any kernel. Inside a pass, that would hold the GIL for
# half a second while the other threads wait, and its memory would fall outside the plan.
_nothing()
