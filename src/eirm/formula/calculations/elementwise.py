"""Operators and functions whose value on a row depends on that row alone."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.errors import DataError, FormulaError, listing
from eirm.formula.calculations.values import Scalar, Value, check_comparable, numbers, truth
from eirm.formula.factors import complete_factor, is_in, positions

_TYPES = {
    "float": float, "float64": float, "int": np.int64, "int64": np.int64, "bool": bool, "str": str,
    "category": "category",
}  # fmt: skip


def unary(function: Callable[..., Value]) -> Callable[..., Value]:
    """A function of one number, in double precision."""
    return lambda x: function(numbers(x))


def binary(function: Callable[..., Value]) -> Callable[..., Value]:
    """A function of two numbers, in double precision."""
    return lambda x, y: function(numbers(x), numbers(y))


def from_ufunc(ufunc: np.ufunc) -> Callable[..., Value]:
    """A ufunc that takes its inputs and nothing else, so that no array can be its ``out``."""
    if any(loop.startswith("d" * ufunc.nin + "->") for loop in ufunc.types):
        return unary(ufunc) if ufunc.nin == 1 else binary(ufunc)
    if ufunc.nin == 1:
        return lambda x: ufunc(_integers(x))
    return lambda x, y: ufunc(_integers(x), _integers(y))


def _integers(x: Value) -> Value:
    """The input of a ufunc that takes no floats. Booleans stay, as ``np.invert`` needs them."""
    if np.asarray(x).dtype.kind == "b":
        return x
    values = numbers(x)
    if np.any(values % 1 != 0):
        raise FormulaError("This function takes whole numbers.")
    return values.astype(np.int64)


def negative(x: Value) -> Value:
    """A minus sign. A whole number stays one, since it may be a level or a position."""
    return -x if type(x) is int else -numbers(x)


def positive(x: Value) -> Value:
    """A plus sign."""
    return x if type(x) is int else numbers(x)


def both(x: Value, y: Value) -> Value:
    """``&``."""
    return truth(x) & truth(y)


def either(x: Value, y: Value) -> Value:
    """``|``."""
    return truth(x) | truth(y)


def negation(x: Value) -> Value:
    """``!``."""
    return np.logical_not(truth(x))


def ordering(relation: Callable[..., Value]) -> Callable[..., Value]:
    """A comparison such as ``<``."""

    def compare(x: Value, y: Value) -> Value:
        check_comparable(x)
        check_comparable(y)
        return relation(x, y)

    return compare


def equal(x: Value, y: Value) -> Value:
    """``==``. As in R, the level 1 equals the text '1'."""
    check_comparable(x)
    check_comparable(y)
    if not isinstance(x, pd.Series):
        x, y = y, x
    if isinstance(x, pd.Series) and (x.dtype.kind == "O" or isinstance(y, str)):
        if isinstance(y, pd.Series):
            return x.astype(object) == y.astype(object)
        return is_in(x, y)
    return operator.eq(x, y)


def log(x: Value, base: Value = np.e) -> Value:
    """The logarithm, natural unless a base is given."""
    return np.log(numbers(x)) / np.log(numbers(base))


def rounded(x: Value, digits: int = 0, *, decimals: int = 0) -> Value:
    """Round to R's `digits` or NumPy's `decimals`."""
    return np.round(numbers(x), int(digits or decimals))


def pmin(*x: Value) -> Value:
    """The smallest of several values in each row."""
    return reduce(np.minimum, map(numbers, x))


def pmax(*x: Value) -> Value:
    """The largest of several values in each row."""
    return reduce(np.maximum, map(numbers, x))


def clip(x: Value, lower: Value = None, upper: Value = None) -> Value:
    """Move values into a range, either end of which may be open."""
    x = x if lower is None else pmax(x, lower)
    return x if upper is None else pmin(x, upper)


def between(x: Value, left: Value, right: Value) -> Value:
    """Whether a value lies in a range, its ends included."""
    at_most = ordering(operator.le)
    return both(at_most(left, x), at_most(x, right))


def ifelse(test: Value, yes: Value, no: Value) -> Value:
    """`yes` where the test holds, and `no` elsewhere."""
    # NumPy would copy a text into every row; as an object, it is shared.
    yes, no = (np.asarray(v, object if isinstance(v, str) else None) for v in (yes, no))
    return np.where(truth(test), yes, no)


def cbind(*x: Value, **named: Value) -> Floats:
    """Columns side by side. A single number is repeated."""
    columns = [np.asarray(numbers(value)) for value in (*x, *named.values())]
    rows = max((len(column) for column in columns if column.ndim), default=1)
    return np.column_stack([c if c.ndim else np.full(rows, c) for c in columns])


def contained(x: pd.Series, values: Sequence[Scalar]) -> Bools:
    """R's ``%in%``."""
    return is_in(x, values)


def dummy(x: pd.Series, level: Scalar) -> Floats:
    """One where a factor has this level, and zero elsewhere."""
    return is_in(x, [level]).astype(float)


def astype(x: pd.Series, dtype: str) -> pd.Series:
    """pandas' conversion, to a few plain types."""
    if not isinstance(dtype, str) or dtype not in _TYPES:
        raise FormulaError(f"astype takes one of {listing(_TYPES)}.")
    return x.astype(_TYPES[dtype])


def mapped(x: pd.Series, mapping: Mapping[Hashable, Scalar]) -> pd.Series:
    """Look each value up in a dictionary, which must hold them all."""
    if not isinstance(mapping, Mapping):
        raise FormulaError("map takes a dictionary, as in g.map({'a': 0, 'b': 1}).")
    given = complete_factor(x)
    at = positions(given.levels, pd.Index(list(mapping)))[given.codes]
    if at.min() < 0:
        absent = given.levels[np.unique(given.codes[at < 0])]
        raise DataError(f"The dictionary leaves out {listing(absent)}. Add them.")
    return pd.Series(list(mapping.values())).take(at).reset_index(drop=True)


def replaced(x: pd.Series, old: Scalar | dict[Hashable, Scalar], new: Scalar = None) -> pd.Series:
    """Replace some values, given as a dictionary or as old and new, and keep the others."""
    changes = old if isinstance(old, dict) else dict.fromkeys(np.array(old, object).ravel(), new)
    return mapped(x, {level: changes.get(level, level) for level in complete_factor(x).levels})
