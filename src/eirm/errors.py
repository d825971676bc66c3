"""The errors and the warning that eirm raises, and the wording they share."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from difflib import get_close_matches
from itertools import islice

_COLLECTED: ContextVar[list[str] | None] = ContextVar("eirm_warnings", default=None)
_FILTERS_LOCK = threading.RLock()


class EirmError(Exception):
    """Base of every error that eirm raises."""


class DataError(EirmError, ValueError):
    """The data cannot be used as they are."""


class FormulaError(EirmError, ValueError):
    """A formula cannot be read or evaluated."""


class OptionError(EirmError, ValueError):
    """An argument has a value that the function does not take."""


class NotIdentifiedError(EirmError, ValueError):
    """The data hold no information on what was asked for."""


class TooLargeError(EirmError):
    """The job is past a stated size limit."""


class EirmWarning(UserWarning):
    """Base of every warning that eirm gives."""


def warn(message: str) -> None:
    """Give an `EirmWarning` that points at the caller's own line, outside this package."""
    collected = _COLLECTED.get()
    if collected is not None:
        collected.append(message)
        return
    inside = os.path.dirname(__file__) + os.sep, contextlib.__file__  # the latter as a decorator
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EirmWarning, stacklevel=level)


@contextlib.contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Gather the messages that this thread passes to `warn`, in place of showing them.

    Python's warning filters are shared by all threads, so they are not touched.

    >>> with collect_warnings() as messages:
    ...     warn("Few clusters.")
    >>> messages
    ['Few clusters.']
    """
    messages: list[str] = []
    token = _COLLECTED.set(messages)
    try:
        yield messages
    finally:
        _COLLECTED.reset(token)


@contextlib.contextmanager
def ignore_library_warnings(category: type[Warning], module: str = "") -> Iterator[None]:
    """Silence another library's warnings of one `category`, from modules that match `module`.

    Threads take turns, since two that overlapped would restore each other's filters. The filter
    applies to every thread while it lasts, so it must be too narrow to match an `EirmWarning`.
    """
    with _FILTERS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=category, module=module)
        yield


def listing(values: Iterable[object], most: int = 8) -> str:
    """Name the first few values and count the rest.

    >>> listing(["a", 2, "c"], most=2)
    "'a', 2 and 1 more"
    """
    rest = iter(values)
    shown = ", ".join(repr(str(v)) if isinstance(v, str) else str(v) for v in islice(rest, most))
    more = sum(1 for _ in rest)
    return f"{shown} and {more:,} more" if more else shown


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """Say that `name` is not among `known`, with the nearest match.

    >>> unknown("column", "gendr", ["id", "Gender"])
    "Unknown column 'gendr'. Did you mean 'Gender'? Choose from 'id', 'Gender'."
    """
    known = list(known)
    folded = {str(value).casefold(): value for value in known}
    near = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {listing([folded[near[0]]])}?" if near else ""
    choices = f"Choose from {listing(known, most=20)}." if known else "There are none."
    return f"Unknown {kind} {listing([name])}.{hint} {choices}"


def check_choice(kind: str, value: object, choices: Iterable[object]) -> None:
    """Raise an `OptionError` unless `value` is one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise OptionError(unknown(kind, value, choices))
