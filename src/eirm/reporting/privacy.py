"""The sample that a report may see: no ids, no other properties and no very small cells.

What could single out a person is removed before anything is computed, so no table, plot or
message further on can hold it, and no total can give it back by subtraction.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.differential.study import Study
from eirm.errors import DataError, OptionError, check_choice, listing
from eirm.numerics.cells import changed, subset
from eirm.reporting.wording import as_text
from eirm.responses import Replicates, Responses
from eirm.responses.sampling import person_property, sampling_properties

GROUP = "group"
TOO_FEW = "Their group is too small to report on"
_CLUSTER = "cluster"
_REASONS = {
    "no group": "Their group is not recorded",
    "in another group": "Their group was not chosen for comparison",
    "weight zero": "Their sampling weight is zero",
}


@dataclass(frozen=True, eq=False)
class ProtectedSample:
    """The candidates who are analysed, and how many are not.

    Attributes
    ----------
    responses
        With row numbers for ids, and only the group and the sampling design as person properties.
    groups
        Labels that read well alone, the reference first.
    person_weights, cluster, replicates
        Their names in `responses`, if they were given.
    left_out
        Candidates by reason.
    thinned : (items,)
        Items whose responses were left out in a group of which too few took them.
    """

    responses: Responses
    group_by: tuple[str, ...]
    groups: list[str]
    person_weights: str | None
    cluster: str | None
    replicates: Replicates | None
    left_out: dict[str, int]
    thinned: Bools
    min_cell: int

    @property
    def rounded(self) -> bool:
        """Whether a count is hidden, so that exact others would give it away beside a total."""
        return any(n < self.min_cell for n in self.left_out.values())

    def count(self, n: int) -> int | str:
        """Return a number of candidates as it may be shown."""
        if 0 < n < self.min_cell:
            return f"fewer than {self.min_cell}"
        if n and self.rounded:
            step = 2 * self.min_cell
            return f"about {max(round(n / step), 1) * step:,}"
        return int(n)


def protect(
    responses: Responses,
    study: Study,
    cluster: str | None,
    labels: Mapping[str, str],
    min_cell: int,
) -> ProtectedSample:
    """Leave out the cells under `min_cell` from a `study` of `responses`; name the groups."""
    if not isinstance(min_cell, int | np.integer) or min_cell < 1:
        raise OptionError(f"min_cell= must be a whole number from 1; got {min_cell!r}.")
    counts, kept, left_out = _count_cells(study, cluster, min_cell)
    left_out = _left_out_before(responses, study) | left_out
    thin, shown = (counts > 0) & (counts < min_cell), counts.max(axis=1) >= min_cell
    if not shown[0] or shown.sum() < 2:
        which = "the reference group" if not shown[0] else "each focal group"
        raise DataError(
            f"Fewer than {min_cell} candidates of {which} took any one item, and a report hides "
            "such small cells. Check the grouping, merge groups, or lower min_cell=."
        )
    names = [labels.get(as_text(group)) or _readable(group, study) for group in study.groups]
    if twice := {name for name in names if names.count(name) > 1}:
        raise OptionError(f"labels= gives two groups the name {listing(twice)}. Rename one.")
    groups = [name for name, show in zip(names, shown, strict=True) if show]
    properties = {GROUP: pd.Categorical.from_codes(study.group, names).set_categories(groups)}
    sampled, columns = sampling_properties(study.responses, study.design)
    properties |= sampled
    if cluster is not None:
        properties[_CLUSTER] = study.responses.values(cluster)
    anonymous = study.responses.with_only(properties, anonymous=True, withheld=(study.group, thin))
    return ProtectedSample(
        responses=anonymous if kept.all() else anonymous.select(persons=kept),
        group_by=study.group_by,
        groups=groups,
        person_weights=columns.person_weights,
        cluster=_CLUSTER if _CLUSTER in properties else None,
        replicates=columns.replicates,
        left_out={reason: int(n) for reason, n in left_out.items() if n},
        thinned=np.logical_or.reduce(thin[shown]),
        min_cell=int(min_cell),
    )


def read_labels(labels: Mapping[Hashable, str] | None, groups: pd.Index) -> dict[str, str]:
    """Check the user's names for some of the `groups`, and key them by the group as text."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise OptionError('labels= maps each group to its name, as in {0: "boys", 1: "girls"}.')
    names = {as_text(group): str(name) for group, name in labels.items()}
    for group in names:
        check_choice("group in labels=", group, map(as_text, groups))
    return names


def _count_cells(
    study: Study, cluster: str | None, min_cell: int
) -> tuple[Ints, Bools, dict[str, int]]:
    """Count responses (groups, items); also return who is kept, and how many are not, by reason."""
    placed: Bools = np.ones(len(study.group), dtype=bool)
    if cluster is not None:
        placed = person_property(study.responses, cluster).notna().to_numpy()
    scored = (study.responses.stored_scores >= 0) & placed[:, None]
    counts = np.array(
        [
            subset(scored, np.flatnonzero(study.group == k), None).sum(axis=0)
            for k in range(len(study.groups))
        ]
    )
    answering = scored.max(axis=1)
    shown = counts >= min_cell
    kept = changed(scored, lambda met, p, i: met & shown[study.group[p], i]).max(axis=1)
    reasons = {
        f"Their {cluster} is not recorded": ~placed,
        "They have no scored response": placed & ~answering,
        TOO_FEW: answering & ~kept,
    }
    return counts, kept, {reason: persons.sum() for reason, persons in reasons.items()}


def _left_out_before(responses: Responses, study: Study) -> dict[str, int]:
    """Count, by reason, the persons who did not get as far as the `study`."""
    not_selected = responses.account.left_out.query("unit == 'persons'")["count"].sum()
    left_out = {"They were not selected for this analysis": not_selected}
    return left_out | {_REASONS.get(reason, reason): n for reason, n in study.left_out.items()}


def _readable(group: Hashable, study: Study) -> str:
    """Name a group so that a sentence can hold it: "favours sex = 2", not "favours 2"."""
    text = as_text(group)
    coded = text.casefold() in ("true", "false", "yes", "no") or not any(map(str.isalpha, text))
    return f"{':'.join(study.group_by)} = {text}" if coded else text
