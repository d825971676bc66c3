"""The data of one DIF study, checked once and shared by every method."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, OptionError, TooLargeError, check_choice, listing, unknown, warn
from eirm.responses import Responses, require_responses

MOST_GROUPS = 200
_FEW_CLUSTERS = 10
_BLOCK_CELLS = 1 << 18


@dataclass(frozen=True, eq=False)
class Study:
    """Who is compared with whom, on which responses.

    Attributes
    ----------
    responses
        The persons in the study: each has a group and every property that was asked for. It is
        the user's own object unless somebody had to be left out.
    group_by
        The person properties that make the groups; several are crossed.
    groups
        The groups' labels: the reference, then the focal groups.
    group : (persons,)
        Each person's position in `groups`, so 0 is the reference.
    alpha
        The level of tests; intervals cover ``1 - alpha``.
    person_weights, cluster, covariates, matching_score
        Names of person properties. A method is given only those it lists in `Method.honours`.
    left_out
        How many persons are not in `responses`, by reason.
    """

    responses: Responses
    group_by: tuple[str, ...]
    groups: pd.Index
    group: Ints
    alpha: float
    person_weights: str | None
    cluster: str | None
    covariates: tuple[str, ...]
    matching_score: str | None
    left_out: dict[str, int]

    @property
    def n_focal(self) -> int:
        """The number of focal groups."""
        return len(self.groups) - 1

    @cached_property
    def sizes(self) -> Ints:
        """Persons in each group, (groups,)."""
        return np.bincount(self.group, minlength=len(self.groups))

    @cached_property
    def weights(self) -> Floats | None:
        """Sampling weights as the user gave them, (persons,)."""
        name = self.person_weights
        return None if name is None else np.asarray(self.responses.weights(name))

    @cached_property
    def clusters(self) -> Ints | None:
        """Each person's cluster as 0, 1, ..., (persons,)."""
        name = self.cluster
        return None if name is None else pd.factorize(self.responses.values(name))[0]

    @cached_property
    def complete(self) -> bool:
        """Whether every person has a scored response to every item."""
        return bool(self.responses.scores.min() >= 0)

    @cached_property
    def answered(self) -> Ints:
        """Scored responses of each group to each item, (groups, items)."""
        scores = self.responses.scores
        counts = np.repeat(self.sizes[:, None], scores.shape[1], axis=1)
        for rows in () if self.complete else person_blocks(*scores.shape):
            member = self.group[rows] == np.arange(len(self.groups))[:, None]
            counts -= (member.astype(np.float32) @ (scores[rows] < 0)).astype(int)
        return counts

    @property
    def administered(self) -> Bools:
        """Whether both the reference and the focal group met an item, (focal groups, items)."""
        return (self.answered[1:] > 0) & (self.answered[0] > 0)

    def with_focal(self, focal: Ints) -> "Study":
        """Return the study of the reference and some focal groups, given by position from 0."""
        position = np.full(len(self.groups), -1, dtype=self.group.dtype)
        chosen = np.append(0, focal + 1)
        position[chosen] = np.arange(len(chosen))
        group = position[self.group]
        responses = self.responses.select(persons=group >= 0)
        return replace(
            self, responses=responses, groups=self.groups[chosen], group=group[group >= 0]
        )


