"""Predictors for formulas, built from groups, bundles and other responses."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from eirm.arrays import Ints, Numbers
from eirm.errors import DataError, OptionError
from eirm.numerics.cells import Cells, blockwise
from eirm.responses.labels import Names, as_list
from eirm.responses.store import ResponseProperty


def focal_flags(groups: pd.Categorical, focal: object) -> Numbers:
    """Return (persons,) 1 for the focal group or groups, 0 for others and NaN for no group."""
    names = Names(groups.categories, "group")
    flags = np.isin(groups.codes, [*map(names.position, as_list(focal) or [focal])]).astype(np.int8)
    return np.where(groups.codes < 0, np.nan, flags) if (groups.codes < 0).any() else flags


def response_to(scores: Cells, items: pd.Index, sources: Mapping[str, str]) -> ResponseProperty:
    """Return, on each target item, the score on its source item, and 0 on other items."""
    if not hasattr(sources, "items"):
        raise OptionError("Give a mapping {item: the item it depends on}, such as {'Q2': 'Q1'}.")
    names = Names(items, "item")
    source_of = np.full(len(items), -1)
    for target, source in sources.items():
        if names.position(target) == names.position(source):
            raise OptionError(f"Item {target!r} cannot be predicted from its own response.")
        source_of[names.position(target)] = names.position(source)
    return _points(blockwise(scores, lambda rows: scores[rows][:, source_of] * (source_of >= 0)))


def running_score(scores: Cells, positions: Cells | None, parts: Ints) -> ResponseProperty:
    """Return each person's score on the earlier items of the same part; `parts` is (items,)."""
    if (parts < 0).any():
        raise DataError("Every item needs a value of the property in within=.")

    def of_persons(rows: slice) -> Ints:
        points = np.maximum(scores[rows], 0).astype(np.int32)
        shown = np.arange(len(parts))[None] if positions is None else positions[rows]
        for part in np.unique(parts):
            columns = np.flatnonzero(parts == part)
            in_order = columns[shown[:, columns].argsort(axis=1, kind="stable")]
            own = np.take_along_axis(points, in_order, axis=1)
            np.put_along_axis(points, in_order, own.cumsum(axis=1) - own, axis=1)
        return points

    return _points(blockwise(scores, of_persons))


def _points(values: Cells) -> ResponseProperty:
    """Return points as a property, in which -1 is missing."""
    lookup = np.arange(int(values.max()) + 1, dtype=values.dtype) if values.min() < 0 else None
    return ResponseProperty(values, lookup)
