"""Keep BLAS on one thread: its threads slow small products down and reorder sums."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


class _SharedLimit:
    """The limit belongs to the process, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit = ExitStack()

    def acquire(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._callers += 1

    def release(self) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                self._limit.close()


_LIMIT = _SharedLimit()


@contextmanager
def single_thread() -> Iterator[None]:
    """Limit BLAS to one thread inside a ``with`` block or a decorated function.

    Blocks may be nested, and may overlap in several threads.
    """
    _LIMIT.acquire()
    try:
        yield
    finally:
        _LIMIT.release()