def person_blocks(n_persons: int, n_columns: int, least: int = 256) -> Iterator[slice]:
    """Cut persons into runs, of at least `least`, whose floating-point copy stays in cache."""
    step = max(least, _BLOCK_CELLS // n_columns)
    return (slice(start, start + step) for start in range(0, n_persons, step))


def as_list(value: Any) -> list[Any]:
    """Read one label, or a collection of labels, as a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def item_mask(responses: Responses, items: Any, argument: str) -> Bools:
    """Mark the named items, (items,); `argument` is named in errors."""
    names = [str(name) for name in as_list(items)]
    if not names:
        raise OptionError(f"{argument}= names no item. Give at least one.")
    positions = responses.items.get_indexer(names)
    if positions.min() < 0:
        stranger = names[positions.argmin()]
        raise OptionError(f"In {argument}=: {unknown('item', stranger, responses.items)}")
    return np.bincount(positions, minlength=len(responses.items)) > 0


def set_up(
    responses: Responses,
    group: str | Sequence[str],
    reference: Hashable,
    focal: Any = None,
    *,
    alpha: float = 0.05,
    person_weights: str | None = None,
    cluster: str | None = None,
    covariates: str | Sequence[str] | None = None,
    matching_score: str | None = None,
) -> Study:
    """Check the arguments of `dif` that concern persons, and leave out those who cannot count."""
    require_responses(responses)
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise OptionError(f"alpha must lie between 0 and 1, such as 0.05; got {alpha!r}.")
    group_by = tuple(as_list(group))
    covariates = () if covariates is None else tuple(as_list(covariates))
    if twice := [name for name in covariates if name in group_by]:
        raise OptionError(f"{listing(twice)} makes the groups, so it cannot be a covariate too.")
    membership = responses.groups(group if isinstance(group, str) else list(group_by))
    chosen = _chosen_groups(membership, group_by, reference, focal)
    position = np.full(len(membership.categories) + 1, -1, dtype=np.int16)
    position[chosen] = np.arange(len(chosen))
    codes, ungrouped = position[membership.codes], membership.codes < 0
    reasons = {"no group": ungrouped, "in another group": codes < 0}
    for name in (cluster, *covariates, matching_score):
        if name is not None:
            reasons[f"no {name}"] = pd.isna(person_property(responses, name))
    if person_weights is not None:
        _check_name(person_weights)
        reasons["weight zero"] = np.asarray(responses.weights(person_weights)) == 0
    kept, left_out = _apply(reasons)
    if left_out:
        responses, codes = responses.select(persons=kept), codes[kept]
    study = Study(
        responses, group_by, membership.categories[chosen], codes, alpha,
        person_weights, cluster, covariates, matching_score, left_out,
    )  # fmt: skip
    _check(study)
    return study


def person_property(responses: Responses, name: str) -> Any:
    """Return a person property as an array, without building the index of person ids."""
    _check_name(name)
    known = [column for column in responses.columns if responses.level(column) == "person"]
    check_choice("person property", name, known)
    return responses.values(name)


def _check_name(name: Any) -> None:
    if not isinstance(name, str):
        raise OptionError(f"Give a person property's name, not a {type(name).__name__}.")


def _chosen_groups(
    membership: pd.Categorical, group_by: tuple[str, ...], reference: Hashable, focal: Any
) -> list[int]:
    """Return the positions among the categories of the reference and then the focal groups."""
    sizes = np.bincount(membership.codes.astype(np.intp) + 1)[1:]
    labels = membership.categories.tolist()
    found = {labels[code]: int(code) for code in np.flatnonzero(sizes)}
    first = _find(reference, found, "reference group")
    if focal is None:
        rest = [code for code in found.values() if code != first]
    else:
        crossed = len(group_by) > 1 and isinstance(focal, tuple)
        asked = [focal] if crossed else as_list(focal)
        rest = list(dict.fromkeys(_find(label, found, "focal group") for label in asked))
    if first in rest:
        raise OptionError(f"{listing([labels[first]])} cannot be both reference and focal.")
    if not rest:
        raise DataError(
            f"There is no focal group to compare with {listing([labels[first]])}: DIF needs two "
            f"groups, and {listing(group_by)} holds {listing(found)}."
        )
    if len(rest) >= MOST_GROUPS:
        raise TooLargeError(
            f"{listing(group_by)} makes {len(rest) + 1:,} groups; the limit is {MOST_GROUPS}. "
            "Cut a continuous property into bands, or choose groups with focal=."
        )
    return [first, *rest]


def _find(label: Any, found: dict[Any, int], kind: str) -> int:
    """Match a label as it is or as text, since a command line has only text."""
    if isinstance(label, tuple | list | np.ndarray):
        label = ":".join(map(str, label))
    for known, code in found.items():
        whole = isinstance(known, float) and known.is_integer()
        if (label is not pd.NA and known == label) or str(label) in (
            str(known),
            f"{known:.0f}" if whole else None,
        ):
            return code
    raise OptionError(unknown(kind, label, found))


def _apply(reasons: dict[str, Bools]) -> tuple[Bools, dict[str, int]]:
    """Count each person who is left out under the first reason that applies."""
    kept = np.ones_like(reasons["no group"])
    left_out = {}
    for reason, applies in reasons.items():
        if count := np.count_nonzero(kept & applies):
            left_out[reason] = int(count)
            kept &= ~applies
    return kept, left_out


def _check(study: Study) -> None:
    if not study.sizes.all():
        causes = ", ".join(f"{reason}: {n:,}" for reason, n in study.left_out.items())
        raise DataError(
            f"Nobody is left in group {listing(study.groups[study.sizes == 0])} ({causes}). "
            "Fill in the missing values, or choose other groups."
        )
    if len(study.responses.items) < 2:
        raise DataError("DIF compares an item with other items, so it needs at least two.")
    if study.matching_score is not None:
        score = person_property(study.responses, study.matching_score)
        if not pd.api.types.is_numeric_dtype(score) or not np.isfinite(score).all():
            raise DataError(f"matching_score {study.matching_score!r} must hold finite numbers.")
    for name in study.covariates:
        values = person_property(study.responses, name)
        if pd.api.types.is_float_dtype(values) and np.isinf(values).any():
            raise DataError(f"The covariate {name!r} has infinite values. Make them missing.")
    if study.clusters is not None:
        _check_clusters(study, study.clusters)


def _check_clusters(study: Study, clusters: Ints) -> None:
    n_groups = len(study.groups)
    spanned = np.bincount(pd.unique(clusters * n_groups + study.group) % n_groups)
    where = f"Group {listing([study.groups[spanned.argmin()]])} lies in"
    if spanned.min() == 1:
        raise DataError(
            f"{where} a single {study.cluster!r}, so its sampling error cannot be estimated. "
            "Use smaller clusters, or leave cluster= out."
        )
    if spanned.min() < _FEW_CLUSTERS:
        warn(f"{where} only {spanned.min()} clusters, so clustered errors will be too small.")
