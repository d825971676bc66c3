"""Threads go over blocks of persons, and BLAS stays on one.

BLAS's own threads slow small products down and reorder sums. Blocks are cut without regard to the
number of threads, and their results are taken in order, so the digits never depend on it.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from math import ceil, inf
from numbers import Integral
from typing import TypeVar, cast

import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

from eirm.errors import OptionError

Block = TypeVar("Block")
Result = TypeVar("Result")
Other = TypeVar("Other")

#: Fewer blocks do not repay the start of the threads.
_FEWEST_BLOCKS = 4
#: Nor do fewer rows.
_LONG_TABLE = 100_000
#: By default. More would mostly wait for Python's interpreter lock.
_MOST_THREADS = 4

_THREADS: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def threads(n: int) -> Iterator[None]:
    """Set the number of threads that large fits use, inside a ``with`` block.

    Without it, they use ``OMP_NUM_THREADS`` if that is set, and else the available cores, up to
    four. Replications that run side by side (`n_jobs`) take one thread each. The results are the
    same to the last digit for any number.

    Parameters
    ----------
    n : int
        The number of threads, from 1 up.

    Returns
    -------
    context manager

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> with eirm.threads(1):
    ...     model = eirm.fit("r2 ~ 0 + item + (1|id)", long)
    >>> round(model.llf, 1)
    -4036.9
    """
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
        raise OptionError(f"The number of threads must be a whole number from 1 up, not {n!r}.")
    token = _THREADS.set(int(n))
    try:
        yield
    finally:
        _THREADS.reset(token)


def thread_count() -> int:
    """Return the number of threads that `map_blocks` may use here."""
    # The variable may list a count for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    from_environment = int(outermost) if outermost.isdecimal() else 0
    return _THREADS.get() or from_environment or min(_cores(), _MOST_THREADS)


def cut(length: int, size: int) -> list[slice]:
    """Cut a range into equal blocks of at most `size`, which two or four threads share evenly.

    >>> [(block.start, block.stop) for block in cut(10, 4)]
    [(0, 2), (2, 5), (5, 7), (7, 10)]
    """
    count = ceil(length / size)
    if count > 2:
        count = min(_MOST_THREADS * ceil(count / _MOST_THREADS), length)
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]


def map_blocks(
    function: Callable[[Block], Result], blocks: Iterable[Block], *, n_rows: float = inf
) -> Iterator[Result]:
    """Yield ``function(block)`` for each block in order, working a few ahead on threads.

    The function must write to nothing that another block uses: add the results up in the loop that
    takes them. A block should take a millisecond or more, in NumPy calls on large arrays, which
    release the interpreter lock. ``@`` keeps it if the product has few entries, however long their
    sums are, and ``np.dot`` does not. Inside a threaded block, further calls take no threads.
    Where a small model has many blocks too, `n_rows` tells its size.
    """
    blocks = iter(blocks)
    first = list(islice(blocks, _FEWEST_BLOCKS))
    count = thread_count() if len(first) == _FEWEST_BLOCKS and n_rows >= _LONG_TABLE else 1
    if count == 1:
        return map(function, chain(first, blocks))
    return _on_threads(function, chain(first, blocks), count)


def side_by_side(
    first: Callable[[], Result], second: Callable[[], Other], *, n_rows: int
) -> tuple[Result, Other]:
    """Do two independent jobs on a table, at the same time if it is long enough for that to pay."""
    if n_rows < _LONG_TABLE or thread_count() == 1:
        return first(), second()
    one, other = _on_threads(lambda job: job(), iter([first, second]), 2)
    return cast(Result, one), cast(Other, other)


def _on_threads(
    function: Callable[[Block], Result], blocks: Iterator[Block], count: int
) -> Iterator[Result]:
    from concurrent.futures import Future, ThreadPoolExecutor

    def run(block: Block) -> Result:
        with threads(1):
            return function(block)

    def oldest_result() -> Result:
        """Sooner than wait, work on the blocks that no thread has begun."""
        for place, (future, block) in enumerate(started):
            if not started[0][0].done() and future.cancel():
                started[place] = Future(), block
                try:
                    started[place][0].set_result(run(block))
                except Exception as error:  # it is raised in its turn, as on one thread
                    started[place][0].set_exception(error)
        return started.pop(0)[0].result()

    # The caller is one of the threads. A pool that outlived the call would hang after a fork.
    pool = ThreadPoolExecutor(count - 1, thread_name_prefix="eirm")
    started: list[tuple[Future[Result], Block]] = []
    try:
        for block in blocks:
            # The context carries NumPy's `errstate`.
            started.append((pool.submit(copy_context().run, run, block), block))
            if len(started) > 3 * count:
                yield oldest_result()
        while started:
            yield oldest_result()
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _cores() -> int:
    from joblib import cpu_count  # it knows of containers' quotas

    return int(cpu_count())


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def _giving_up_control() -> AbstractContextManager[object]:
    """Return a block after which another thread may change the limit that was set in it.

    From threadpoolctl 3.8, only the thread that set OpenBLAS's limit can change it, until that
    thread leaves a ``with`` block of limits. This one holds no library, so it undoes nothing.
    """
    return _controller().select(user_api=[]).limit()


class _SharedLimit:
    """The limit belongs to the process, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit = ExitStack()

    def acquire(self) -> None:
        with self._lock:
            if self._callers == 0:
                with _giving_up_control():
                    limit = _controller().limit(limits=1, user_api="blas")
                self._limit.callback(limit.restore_original_limits)
            self._callers += 1

    def release(self) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                with _giving_up_control():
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
