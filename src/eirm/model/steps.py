"""Decide which steps each item of an ordered response has, and say so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, TooLargeError, listing
from eirm.families import Family
from eirm.formula import STEP, Design, Formula, parse
from eirm.numerics.cells import Cells, changed

MOST_CATEGORIES = 50


@dataclass(frozen=True, eq=False)
class Scale:
    """How the scores as given become 0, 1, 2, ... on each item.

    Attributes
    ----------
    items
        The items, or one label if all rows share a scale.
    recode : (items, highest given score + 1)
        The score that is modelled, or -1 for one that has no place.
    steps : (items,)
    categories
        What the given scores are called, if they came as an ordered categorical.
    """

    items: pd.Index
    recode: Ints
    steps: Ints
    categories: tuple[Any, ...] | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        counts: Ints,
        items: pd.Index,
        labels: tuple[Any, ...] | None,
        family: Family,
        own_steps: bool,
    ) -> Self:
        """Plan from the counts (items, scores).

        An item has fewer steps than the scale if nobody reached its top scores and either its
        steps are its own or, as in TAM's rating scale model, the family is adjacent and the
        scores are plain numbers. An ordered categorical declares every category for all items.
        """
        names = np.array(labels or range(counts.shape[1]), dtype=object)[: counts.shape[1]]
        used = counts.sum(axis=0) > 0
        if not 2 <= used.sum() <= MOST_CATEGORIES:
            raise (DataError if used.sum() < 2 else TooLargeError)(
                f"The response has the scores {listing(names[used])}. An ordered response needs "
                f"from 2 to {MOST_CATEGORIES} categories; for counts use family='poisson'."
            )
        notes, warnings = [], []
        if labels or not used.all():
            notes.append(
                f"The scores {listing(names[used], 12)} are modelled, and predicted, as 0, 1, ..."
            )
        if (gaps := inner_gaps(used[None])[0]).any():
            warnings.append(
                f"Nobody has the score {listing(names[gaps])}, so the scores above it were moved "
                "down. If one of them is a code for no answer, make it missing."
            )
        kept = np.tile(used, (len(counts), 1))
        if own_steps or (not family.ordered_predictors and not labels):
            top = counts.shape[1] - 1 - (counts[:, ::-1] > 0).argmax(axis=1)
            kept &= np.arange(len(used)) <= np.maximum(top, np.flatnonzero(used)[1])[:, None]
            if (short := kept.sum(axis=1) < used.sum()).any():
                notes.append(
                    f"Nobody has the top score on {listing(items[short])}, "
                    "so those items have fewer steps."
                )
        if own_steps and (gaps := inner_gaps(counts > 0) & used).any():
            kept &= ~gaps
            warnings.append(
                f"On {listing(items[gaps.any(axis=1)])} nobody has a score between two that are "
                "used, so the scores above it were moved down and the item has a step less."
            )
        recode = np.where(kept, kept.cumsum(axis=1) - 1, -1).astype(np.int8)
        return cls(items, recode, recode.max(axis=1), labels, tuple(notes), tuple(warnings))

    @classmethod
    def with_scores(cls, items: pd.Index, scores: Sequence[Sequence[int]]) -> Self:
        """Return the scale on which each item has these given scores, from the lowest."""
        recode = np.full((len(items), max(map(max, scores)) + 1), -1, dtype=np.int8)
        for item, own in enumerate(scores):
            recode[item, list(own)] = np.arange(len(own))
        return cls(items, recode, recode.max(axis=1))

    @property
    def scores(self) -> list[tuple[int, ...]]:
        """Each item's given scores, from the lowest."""
        return [tuple(np.flatnonzero(row >= 0).tolist()) for row in self.recode]

    @property
    def labels(self) -> list[int]:
        """The levels of ``step``: step k leads from score k - 1 to k."""
        return list(range(1, int(self.steps.max()) + 1))

    def modelled(self, scores: Ints, item: Ints) -> Ints:
        """Recode scores, given each one's position in `items`. A missing score stays -1."""
        table = np.pad(self.recode, ((0, 0), (0, 1)), constant_values=-1)
        modelled = table[item, np.minimum(scores, self.recode.shape[1])]
        if (stray := (modelled < 0) & (scores >= 0)).any():
            raise DataError(
                f"The scores {listing(np.unique(scores[stray]))} did not occur on their items in "
                "the fitted data, so the model has no step for them."
            )
        return modelled

    def modelled_cells(self, scores: Cells) -> Cells:
        """Recode scores (persons, items), as `modelled` does."""
        return changed(scores, lambda score, _, item: self.modelled(score, item))

    def given(self, modelled: Ints, item: Ints) -> Any:
        """Undo `modelled`, with the categories' names if they have any."""
        order = np.argsort(np.where(self.recode < 0, 127, self.recode), axis=1, kind="stable")
        scores = order[item, modelled]
        if self.categories is None:
            return scores
        return pd.Categorical.from_codes(scores, list(self.categories), ordered=True)

    def restrict(self, design: Design, item: Ints) -> Design:
        """Mark as absent the steps that each row's item (rows,) does not have."""
        steps = np.empty(len(design.types.offset) // len(self.labels), dtype=int)
        steps[design.types.index] = self.steps[item]
        absent = np.array(self.labels)[:, None] > steps
        return replace(design, types=replace(design.types, absent=absent.ravel()))


def with_steps(formula: Formula, family: Family) -> Formula:
    """Add the term ``step`` to a formula for ordered scores that does not mention it.

    Without it all steps would be equally easy, which no one who leaves it out means.
    """
    if not family.ordinal or any(STEP in e.names for e in formula.expressions.values()):
        return formula
    return parse(f"{formula.text.rstrip()} + {STEP}")


def step_partners(formula: Formula, columns: list[str]) -> set[str]:
    """Return the columns that share a fixed term with ``step``."""
    known = [*columns, STEP]
    terms = (
        {name for label in term for name in formula.expressions[label].columns(known)}
        for term in formula.terms
    )
    return {name for names in terms if STEP in names for name in names} - {STEP}


def inner_gaps(used: Bools) -> Bools:
    """Mark the unused scores that lie between two used ones, along the second axis."""
    below, above = used.cumsum(axis=1) > 0, used[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
    return ~used & below & above
