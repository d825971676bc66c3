"""A fitted one-dimensional model seen as item curves, whichever estimator made it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class ItemCurves:
    """The curves of a `Measurement`, without its persons.

    Attributes
    ----------
    items, groups, probabilities
        As in `Measurement`.
    mean, sd
        Of ability in the fitted population.
    """

    items: pd.Index
    groups: pd.Index
    probabilities: Callable[[Floats], Floats]
    mean: float
    sd: float


@dataclass(frozen=True, eq=False)
class Measurement:
    """What item fit, curves, plots and simulation need: ``model.measurement()`` returns it.

    Attributes
    ----------
    persons, items
        Labels, the items in test order.
    scores : (persons, items)
        0, 1, 2, ... and -1 for no response.
    max_scores : (items,)
    groups
        Labels of the sets of persons who share item curves; one label if all do.
    group : (persons,)
        Each person's position in `groups`.
    prior_mean, prior_sd : (persons,)
        Each person's normal ability distribution before the responses are seen.
    weights : (persons,) or None
        Sampling weights.
    difficulties : (groups, items)
        Each item's location on the ability scale.
    n_item_params : (items,)
        Free parameters that each item has to itself.
    probabilities
        Maps abilities (points,) to each score's probability (groups, items, categories, points).
    properties
        What else is known of the persons, a row each.
    """

    persons: pd.Index
    items: pd.Index
    scores: Ints
    max_scores: Ints
    groups: pd.Index
    group: Ints
    prior_mean: Floats
    prior_sd: Floats
    weights: Floats | None
    difficulties: Floats
    n_item_params: Ints
    probabilities: Callable[[Floats], Floats]
    properties: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def curves(self) -> ItemCurves:
        """The curves alone."""
        sd = float(np.sqrt(self.prior_mean.var() + np.mean(self.prior_sd**2)))
        mean = float(self.prior_mean.mean())
        return ItemCurves(self.items, self.groups, self.probabilities, mean, sd)


@runtime_checkable
class ItemModel(Protocol):
    """A fitted model that can be seen as item curves."""

    def measurement(self) -> Measurement:
        """Return the model as item curves."""
