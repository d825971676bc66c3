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
    """Base of every error that eirm raises.

    Examples
    --------
    >>> import eirm
    >>> try:
    ...     eirm.simulate(100, 10, model="4pl")
    ... except eirm.EirmError as error:
    ...     print(type(error).__name__)
    OptionError
    """


class DataError(EirmError, ValueError):
    """The data cannot be used as they are.

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> eirm.fit("Anger ~ item + (1|id)", long)
    Traceback (most recent call last):
    eirm.errors.DataError: The response Anger has the values 11, 12, ...
    """


class FormulaError(EirmError, ValueError):
    """A formula cannot be read or evaluated.

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> eirm.fit("r2 ~ item + (1|id", long)
    Traceback (most recent call last):
    eirm.errors.FormulaError: This bracket is never closed. ...
    """


class OptionError(EirmError, ValueError):
    """An argument has a value that the function does not take.

    Examples
    --------
    >>> import eirm
    >>> eirm.simulate(100, 10, model="4pl")
    Traceback (most recent call last):
    eirm.errors.OptionError: Unknown model '4pl'. Did you mean '3pl'? ...
    """


class NotIdentifiedError(EirmError, ValueError):
    """The data hold no information on what was asked for.

    Examples
    --------
    >>> import eirm
    >>> eirm.cfa(eirm.simulate(100, 2, seed=1))
    Traceback (most recent call last):
    eirm.errors.NotIdentifiedError: A factor needs three items that vary, ...
    """


class TooLargeError(EirmError):
    """The job is past a stated size limit, or past this machine's memory.

    Examples
    --------
    >>> import eirm
    >>> eirm.simulate(10**9, 100)
    Traceback (most recent call last):
    eirm.errors.TooLargeError: An exam of 1,000,000,000 persons by 100 items is past the limits ...
    """


class EirmWarning(UserWarning):
    """Base of every warning that eirm gives.

    Examples
    --------
    To make a fit stop at any of them:

    >>> import warnings
    >>> import eirm
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", eirm.EirmWarning)
    ...     model = eirm.fit("r2 ~ item + (1|id)", eirm.datasets.verbal_aggression())
    """


class PersonalMessage(str):
    """A warning or a note that names persons, with the wording that a saved model keeps."""

    anonymous: str

    @classmethod
    def of(cls, template: str, names: str) -> "PersonalMessage":
        """Put the part that names persons in the place of ``{}``, where it can be left out."""
        message = cls(template.format(names))
        message.anonymous = template.format("")
        return message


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
def explaining_lack_of_memory() -> Iterator[None]:
    """Decorate a public function, so that a machine too small for a job gives a clear error.

    It belongs on the outermost call. Further in, a `TooLargeError` may lead to a simpler model,
    and that choice must not depend on the machine.
    """
    try:
        yield
    except MemoryError as error:
        raise TooLargeError(
            "This machine ran out of memory. Free some, or take a part of the persons or the "
            "items, as with responses.select(...)."
        ) from error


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
