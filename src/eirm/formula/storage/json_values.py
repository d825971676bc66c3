"""Labels and numbers as JSON types, and back, with their types and every digit.

None, booleans, integers, text, finite floats and lists stand for themselves. Any other value is
an object with one key, which names its type.
"""

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import TypeAlias, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.errors import DataError

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
_T = TypeVar("_T")

#: What reading a value of the wrong type, shape or size can raise.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def to_json_value(value: object) -> Json:
    """Write a label, a list or Index of labels, or an array of floats with JSON's types alone.

    Parameters
    ----------
    value
        Labels may be numbers, booleans, text, bytes, dates, times, durations, periods, intervals
        and tuples of these.

    Returns
    -------
    What ``json.dumps(..., allow_nan=False)`` accepts and `from_json_value` restores.

    Examples
    --------
    >>> to_json_value([1, 1.0, ("a", float("inf"))])
    [1, 1.0, {'tuple': ['a', {'float': 'inf'}]}]
    """
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    elif isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [to_json_value(entry) for entry in value]
        case tuple():
            return {"tuple": to_json_value(list(value))}
        case np.ndarray():
            return {
                "array": [list(value.shape), to_json_value(value.astype(float).ravel().tolist())]
            }
        case pd.Index():
            return {"objects" if value.dtype == object else "labels": to_json_value(value.tolist())}
    return _special_label(value)


def _special_label(value: object) -> Json:
    match value:
        case pd.Interval():
            return {"interval": to_json_value([value.left, value.right, value.closed])}
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case dt.datetime():
            zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
            return {"timestamp": [value.isoformat(), zone]}
        case dt.date():
            return {"date": value.isoformat()}
        case dt.time():
            return {"time": value.isoformat()}
        case dt.timedelta():
            return {"nanoseconds": pd.Timedelta(value).value}
        case Decimal():
            return {"decimal": str(value)}
        case bytes():
            return {"bytes": value.hex()}
    raise DataError(
        f"The label {value!r} is a {type(value).__name__}, which cannot be saved. "
        "Convert its column to text and fit again."
    )


def from_json_value(stored: Json) -> object:
    """Restore what `to_json_value` wrote. Nothing in `stored` is run or imported.

    Parameters
    ----------
    stored
        As from ``json.loads``.

    Returns
    -------
    The value, with its type.

    Examples
    --------
    >>> from_json_value({"date": "2026-05-04"})
    datetime.date(2026, 5, 4)
    """
    try:
        return _restore(stored)
    except DAMAGE as error:
        raise DataError(f"A stored value is damaged: {error}") from None


def expect(value: object, kind: type[_T]) -> _T:
    """Return a stored value if it has the right type."""
    if not isinstance(value, kind):
        raise TypeError(f"a {type(value).__name__} stands in the place of a {kind.__name__}")
    return value


def _restore(stored: Json) -> object:
    if isinstance(stored, list):
        return [_restore(entry) for entry in stored]
    if not isinstance(stored, dict):
        return stored
    ((kind, content),) = stored.items()
    return _READERS[kind](_restore(content))


def _array(shape: list[int], values: list[float]) -> Floats:
    if None in values:
        raise ValueError("a number is missing")
    return np.array(values, float).reshape(shape)


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    moment = pd.Timestamp(expect(text, str))
    # ZoneInfo only looks in the time zone database; pandas would also take the path of a file.
    return moment if zone is None else moment.tz_convert(ZoneInfo(zone))


_READERS: dict[str, Callable[..., object]] = {
    "float": float,
    "tuple": lambda entries: tuple(expect(entries, list)),
    "array": lambda parts: _array(*parts),
    "labels": lambda labels: pd.Index(labels, tupleize_cols=False),
    "objects": lambda labels: pd.Index(labels, dtype=object, tupleize_cols=False),
    "interval": lambda parts: pd.Interval(*parts),
    "period": lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    "timestamp": lambda parts: _timestamp(*parts),
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "nanoseconds": pd.Timedelta,
    "decimal": Decimal,
    "bytes": bytes.fromhex,
}
