"""The persons, groups and weights that a model is fitted to."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.errors import DataError, OptionError, listing, unknown
from eirm.responses import Responses, require_responses


@dataclass(frozen=True, eq=False)
class Sample:
    """Responses with each person's position in `groups`, the reference group first.

    `weights` are sampling weights of mean one, and `clusters` codes from 0; both are (persons,).
    """

    responses: Responses
    group_by: str | Sequence[str] | None
    groups: pd.Index
    group: Ints
    weights: Floats | None
    clusters: Ints | None
    left_out: dict[str, int]

    @cached_property
    def members(self) -> list[Ints]:
        """The positions of each group's persons, without those of weight zero."""
        counted = True if self.weights is None else self.weights > 0
        return [np.flatnonzero((self.group == g) & counted) for g in range(len(self.groups))]

    @cached_property
    def counts(self) -> Ints:
        """Right and wrong answers, (2, groups, items)."""
        parts = [self.responses.scores[rows] for rows in self.members]
        return np.array([[(part == score).sum(axis=0) for part in parts] for score in (1, 0)])

    @property
    def robust(self) -> bool:
        """Whether errors must come from the sandwich."""
        return self.weights is not None or self.clusters is not None

    def aligned(self, data: Responses) -> tuple[Ints, Ints]:
        """Return new persons' scores in the fitted items' order, and their groups."""
        require_responses(data)
        data = data.with_coding(self.responses.coding)
        check_responses(data)
        columns = self.responses.items.get_indexer(data.items)
        if (columns < 0).any():
            raise DataError(
                f"The model has no item {listing(data.items[columns < 0])}. "
                "Leave out such items with select(items=...)."
            )
        scores = np.full((data.n_persons, self.responses.n_items), -1, np.int8)
        scores[:, columns] = data.scores
        if self.group_by is None:
            return scores, np.zeros(data.n_persons, int)
        group = self.groups.get_indexer(np.asarray(data.groups(self.group_by)))
        if (group < 0).any():
            raise DataError(
                f"Persons {listing(data.persons[group < 0])} are in none of the fitted groups, "
                f"{listing(self.groups)}. Give them a group, or leave them out."
            )
        return scores, group


def check_responses(responses: Responses) -> None:
    """Refuse anything but a `Responses` of right and wrong answers."""
    require_responses(responses)
    if (graded := responses.max_scores > 1).any():
        raise DataError(
            f"The 1PL, 2PL and 3PL take scores of 0 and 1, but {listing(responses.items[graded])} "
            'have more. Leave them out with select(items=...), or use fit(family="adjacent").'
        )


def draw_up(
    responses: Responses,
    group: str | Sequence[str] | None,
    reference: Hashable,
    person_weights: str | None,
    cluster: str | None,
) -> Sample:
    """Check the arguments that concern persons, and leave out those with no group or cluster."""
    check_responses(responses)
    if (group is None) != (reference is None):
        raise OptionError("Give group= and reference= together: the reference sets the scale.")
    kept, left_out = np.ones(responses.n_persons, bool), {}
    for reason, name in (("no group", group), ("no cluster", cluster)):
        if name is not None and (lacking := kept & (responses.groups(name).codes < 0)).any():
            kept, left_out[reason] = kept & ~lacking, int(lacking.sum())
    if not kept.any():
        raise DataError(f"Every person has {' or '.join(left_out)}. Fill in the missing values.")
    responses = responses.select(persons=kept) if left_out else responses
    groups, codes = pd.Index(["all"]), np.zeros(responses.n_persons, int)
    if group is not None:
        groups, codes = _reference_first(responses.groups(group), reference)
    weights = None if person_weights is None else responses.weights(person_weights)
    if weights is not None and (weightless := np.bincount(codes, weights) == 0).any():
        raise DataError(
            f"Everyone in group {listing(groups[weightless])} has a weight of zero. "
            "Leave them out with select(persons=...)."
        )
    clusters = None if cluster is None else responses.groups(cluster).codes
    if clusters is not None and clusters.max() == 0:
        raise DataError(f"cluster {cluster!r} has one value; errors need several clusters.")
    return Sample(
        responses, group, groups.rename("group"), codes, unit_mean(weights), clusters, left_out
    )


def unit_mean(weights: Floats | None) -> Floats | None:
    """Rescale sampling weights, so that their unit does not change the pull of a prior."""
    return None if weights is None else weights / weights[weights > 0].mean()


def _reference_first(membership: pd.Categorical, reference: Hashable) -> tuple[pd.Index, Ints]:
    labels = membership.categories.tolist()
    text = ":".join(map(str, reference)) if isinstance(reference, tuple) else str(reference)
    found = [label for label in labels if label == reference or str(label) == text]
    if not found:
        raise OptionError(unknown("reference group", reference, labels))
    labels.remove(found[0])
    ordered = membership.reorder_categories([found[0], *labels])
    return ordered.categories, ordered.codes.astype(int)
