"""The sample that a report may see: no ids, no other properties and no very small cells.

What could single out a person is removed before anything is computed, so no table, plot or
message further on can hold it, and no total can give it back by subtraction.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.differential.study import Study, person_property, set_up
from eirm.errors import DataError, OptionError
from eirm.responses import Responses, State

GROUP = "group"
TOO_FEW = "Their group is too small to report on"
_ROLES = {"person_weights": "weight", "cluster": "cluster"}
_REASONS = {
    "no group": "Their group is not recorded",
    "in another group": "Their group was not chosen for comparison",
    "weight zero": "Their sampling weight is zero",
}


@dataclass(frozen=True, eq=False)
class Sample:
    """The candidates who are analysed, and how many are not.

    Attributes
    ----------
    responses
        With row numbers for ids, and only the person properties in `arguments`.
    groups
        Labels that read well alone, the reference first.
    arguments
        What `dif` and `dbf` need to be told of persons.
    left_out
        Candidates by reason.
    thinned : (items,)
        Items whose responses were set aside in a group of which too few took them.
    """

    responses: Responses
    group_by: tuple[str, ...]
    groups: list[str]
    arguments: dict[str, Any]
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
    group: str | Sequence[str],
    reference: Hashable,
    focal: Any,
    *,
    person_weights: str | None,
    cluster: str | None,
    min_cell: int,
) -> Sample:
    """Choose the candidates as `dif` would, and then leave out the cells under `min_cell`."""
    if not isinstance(min_cell, int | np.integer) or min_cell < 1:
        raise OptionError(f"min_cell= must be a whole number from 1; got {min_cell!r}.")
    study = set_up(responses, group, reference, focal, person_weights=person_weights)
    counts, kept, more = _cells(study, cluster, min_cell)
    earlier = responses.account.left_out.query("unit == 'persons'")["count"].sum()
    left_out = {"They were not selected for this analysis": earlier}
    left_out |= {_REASONS.get(reason, reason): n for reason, n in study.left_out.items()} | more
    thin, shown = (counts > 0) & (counts < min_cell), counts.max(axis=1) >= min_cell
    if not shown[0] or shown.sum() < 2:
        which = "the reference group" if not shown[0] else "each focal group"
        raise DataError(
            f"Fewer than {min_cell} candidates of {which} took any one item, and a report hides "
            "such small cells. Check the grouping, merge groups, or lower min_cell=."
        )
    labels = [_readable(label, study.group_by) for label in study.groups]
    groups = [label for label, show in zip(labels, shown, strict=True) if show]
    named = {"person_weights": person_weights, "cluster": cluster}
    names = {role: name for role, name in named.items() if name is not None}
    properties = {_ROLES[role]: study.responses.values(name) for role, name in names.items()}
    properties[GROUP] = pd.Categorical.from_codes(study.group, labels).set_categories(groups)
    anonymous = _anonymous(study, properties, thin)
    return Sample(
        anonymous if kept.all() else anonymous.select(persons=kept),
        study.group_by,
        groups,
        {"group": GROUP, "reference": groups[0]} | {role: _ROLES[role] for role in names},
        {reason: int(n) for reason, n in left_out.items() if n},
        np.logical_or.reduce(thin[shown]),
        int(min_cell),
    )


def _cells(study: Study, cluster: str | None, min_cell: int) -> tuple[Ints, Bools, dict[str, Any]]:
    """Count responses (groups, items); also return who is kept, and how many are not, by reason."""
    placed: Bools = np.ones(len(study.group), dtype=bool)
    if cluster is not None:
        placed = ~pd.isna(person_property(study.responses, cluster))
    scored = (study.responses.scores >= 0) & placed[:, None]
    counts = np.array([scored[study.group == k].sum(axis=0) for k in range(len(study.groups))])
    answering = scored.max(axis=1)
    kept = (scored & (counts >= min_cell)[study.group]).max(axis=1)
    reasons = {
        f"Their {cluster} is not recorded": ~placed,
        "They have no scored response": placed & ~answering,
        TOO_FEW: answering & ~kept,
    }
    return counts, kept, {reason: persons.sum() for reason, persons in reasons.items()}


def _readable(label: Any, group_by: tuple[str, ...]) -> str:
    """Name a group so that a sentence can hold it: "favours sex 2", not "favours 2"."""
    text = f"{label:.0f}" if isinstance(label, float) and label.is_integer() else str(label)
    coded = text.casefold() in ("true", "false", "yes", "no") or not any(map(str.isalpha, text))
    return f"{':'.join(group_by)} = {text}" if coded else text


def _anonymous(study: Study, properties: dict[str, Any], thin: Bools) -> Responses:
    store = study.responses._store
    absent = np.int8(-State.NOT_PRESENTED)
    bare = replace(
        store,
        codes=np.where(thin[study.group], absent, store.codes) if thin.any() else store.codes,
        ids=pd.RangeIndex(len(study.group)),
        person_table=pd.DataFrame(properties),
        item_table=store.item_table.iloc[:, :0],
        predictors={},
        aliases={},
        left_out=(),
        notes=(),
    )
    return Responses(bare)
