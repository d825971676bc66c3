"""A fitted model as its checks see it: as item curves, or response by response."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.numerics.cells import Cells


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
    stored_scores : (persons, items)
        `scores`, sparse where few cells are filled.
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

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ 0 + item + (1|id)", eirm.datasets.verbal_aggression())
    >>> model.measurement().scores.shape
    (316, 24)
    """

    persons: pd.Index
    items: pd.Index
    stored_scores: Cells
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
    def scores(self) -> Ints:
        """(persons, items): 0, 1, 2, ... and -1 for no response."""
        return np.asarray(self.stored_scores)

    @property
    def curves(self) -> ItemCurves:
        """The curves alone."""
        mean, sd = population_moments(self.prior_mean, self.prior_sd)
        return ItemCurves(self.items, self.groups, self.probabilities, mean, sd)


@runtime_checkable
class ItemModel(Protocol):
    """A fitted model that can be seen as item curves."""

    def measurement(self) -> Measurement:
        """Return the model as item curves."""


class ResponseNodes(NamedTuple):
    """Some persons' responses, at the nodes of a quadrature over each person's posterior.

    Attributes
    ----------
    rows, person, score : (rows,)
        Positions among all responses and all persons, sorted by person, and the scores.
    mass, shift : (nodes, rows)
        The posterior probability of each node, and what the person's effects add to eta there.
    probabilities : (categories, nodes, rows)
    ability : (nodes, rows)
        What the row's slope multiplies: the ability that it measures, with any testlet's effect.
    """

    rows: Ints
    person: Ints
    score: Ints
    mass: Floats
    shift: Floats
    probabilities: Floats
    ability: Floats


@dataclass(frozen=True, eq=False)
class ResponsePosteriors:
    """A model with facets or several abilities, seen response by response.

    Attributes
    ----------
    persons, weights
        Labels, and sampling weights (persons,) or None.
    items
        A row for each item, and for each condition in which it has its own curve, with its
        `difficulty` and the number of `parameters` that it has to itself.
    cell : (responses,)
        Each response's curve: its row of `items` in its person's group.
    cell_item : (cells,)
    n_categories
        Of the item that has the most.
    facets
        Each response's position among a facet's levels, and those levels.
    nodes
        Yields all responses, a few persons at a time.
    """

    persons: pd.Index
    weights: Floats | None
    items: pd.DataFrame
    cell: Ints
    cell_item: Ints
    n_categories: int
    facets: Mapping[str, tuple[Ints, pd.Index]]
    nodes: Callable[[], Iterator[ResponseNodes]]


@runtime_checkable
class FacetModel(Protocol):
    """A fitted model that may be more than a matrix of scores on curves of one ability."""

    def response_posteriors(self) -> ResponsePosteriors | None:
        """Return the model response by response, or None if `measurement` describes it."""

    def abilities(self, method: str) -> pd.DataFrame:
        """Return the persons' abilities."""

    def facet_measures(self, facet: str | None) -> pd.DataFrame:
        """Return the measures of the facets' levels."""


def population_moments(prior_mean: Floats, prior_sd: Floats) -> tuple[float, float]:
    """Return the mean and SD of ability among persons with these normal distributions."""
    return float(prior_mean.mean()), float(np.sqrt(prior_mean.var() + np.mean(prior_sd**2)))
