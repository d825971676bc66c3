"""How a DIF table is shown: which rows, on what scale, and what each grade looks like."""

import numpy as np
import pandas as pd

from eirm.differential import DIFResult
from eirm.errors import OptionError, check_choice
from eirm.plots.drawing.canvas import GREY, ORANGE, RED, Properties, expect, shortened_apart

GRADES: dict[str, tuple[str, Properties]] = {
    "A": ("A negligible", {"color": GREY, "marker": "o", "markerfacecolor": "white"}),
    "B": ("B moderate", {"color": ORANGE, "marker": "s", "markeredgecolor": "#7A5500"}),
    "C": ("C large", {"color": RED, "marker": "D", "markeredgecolor": "black"}),
    "": ("not graded", {"color": GREY, "marker": "."}),
}
_VALUES = ["estimate", "ci_low", "ci_high"]


def expect_kind(result: DIFResult, kind: str) -> None:
    """Raise an `OptionError` unless `result` is of items, or of bundles, as `kind` says."""
    name, other = ("dif", "dbf") if kind == "item" else ("dbf", "dif")
    expect(result, DIFResult, f"eirm.{name}")
    if result.kind != kind:
        raise OptionError(f"This is a result of eirm.{other}. Draw it with plots.{other}.")


def pick(table: pd.DataFrame, column: str, wanted: object) -> pd.DataFrame:
    """Keep the rows with one of the values `wanted` in `column`, or all rows for None."""
    if wanted is None:
        return table
    values = wanted if isinstance(wanted, list) else [wanted]
    for value in values or [values]:
        check_choice("focal group" if column == "focal" else column, value, table[column].unique())
    return table[table[column].isin(values)]


def chosen_rows(result: DIFResult, method: object, focal: object) -> pd.DataFrame:
    """Return the table's rows for some methods and focal groups, with "" for no grade."""
    table = pick(pick(result.table, "method", method), "focal", focal)
    return table.assign(grade=table["grade"].fillna("").astype(str))


def on_one_scale(result: DIFResult, table: pd.DataFrame) -> tuple[pd.DataFrame, str | None]:
    """Return the rows that can share an axis, and its unit; None is the scale of grades.

    On that scale every method's B begins at 1 and its C at 2. If a method has no such cuts, only
    the methods with the first one's unit are kept.
    """
    units = table["method"].map({label: run.method.unit for label, run in result.runs.items()})
    if units.nunique() == 1 or table["b"].isna().any():
        table = table[units == units.iloc[0]]
        if table.groupby(result.kind)["b"].nunique(dropna=False).max() > 1:
            table = table.assign(b=np.nan, c=np.nan)
        return table, units.iloc[0]
    values, b, c = table[_VALUES].to_numpy(float), table[["b"]].to_numpy(), table[["c"]].to_numpy()
    sizes = np.abs(values)
    steps = np.minimum(sizes, b) / b + np.clip((sizes - b) / (c - b), 0, 1)
    scaled = np.sign(values) * (steps + np.maximum(sizes - c, 0) / b)
    return table.assign(**dict(zip(_VALUES, scaled.T, strict=True)), b=1.0, c=2.0), None


def directions(result: DIFResult, table: pd.DataFrame) -> tuple[str, str]:
    """Say whom the low and the high end of an axis of estimates favour."""
    focal = table["focal"].unique()
    low, high = shortened_apart([result.reference, focal[0] if len(focal) == 1 else "focal"], 16)
    return f"← favours {low}", f"favours {high} →"


def series_name(table: pd.DataFrame, keys: dict[str, object]) -> str:
    """Name one series by those of its `keys` that vary in `table`."""
    return ", ".join(str(value) for column, value in keys.items() if table[column].nunique() > 1)
