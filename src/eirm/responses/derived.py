"""Predictors for formulas, built from groups, bundles and other responses."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from eirm.arrays import Ints, Numbers
from eirm.errors import DataError, OptionError
from eirm.responses.labels import Names, as_list
from eirm.responses.store import ResponseProperty


def focal_flags(groups: pd.Categorical, focal: object) -> Numbers:
    """Return (persons,) 1 for the focal group or groups, 0 for others and NaN for no group."""
    names = Names(groups.categories, "group")
    flags = np.isin(groups.codes, [*map(names.position, as_list(focal) or [focal])]).astype(np.int8)
    return np.where(groups.codes < 0, np.nan, flags) if (groups.codes < 0).any() else flags


def response_to(scores: Ints, items: pd.Index, sources: Mapping[str, str]) -> ResponseProperty:
    """Return, on each target item, the score on its source item, and 0 on other items."""
    if not hasattr(sources, "items"):
        raise OptionError("Give a mapping {item: the item it depends on}, such as {'Q2': 'Q1'}.")
    names = Names(items, "item")
    values = np.zeros(scores.shape, dtype=np.int8)
    for target, source in sources.items():
        if names.position(target) == names.position(source):
            raise OptionError(f"Item {target!r} cannot be predicted from its own response.")
        values[:, names.position(target)] = scores[:, names.position(source)]
    return ResponseProperty(values, np.arange(128, dtype=np.int8) if values.min() < 0 else None)


def running_score(scores: Ints, positions: Ints | None, parts: Ints) -> ResponseProperty:
    """Return each person's score on the earlier items of the same part; `parts` is (items,)."""
    if (parts < 0).any():
        raise DataError("Every item needs a value of the property in within=.")
    running = np.zeros(scores.shape, dtype=np.int32)
    step = max(1, 1_000_000 // scores.shape[1])  # an order takes eight bytes a cell
    for part, start in product(np.unique(parts), range(0, len(scores), step)):
        rows, columns = slice(start, start + step), np.flatnonzero(parts == part)
        points = np.maximum(scores[rows, columns], 0)
        if positions is None:
            running[rows, columns] = points.cumsum(axis=1, dtype=np.int32) - points
        else:
            order = positions[rows, columns].argsort(axis=1, kind="stable")
            points = np.take_along_axis(points, order, axis=1)
            before = points.cumsum(axis=1, dtype=np.int32) - points
            np.put_along_axis(running[rows], columns[order], before, axis=1)
    return ResponseProperty(running)
