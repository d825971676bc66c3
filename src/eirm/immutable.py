"""Keep a frozen result from being edited through the frames and arrays that it returns."""

from collections.abc import Callable
from dataclasses import fields
from typing import Generic, TypeVar, cast

import numpy as np
import pandas as pd

_Value = TypeVar("_Value")
_Class = TypeVar("_Class", bound=type)

# From pandas 3, a shallow copy copies its data as soon as it is written to.
_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


def protected(value: _Value) -> _Value:
    """Return a copy of a frame, series, list or dict, or a read-only view of an array.

    >>> protected(np.zeros(2)).flags.writeable
    False
    """
    if isinstance(value, np.ndarray):
        if not value.flags.writeable:
            return value
        view = value.view()
        view.flags.writeable = False
        return cast(_Value, view)
    if isinstance(value, (pd.DataFrame, pd.Series)):
        return cast(_Value, value.copy(deep=not _COPY_ON_WRITE))
    if isinstance(value, dict):
        return cast(_Value, {key: protected(entry) for key, entry in value.items()})
    if isinstance(value, list):
        return cast(_Value, [protected(entry) for entry in value])
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return cast(_Value, tuple(protected(entry) for entry in value))
    return value


def protect_fields(cls: _Class) -> _Class:
    """Make every field of a frozen dataclass return its value `protected`.

    >>> from dataclasses import dataclass
    >>> @protect_fields
    ... @dataclass(frozen=True)
    ... class Result:
    ...     table: pd.DataFrame
    >>> result = Result(pd.DataFrame({"p": [0.5]}))
    >>> table = result.table
    >>> table.loc[0, "p"] = 0.0
    >>> result.table["p"].tolist()
    [0.5]
    """
    for field in fields(cls):
        setattr(cls, field.name, _protected_field(field.name))
    return cls


class protected_cache(Generic[_Value]):
    """Like `functools.cached_property`, but each read returns the value `protected`."""

    def __init__(self, compute: Callable[..., _Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        if instance is None:
            return cast(_Value, self)
        cache, key = vars(instance), f"_{self._compute.__name__}"
        if key not in cache:
            cache[key] = self._compute(instance)
        return protected(cache[key])


def _protected_field(name: str) -> property:
    def read(instance: object) -> object:
        return protected(instance.__dict__[name])

    # Only __init__ gets here: a frozen dataclass refuses assignment before it looks for a setter.
    def initialize(instance: object, value: object) -> None:
        instance.__dict__[name] = protected(value) if isinstance(value, np.ndarray) else value

    return property(read, initialize)
