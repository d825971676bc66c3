"""Items whose names carry numbers, such as Q1 and Q2."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from eirm.errors import DataError, listing
from eirm.responses.labels import fold, text_index


def by_number(listed: Iterable[object], items: Iterable[object]) -> pd.Index:
    """Spell a list of bare numbers as the items that carry them, if one series of items does.

    >>> by_number(["2.", "1.", "3."], ["grade", "Q01", "Q02"]).tolist()
    ['Q02', 'Q01', '3.']
    """
    names, spelled = text_index(list(listed)), text_index(list(items))
    if not names.str.fullmatch(r"[0-9]+[.)]?").all() or names.isin(spelled).any():
        return names
    numbers, series = [int(name.rstrip(".)")) for name in names], defaultdict[str, dict](dict)
    for item in spelled:
        if parts := re.fullmatch(r"(.*?)([0-9]+)", item):
            series[fold(parts[1])][int(parts[2])] = item
    shared = [len(known.keys() & numbers) for known in series.values()]
    best = [known for known, n in zip(series.values(), shared, strict=True) if n == max(shared)]
    return pd.Index(list(map(best[0].get, numbers, names)), dtype=str) if len(best) == 1 else names


def numbered_names(count: int) -> pd.Index:
    """Name items that have no names."""
    return pd.Index([f"item{at + 1}" for at in range(count)], dtype=str)


def check_test_order(items: pd.Index, remedy: str) -> None:
    """Refuse to match by position items that are numbered 1 to n in another order."""
    parts = [part for item in items if (part := re.fullmatch(r"(.*?)([0-9]{1,9})\D*", str(item)))]
    numbers = [int(part[2]) for part in parts]
    one_series = len(parts) == len(items) and len({part[1] for part in parts}) == 1
    if one_series and (np.diff(sorted(numbers)) == 1).all() and numbers != sorted(numbers):
        raise DataError(
            f"The items run {listing(items, 12)}, so their numbers and their positions "
            f"disagree. {remedy} Or put the items in order."
        )


def natural_order(label: str) -> list[int | str]:
    """Return a sort key that puts "Q2" before "Q10"."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", label))]
