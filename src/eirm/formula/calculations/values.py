"""The values that a calculation passes between its functions."""

from collections.abc import Hashable
from typing import TypeAlias

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.errors import DataError, FormulaError
from eirm.formula.contrasts import Contrasts
from eirm.formula.factors import Factor

Scalar: TypeAlias = bool | int | float | str | None
Constant: TypeAlias = Scalar | Floats | list["Constant"] | dict[Hashable, "Constant"] | Contrasts
"""A value that is the same for all rows."""

Value: TypeAlias = pd.Series | pd.DataFrame | Factor | Constant
"""Only a Series, a DataFrame or a `Factor` has an entry for each row. An array never has."""

CallState: TypeAlias = dict[str, Floats | pd.Index]
"""What one call, such as ``scale(x)``, estimated from the fitted rows. Empty until then."""

State: TypeAlias = dict[str, CallState]
"""The state of each call in a variable, by the call's text."""


def has_rows(value: Value) -> bool:
    """Whether a value has an entry for each row."""
    return isinstance(value, pd.Series | pd.DataFrame | Factor)


def numbers(value: Value) -> pd.Series | Floats:
    """A value ready for arithmetic: in floats, which neither wrap around nor add up as booleans."""
    if isinstance(value, pd.Series) and value.dtype.kind not in "biuf":
        name = "A factor" if value.name is None else f"Column {value.name!r}"
        raise FormulaError(f"{name} is not numeric. Convert it with pandas.to_numeric.")
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.astype(float)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise FormulaError("Only numbers can be calculated with.")
    return array.astype(float)[()]


def vector(value: Value) -> Floats:
    """One numeric column as an array."""
    values = np.asarray(numbers(value))
    if values.ndim != 1:
        raise FormulaError("This takes one column.")
    return values


def check_comparable(value: Value) -> None:
    """Refuse NaN, which a comparison would turn into False unnoticed."""
    if np.any(pd.isna(value)):
        raise DataError("A value to be compared is nan, as the logarithm of a negative number is.")


def truth(value: Value) -> pd.Series | Bools:
    """A value as booleans. As in R, every number but zero is true."""
    numeric = numbers(value)
    check_comparable(numeric)
    return numeric != 0


def whole_number(name: str, value: float, least: int, most: int) -> int:
    """Check an argument that counts something."""
    if not isinstance(value, int | float) or not least <= value <= most or value != int(value):
        raise FormulaError(f"{name} must be a whole number from {least:,} to {most:,}.")
    return int(value)
