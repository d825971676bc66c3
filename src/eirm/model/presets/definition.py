"""An item response model as plain data."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.families import Adjacent, Binomial, Cumulative, Family
from eirm.model.priors import Priors


class ItemFormat(NamedTuple):
    """A kind of item curve, and which of a, b and c it estimates."""

    title: str
    family: Family
    parameters: str


FORMATS = {
    "1pl": ItemFormat("1PL", Binomial(), "b"),
    "2pl": ItemFormat("2PL", Binomial(), "ab"),
    "3pl": ItemFormat("3PL", Binomial(), "abc"),
    "grm": ItemFormat("graded response", Cumulative(), "ab"),
    "gpcm": ItemFormat("generalized partial credit", Adjacent(), "ab"),
}

#: The rows of `ItemResponseModel.split`.
A, B, C = range(3)
#: An item's slots: its slope, a location for each step, and its guessing.
SLOPE, LOCATIONS, GUESSING = 0, slice(1, -1), -1


def parameters_of(formats: Collection[str]) -> str:
    """Return which of "a", "b" and "c" any of some formats has."""
    return "".join(sorted({letter for name in set(formats) for letter in FORMATS[name].parameters}))


def title_of(formats: Collection[str]) -> str:
    """Name some formats in words.

    >>> title_of(["grm", "3pl", "3pl"])
    '3PL and graded response'
    """
    *first, last = (own.title for name, own in FORMATS.items() if name in formats)
    return f"{', '.join(first)} and {last}" if first else last


@dataclass(frozen=True, eq=False)
class ItemResponseModel:
    """The items' formats, and which of their parameters are fixed, shared or free by group.

    Step s of an item has the linear predictor ``slope * (ability - b[s])``, with slope = D a.

    Attributes
    ----------
    groups, group_by
        The groups' labels, the reference first, and the person properties that make them.
    formats
        Each item's key in `FORMATS`.
    scores
        Each item's scores as given, from the lowest. They are modelled as categories 0, 1, ...
    fixed : (slots, items)
        The known slopes, b and c; NaN where they are to be estimated.
    split : (3, items)
        Whether each group has its own a, b and c.
    given : (groups, categories, items)
        Which categories occurred.
    used : (groups, items)
        Whose responses are in the likelihood.
    centred : (groups, items)
        Whose b may count in the groups' equal means, where no anchor ties the groups together.
    falling : (items,)
        Which items correlate negatively with the others.
    """

    items: pd.Index
    groups: pd.Index
    group_by: tuple[str, ...]
    formats: tuple[str, ...]
    scores: tuple[tuple[int, ...], ...]
    fixed: Floats
    split: Bools
    priors: Priors
    given: Bools
    used: Bools
    centred: Bools
    falling: Bools

    def __str__(self) -> str:
        title, split = title_of(self.formats), self.split
        label = f"{title[0].upper()}{title[1:]} model"
        if len(self.groups) > 1:
            label += f" in {len(self.groups)} groups"
        if split.any():
            names = ", ".join(name for name, row in zip("abc", split, strict=True) if row.any())
            label += f" with {names} free in {split.any(axis=0).sum()} of {split.shape[1]} items"
        return label

    @cached_property
    def steps(self) -> Ints:
        """Each item's number of steps (items,)."""
        return np.array([len(scores) - 1 for scores in self.scores])

    @cached_property
    def has_step(self) -> Bools:
        """Which steps each item has (steps, items)."""
        return np.arange(self.steps.max())[:, None] < self.steps

    @cached_property
    def families(self) -> list[Family]:
        """Each item's family."""
        return [FORMATS[name].family for name in self.formats]

    @cached_property
    def estimated(self) -> Bools:
        """Whether each item's a, b and c are to be estimated (3, items)."""
        return np.isnan(self.fixed[[SLOPE, 1, GUESSING]])

    @cached_property
    def has_priors(self) -> Bools:
        """Which items the priors apply to (items,)."""
        return ~np.isin(np.arange(len(self.items)), self.priors.exempt)

    @cached_property
    def has_finite_b(self) -> Bools:
        """Which items' b are finite whatever the responses, being fixed or under a prior."""
        return ~self.estimated[B] | (self.has_priors & bool(self.priors.b))

    @property
    def parameters(self) -> str:
        """Which of "a", "b" and "c" any of the formats has."""
        return parameters_of(self.formats)

    @cached_property
    def pooled_given(self) -> Bools:
        """`given` among all the groups that share an item's b."""
        return np.where(self.split[B], self.given, self.given.any(axis=0))

    @property
    def is_recoded(self) -> bool:
        """Whether some item's scores are not 0 and 1."""
        return any(scores != (0, 1) for scores in self.scores)

    def informative(self) -> Bools:
        """Mark the responses that belong in the likelihood (groups, items).

        Where all who share a b give the same answer, it is infinite and explains them fully.
        """
        varied = self.pooled_given.sum(axis=1) > 1
        return (varied | self.has_finite_b) & self.given.any(axis=1)
