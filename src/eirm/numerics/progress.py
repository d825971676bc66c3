"""Progress lines for long work, in a terminal or a notebook. A pipe or a log gets none."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 1.0

_HIDDEN: ContextVar[bool] = ContextVar("hidden", default=False)


@contextmanager
def hidden_progress() -> Iterator[None]:
    """Show no progress of the work inside, which is part of something that shows its own."""
    token = _HIDDEN.set(True)
    try:
        yield
    finally:
        _HIDDEN.reset(token)


def with_progress(outcomes: Iterable[T], n: int) -> Iterable[T]:
    """Show a bar over `n` outcomes, after a second."""
    if not _is_watched():
        return outcomes
    # The text bar works in every notebook; the widget bar warns where ipywidgets is absent.
    from tqdm import tqdm

    return tqdm(outcomes, total=n, delay=_QUIET_SECONDS, leave=False)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Give a function that shows its text on one line, once the work has lasted a second."""
    if not _is_watched():
        yield lambda text: None
        return
    start, line = time.monotonic(), None
    with ExitStack() as stack, hidden_progress():

        def show(text: str) -> None:
            nonlocal line
            seconds = time.monotonic() - start
            if seconds < _QUIET_SECONDS:
                return
            from tqdm import tqdm

            text = f"{text} [{tqdm.format_interval(seconds)}]"
            if line is None:
                line = stack.enter_context(tqdm(desc=text, bar_format="{desc}", leave=False))
            line.set_description_str(text, refresh=False)
            line.update()

        yield show


def _is_watched() -> bool:
    if _HIDDEN.get() or sys.stderr is None:
        return False
    # A notebook's stream is no terminal. A kernel whose stream was redirected has a log.
    return type(sys.stderr).__module__.startswith("ipykernel") or sys.stderr.isatty()
