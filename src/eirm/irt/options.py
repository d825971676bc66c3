"""Read the arguments that say which item parameters are shared, free by group or fixed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.errors import OptionError, check_choice, listing
from eirm.irt.priors import PriorOption, Priors, choose_priors
from eirm.responses import Responses
from eirm.simulation.checks import numbers

PARAMETERS = {"1pl": "b", "2pl": "ab", "3pl": "abc"}

_USUAL_OPTIONS = 5


@dataclass(frozen=True, eq=False)
class Specification:
    """A model for the items.

    Attributes
    ----------
    split : (3, items)
        Whether each group has its own a, b and c.
    fixed : (3, items)
        Given slopes, b and c; NaN where they are to be estimated.
    """

    model: str
    split: Bools
    fixed: Floats
    priors: Priors

    @property
    def kinds(self) -> int:
        """How many of slope, location and guessing the likelihood depends on."""
        return 3 if self.model == "3pl" else 2


def specify(
    responses: Responses,
    model: str,
    *,
    anchor: Any = None,
    free: Any = None,
    fixed: Any = None,
    priors: PriorOption = "default",
    scaling: float = 1.0,
) -> Specification:
    """Check the arguments of `fit_irt` that concern items."""
    model = read_model(model)
    scaling = float(numbers("scaling", scaling, low=0.1, high=10))
    values = _read_fixed(responses, model, {} if fixed is None else fixed)
    values[0] *= scaling
    offered = responses.n_options
    n_options = np.full(responses.n_items, _USUAL_OPTIONS) if offered is None else offered.clip(2)
    if isinstance(priors, str):
        # No guess gets an item right that a marker has scored.
        values[2, np.isinf(n_options) & np.isnan(values[2])] = 0
    split = _read_split(responses, model, anchor, free) & np.isnan(values)
    return Specification(
        model, split, values, choose_priors(priors, PARAMETERS[model], n_options, scaling)
    )


def read_model(model: str) -> str:
    """Return "1pl", "2pl" or "3pl"."""
    name = str(model).lower().replace("rasch", "1pl")
    check_choice("model", name, PARAMETERS)
    return name


def read_parameters(names: Iterable[str] | None, model: str) -> Bools:
    """Mark a, b and c, (3,), from text such as "ab" or a list. None is all that the model has."""
    names = PARAMETERS[model] if names is None else names
    chosen = list(names) if isinstance(names, Iterable) else [names]
    for name in chosen:
        check_choice(f"{model.upper()} parameter", name, PARAMETERS[model])
    return np.array([name in chosen for name in "abc"])


def _item_mask(responses: Responses, items: Any) -> Bools:
    return responses.items.isin(responses.bundles({"": items})[""])


def _read_split(responses: Responses, model: str, anchor: Any, free: Any) -> Bools:
    split = np.zeros((3, responses.n_items), bool)
    all_shared = isinstance(anchor, str) and anchor == "all"
    if all_shared and free is not None:
        raise OptionError('anchor="all" leaves no item for free=. Give one of the two.')
    if all_shared or (anchor is None and free is None):
        return split
    if isinstance(free, Mapping):
        for items, names in free.items():
            split[:, _item_mask(responses, items)] |= read_parameters(names, model)[:, None]
    else:
        split[:] = read_parameters(free, model)[:, None]
    anchored = (
        np.zeros(responses.n_items, bool) if anchor is None else _item_mask(responses, anchor)
    )
    if isinstance(free, Mapping) and (both := anchored & split.any(axis=0)).any():
        raise OptionError(f"{listing(responses.items[both])} cannot be both in anchor= and free=.")
    return split & ~anchored


def _read_fixed(responses: Responses, model: str, fixed: Any) -> Floats:
    values = np.full((3, responses.n_items), np.nan)
    if isinstance(fixed, pd.DataFrame):
        named = [name for name in PARAMETERS[model] if name in fixed]
        if not named or fixed.index.nlevels > 1:
            raise OptionError("A table for fixed= needs a row per item and a column a, b or c.")
        # Another fit's table holds infinite b for items that it could not estimate.
        fixed = {name: fixed[name].replace([np.inf, -np.inf], np.nan).dropna() for name in named}
    if not isinstance(fixed, Mapping):
        raise OptionError('fixed must be a table, or a mapping such as {"c": 0.2}.')
    for name, given in fixed.items():
        row = read_parameters([name], model).argmax()
        low, high = (0, 1) if name == "c" else (-np.inf, np.inf)
        by_item = given.items() if isinstance(given, Mapping | pd.Series) else [(None, given)]
        for item, value in by_item:
            columns = slice(None) if item is None else _item_mask(responses, item)
            values[row, columns] = numbers(f"A fixed {name}", value, low=low, high=high)
    if model == "1pl":
        values[0] = 1
    if model != "3pl":
        values[2] = 0
    return values
