"""Frames of any library as pandas frames."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Protocol, TypeAlias

import pandas as pd

from eirm.errors import DataError
from eirm.responses.labels import number_repeats, text_index


class ColumnarFrame(Protocol):
    """A Polars or Arrow frame."""

    @property
    def schema(self) -> object: ...


Frame: TypeAlias = pd.DataFrame | ColumnarFrame | Mapping[str, object]
PropertyTable: TypeAlias = Frame | pd.Series | str | PathLike[str]


def as_pandas(frame: object) -> pd.DataFrame:
    """Return a pandas, Polars or Arrow frame, or a dict of columns, as a pandas frame.

    Categorical, enum and dictionary columns keep the order of their levels. A pandas frame is
    returned as it is, not copied.

    >>> as_pandas({"y": [0, 1]}).shape
    (2, 1)
    """
    if isinstance(frame, pd.DataFrame):
        return frame
    if type(frame).__module__.partition(".")[0] == "polars" and hasattr(frame, "lazy"):
        # Column by column, because Polars' own conversion needs pyarrow.
        columns = frame.lazy().collect().get_columns()
        return pd.DataFrame({column.name: _from_polars(column) for column in columns}, copy=False)
    if hasattr(frame, "to_pandas") and hasattr(frame, "schema"):
        return frame.to_pandas()
    if isinstance(frame, dict):
        try:
            return pd.DataFrame(frame)
        except ValueError as error:
            raise DataError(f"The dict is not a table of equally long columns: {error}") from error
    raise DataError(
        f"Expected a pandas, Polars or Arrow frame, not {type(frame).__name__}. "
        "To read a file, use eirm.read_responses."
    )


def with_distinct_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with its repeated column names told apart."""
    names = text_index(frame.columns.to_flat_index())
    return frame if names.is_unique else frame.set_axis(number_repeats(names.tolist()), axis=1)


def _from_polars(column: Any) -> Any:
    kind = column.dtype.base_type().__name__
    if kind == "Enum":
        codes = column.to_physical().cast(int).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, column.dtype.categories.to_list(), ordered=True)
    if kind == "Categorical":
        return pd.Categorical(column.to_numpy())
    return column.to_numpy()
