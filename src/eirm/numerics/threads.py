"""Keep BLAS on one thread: its threads slow small products down and reorder sums."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_thread() -> Iterator[None]:
    """Limit BLAS to one thread inside a ``with`` block or a decorated function."""
    with _controller().limit(limits=1, user_api="blas"):
        yield
