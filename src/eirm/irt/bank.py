"""Read known item parameters: from a mapping, an item table or a fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from eirm.errors import OptionError, check_choice, listing
from eirm.irt.bank_files import by_item, open_bank
from eirm.model.presets import FORMATS
from eirm.responses import Responses
from eirm.results.result import GLMMResult
from eirm.simulation.checks import numbers

#: The columns of a table agree if they do to this much, as after rounding to two decimals.
_ROUNDING = 0.05


@dataclass(frozen=True)
class KnownItem:
    """What is known of an item. None is unknown.

    Attributes
    ----------
    b
        A value for each step.
    format, scores
        The model that the values belong to, and the scores of its categories.
    """

    name: str
    slope: float | None = None
    b: tuple[float, ...] | None = None
    c: float | None = None
    format: str | None = None
    scores: tuple[int, ...] | None = None


@dataclass(frozen=True)
class KnownValues:
    """What is known of each item on the form, and the constant D to report a with."""

    items: tuple[KnownItem, ...]
    scaling: float


def read_fixed(
    responses: Responses, fixed: object, parameters: str, scaling: float | None
) -> KnownValues:
    """Read the `fixed` argument.

    Parameters
    ----------
    parameters
        Those of a, b and c that a mapping may name. A table is read whole.
    scaling
        The constant D, if the user gave one. Otherwise it is a table's own, or 1.
    """
    if fixed is None or isinstance(fixed, Mapping):
        return _from_mapping(responses, fixed or {}, parameters, scaling or 1.0)
    fixed = open_bank(fixed)
    table = fixed.item_table() if isinstance(fixed, GLMMResult) else fixed
    if not isinstance(table, pd.DataFrame):
        raise OptionError(
            'fixed must be a model, an item table, the path of either, or a mapping: {"c": 0.2}.'
        )
    table = by_item(table)
    known = known_items(table if table.index.nlevels > 1 else _on_form(responses, table), scaling)
    items = {name: KnownItem(name) for name in responses.items} | {i.name: i for i in known.items}
    return KnownValues(tuple(items.values()), known.scaling)


def _from_mapping(
    responses: Responses, fixed: Mapping[str, object], parameters: str, scaling: float
) -> KnownValues:
    items = {name: KnownItem(name) for name in responses.items}
    for parameter, given in fixed.items():
        check_choice("item parameter", parameter, parameters)
        if isinstance(given, pd.Series):
            given = _on_form(responses, given).to_dict()
        by_item = given.items() if isinstance(given, Mapping) else [(None, given)]
        for chosen, value in by_item:
            names = responses.items if chosen is None else responses.bundles({"": chosen})[""]
            for name in names:
                items[name] = _with_value(items[name], parameter, value, scaling)
    return KnownValues(tuple(items.values()), scaling)


def _with_value(item: KnownItem, parameter: str, value: object, scaling: float) -> KnownItem:
    if parameter == "a":
        return replace(item, slope=scaling * float(numbers("A fixed a", value)))
    if parameter == "c":
        return replace(item, c=float(numbers("A fixed c", value, low=0, high=1)))
    steps = len(value) if isinstance(value, list | tuple | np.ndarray) else 1
    return replace(item, b=tuple(numbers("A fixed b", value, (steps,)).tolist()))


def known_items(table: pd.DataFrame, scaling: float | None) -> KnownValues:
    """Read every row of a table of items. `scaling` is the constant D, if the user gave one."""
    table = by_item(table)
    thresholds = [f"b{step}" for step in range(1, table.shape[1] + 1) if f"b{step}" in table]
    named = [name for name in ("a", "b", "c", "slope", "intercept", *thresholds) if name in table]
    if not set(named) - {"intercept"} or table.index.nlevels > 1:
        raise OptionError(
            "A table for fixed= needs a row per item and a column a, b or c. If its items differ "
            "by group, choose one, as in model.items.loc['reference']."
        )
    _check_distinct(table.index)
    try:
        values = table[named].astype(float)
    except (TypeError, ValueError) as error:
        raise OptionError(f"The columns {listing(named)} of fixed= must hold numbers.") from error
    # Another fit's table holds infinite values for what it could not estimate.
    unbounded = np.isinf(values[thresholds]).any(axis=1)
    values = values.where(np.isfinite(values))
    slopes, scaling = _slopes(values, scaling)
    if "b" not in values and not thresholds and "intercept" in values:
        values["b"] = -values["intercept"] / slopes
    items = {}
    for name, row in values.iterrows():
        item = _described(KnownItem(name), table.loc[name])
        b = row[thresholds].dropna().tolist() or row.reindex(["b"]).dropna().tolist()
        if b and not unbounded[name]:
            item = _with_value(item, "b", b, scaling)
        if pd.notna(slopes[name]):
            item = replace(item, slope=float(slopes[name]))
        items[name] = _with_value(item, "c", row["c"], scaling) if pd.notna(row.get("c")) else item
    return KnownValues(tuple(items.values()), scaling)


def _described(item: KnownItem, row: pd.Series) -> KnownItem:
    """Add the format and the scores of an ordered item, if its row has them."""
    if pd.notna(row.get("model")):
        name = str(row["model"]).strip().lower()
        check_choice("model in fixed=", name, FORMATS)
        item = replace(item, format=name)
    if not isinstance(row.get("scores"), str):
        return item
    scores = row["scores"].split()
    if len(scores) < 2 or not all(score.isdecimal() for score in scores):
        raise OptionError(f"The scores of {item.name!r} in fixed= must be like '0 1 2'.")
    return replace(item, scores=tuple(map(int, scores)))


def _slopes(values: pd.DataFrame, scaling: float | None) -> tuple[pd.Series, float]:
    """Return a table's slopes D a, and the D to report a with.

    A table with both `a` and `slope` tells its own D. If its columns disagree, some were edited,
    and only the user knows which to believe.
    """
    both = values.reindex(columns=["a", "slope", "b", "intercept"])
    a, slope = both["a"], both["slope"]
    ratios = (slope / a)[a != 0].dropna()
    if ratios.empty:
        return slope.fillna(a * (scaling or 1.0)), scaling or 1.0
    own = float(ratios.median())
    if abs(own / (scaling or 1.0) - 1) < _ROUNDING / 5:
        return a * (scaling or 1.0), scaling or 1.0
    stated = pd.concat([slope, both["intercept"]])
    implied = pd.concat([own * a, -slope * both["b"]])
    if (
        own <= 0
        or not (np.isclose(stated, implied, _ROUNDING, _ROUNDING) | (stated + implied).isna()).all()
    ):
        raise OptionError(
            "In the table for fixed=, slope and intercept do not agree with a and b. Drop the "
            "columns that are out of date, and give scaling= if a is not on the logistic scale."
        )
    return slope, scaling or round(own, 6)


def _on_form(responses: Responses, bank: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    """Keep a bank's rows for the items of the form."""
    bank = bank.set_axis(bank.index.map(str))
    kept = bank[bank.index.isin(responses.items)]
    if kept.empty:
        raise OptionError(
            f"None of the items in fixed=, {listing(bank.index)}, is among "
            f"{listing(responses.items)}. Label its rows by the items' names."
        )
    _check_distinct(kept.index)
    return kept


def _check_distinct(items: pd.Index) -> None:
    if items.has_duplicates:
        raise OptionError(
            f"fixed= has {listing(items[items.duplicated()].unique())} twice. Keep a row for each "
            "item; if the items differ by group, those of one group."
        )
