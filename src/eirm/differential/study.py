"""The data of one DIF study, checked once and shared by every method."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.along import Along, Span
from eirm.differential.scoring import in_steps
from eirm.errors import DataError, OptionError, listing, unknown, warn
from eirm.immutable import protected
from eirm.numerics.cells import blocks
from eirm.responses import Replicates, Responses, require_responses
from eirm.responses.properties import refuse_stray_text
from eirm.responses.replicates import ReplicateWeights
from eirm.responses.sampling import (
    SamplingColumns,
    SamplingDesign,
    check_column_name,
    person_property,
    sample_persons,
)

POOLED = "pooled"
#: As ``focal=``, it confirms that every value of the column is a group.
ALL = "all"
#: A column of numbers with more values than this is taken to be a measurement.
MOST_NUMBERED_GROUPS = 20
_FEW_CLUSTERS = 10


@dataclass(frozen=True, eq=False)
class Study:
    """Who is compared with whom, on which responses.

    Attributes
    ----------
    responses
        Of the persons in the study, who each have a group and every property that was asked for.
    design
        Their groups, weights and clusters. Group 0 is the reference.
    alpha
        The level of tests; intervals cover ``1 - alpha``.
    covariates, matching_score
        Names of person properties.
    pooled
        Whether each focal group is compared with everybody else. Group 0 then holds only the
        persons in no focal group, and may be empty: use `compared` or `against_rest`.
    along
        The covariate, if one takes the place of the groups. A model's two groups are then the ends
        of its span, and `group` tells the persons below its mean from those above.
    recoded_step_points : (items,) or None
        The points of each item's step, in a study that is `recoded`.
    """

    responses: Responses
    design: SamplingDesign
    alpha: float
    covariates: tuple[str, ...] = ()
    matching_score: str | None = None
    pooled: bool = False
    along: Along | None = None
    recoded_step_points: Ints | None = None

    @cached_property
    def group(self) -> Ints:
        """Each person's position in `groups`, (persons,)."""
        return protected(self.design.group)

    @cached_property
    def groups(self) -> pd.Index:
        """The groups' labels: the reference, then the focal groups."""
        return self.design.groups.rename(None)

    @property
    def group_by(self) -> tuple[str, ...]:
        """The person properties that make the groups; several are crossed."""
        return self.design.group_by

    @property
    def weights(self) -> Floats | None:
        """Sampling weights with a mean of one, (persons,)."""
        return protected(self.design.weights)

    @property
    def clusters(self) -> Ints | None:
        """Each person's cluster as 0, 1, ..., (persons,)."""
        return protected(self.design.clusters)

    @property
    def person_weights(self) -> str | None:
        """The name of the sampling weights."""
        return self.design.columns.person_weights

    @property
    def cluster(self) -> str | None:
        """The name of the clusters."""
        return self.design.columns.cluster

    @property
    def left_out(self) -> dict[str, int]:
        """How many persons are not in `responses`, by reason."""
        return dict(self.design.left_out)

    @property
    def n_focal(self) -> int:
        """The number of focal groups."""
        return len(self.design.groups) - 1

    @cached_property
    def sizes(self) -> Ints:
        """Persons in each group, (groups,)."""
        return protected(np.bincount(self.group, minlength=len(self.groups)))

    @cached_property
    def complete(self) -> bool:
        """Whether every person has a scored response to every item."""
        return bool(self.responses.stored_scores.min() >= 0)

    @cached_property
    def answered(self) -> Ints:
        """Scored responses of each group to each item, (groups, items)."""
        scores, group = self.responses.stored_scores, self.group
        counts = np.repeat(self.sizes[:, None], scores.shape[1], axis=1)
        if not self.complete:
            for k in range(len(counts)):
                own = scores.take(np.flatnonzero(group == k), axis=0)
                counts[k] = (own >= 0).sum(axis=0, dtype=np.int32)
        return protected(counts)

    @cached_property
    def administered(self) -> Bools:
        """Whether both a focal group and its reference met an item, (focal groups, items).

        Along a covariate, whether it was met at two of its values.
        """
        if self.along and not self.complete:
            return protected(np.less(*self.along.extremes(self.responses))[None])
        return protected(self.compared(self.answered).min(axis=1) > 0)

    @cached_property
    def proportions_right(self) -> Floats:
        """Each item's weighted mean score over its highest, in all groups together, (items,)."""
        scores, weights = self.responses.stored_scores, self.weights
        earned, answered = np.zeros((2, scores.shape[1]))
        for rows, block in blocks(scores):
            weight = np.ones(len(block), np.float32) if weights is None else weights[rows]
            earned += weight @ np.maximum(block, 0).astype(weight.dtype)
            answered += weight @ (block >= 0).astype(weight.dtype)
        possible = answered * self.responses.max_scores
        return protected(earned / np.where(possible > 0, possible, np.nan))

    def compared(self, counts: Ints) -> Ints:
        """Turn counts (groups, ...) into (focal groups, 2, ...): the reference's, then its own."""
        focal = counts[1:]
        reference = counts.sum(axis=0) - focal if self.pooled else counts[:1]
        return np.stack(np.broadcast_arrays(reference, focal), axis=1)

    @cached_property
    def recoded(self) -> "Study":
        """The study as the methods get it, with the responses of `scoring.in_steps`."""
        if self.recoded_step_points is not None:
            return self
        responses, points = in_steps(self.responses)
        return replace(self, responses=responses, recoded_step_points=protected(points))

    @property
    def step_points(self) -> Ints:
        """The user's points for a difference of one in `responses`, (items,)."""
        if self.recoded_step_points is None:
            return np.ones(self.responses.n_items, dtype=int)
        return self.recoded_step_points

    @property
    def score_ranges(self) -> Ints:
        """The user's points between the lowest and the highest score in `responses`, (items,)."""
        return self.step_points * self.responses.max_scores

    def require_groups(self, what: str) -> None:
        """Refuse `what` in a study along a covariate."""
        if self.along:
            raise OptionError(
                f"{what} compares groups, and this is DIF along {self.along.name!r}. Cut that "
                "into groups, and give them as group=."
            )

    def require_reference(self, what: str) -> None:
        """Refuse `what` in a pooled study."""
        if self.pooled:
            raise OptionError(f"{what} needs a named reference group, and not {POOLED!r}.")

    def with_focal(self, focal: Ints) -> "Study":
        """Return the study of the reference and some focal groups, given by position from 0."""
        chosen = np.append(0, focal + 1)
        position = np.full(len(self.groups), 0 if self.pooled else -1, dtype=self.group.dtype)
        position[chosen] = np.arange(len(chosen))
        design = replace(self.design, group=position[self.group], groups=self.design.groups[chosen])
        kept = design.group >= 0
        if kept.all():
            return replace(self, design=design)
        responses = self.responses.select(persons=kept)
        return replace(self, responses=responses, design=design.select(kept))

    def without_groups(self, dropped: Bools) -> "Study":
        """Leave out the persons of some groups (groups,). Group 0 stays, even if it is empty."""
        if (kept := ~dropped[self.group]).all():
            return self
        study = replace(self, responses=self.responses.select(persons=kept))
        return replace(study, design=self.design.select(kept)).with_focal(
            np.flatnonzero(~dropped[1:])
        )

    def under_replicates(self) -> Iterator["Study"]:
        """Yield the study under each set of replicate weights in turn."""
        design, replicates = self.design, self.design.replicates
        assert replicates is not None
        weights = 1.0 if design.weights is None else design.weights
        for multipliers in replicates.rescaled(design.weights).T:
            own = weights * multipliers[replicates.unit]
            yield replace(self, design=replace(design, weights=own, replicates=None))

    def unpooled(self) -> "Study":
        """Turn a pooled study into an ordinary one of the groups that have persons."""
        if not self.pooled:
            return self
        design = self.design
        if not self.sizes[0]:
            design = replace(design, group=design.group - 1, groups=design.groups[1:])
        return replace(self, design=design, pooled=False)

    def against_rest(self, focal: int) -> "Study":
        """Return one comparison of a pooled study as an ordinary study of two groups."""
        return replace(self.with_focal(np.array([focal])), pooled=False)


def as_list(value: object) -> list[Any]:
    """Read one label, or a collection of labels, as a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def item_mask(responses: Responses, items: object, argument: str) -> Bools:
    """Mark the named items, (items,); `argument` is named in errors."""
    names = [str(name) for name in as_list(items)]
    if not names:
        raise OptionError(f"{argument}= names no item. Give at least one.")
    positions = responses.items.get_indexer(names)
    if positions.min() < 0:
        name = names[positions.argmin()]
        raise OptionError(f"In {argument}=: {unknown('item', name, responses.items)}")
    return np.bincount(positions, minlength=len(responses.items)) > 0


def build_study(
    responses: Responses,
    group: str | Sequence[str] | None,
    reference: Hashable,
    focal: object = None,
    *,
    along: str | None = None,
    span: Span = None,
    alpha: float = 0.05,
    person_weights: str | None = None,
    cluster: str | None = None,
    replicates: Replicates | None = None,
    covariates: str | Sequence[str] | None = None,
    matching_score: str | None = None,
) -> Study:
    """Check the arguments of `dif` that concern persons, and leave out those who cannot count."""
    require_responses(responses)
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise OptionError(f"alpha must lie between 0 and 1, such as 0.05; got {alpha!r}.")
    covariates = () if covariates is None else tuple(as_list(covariates))
    columns = SamplingColumns(person_weights, cluster, replicates)
    required = covariates if matching_score is None else (*covariates, matching_score)
    if along is not None:
        _check_along(along, covariates, group=group, reference=reference, focal=focal)
        responses, design = sample_persons(responses, columns, required=(along, *required))
        covariate = Along.of(along, person_property(responses, along), design.weights, span)
        halves = pd.Index([f"lower {along}", f"higher {along}"], name="group")
        group_of = covariate.upper_half.astype(np.int16)
        design = replace(design, group=group_of, groups=halves, group_by=(along,))
        return _checked(
            Study(responses, design, alpha, covariates, matching_score, along=covariate)
        )
    if span is not None:
        raise OptionError("span= belongs with along=, which names a covariate such as age.")
    if group is None:
        raise OptionError("Give group= and reference= to compare groups, or a covariate in along=.")
    group_by = as_list(group)
    if twice := [name for name in covariates if name in group_by]:
        raise OptionError(f"{listing(twice)} makes the groups, so it cannot be a covariate too.")
    pooled = _is_keyword(reference, POOLED, responses, group_by)
    if focal is None:
        for name in group_by:
            _refuse_measurement(responses, name, pooled)
    elif _is_keyword(focal, ALL, responses, group_by):
        focal = None
    if reference is None:
        labels = responses.groups(group_by).categories
        raise OptionError(f"reference= names no group. Choose from {listing([*labels, POOLED])}.")
    responses, design = sample_persons(
        responses,
        columns,
        group=group_by,
        reference=None if pooled else reference,
        focal=None if pooled else focal,
        required=required,
    )
    if len(design.groups) < 2:
        labels = responses.groups(group_by).categories
        raise DataError(
            f"There is no focal group to compare with {listing(design.groups)}: DIF needs two "
            f"groups, and {listing(group_by)} holds {listing(labels)}."
        )
    if pooled:
        design = _pooled_design(responses, design, focal)
    return _checked(Study(responses, design, alpha, covariates, matching_score, pooled))


def _is_keyword(value: object, word: str, responses: Responses, group_by: list[str]) -> bool:
    """Tell whether `value` is the `word`. A group that is really called so is a group."""
    alone = value[0] if isinstance(value, list) and len(value) == 1 else value
    is_word = isinstance(alone, str) and alone == word
    return is_word and word not in responses.groups(group_by).categories


def _check_along(along: str, covariates: tuple[str, ...], **of_groups: object) -> None:
    check_column_name("along", along)
    for argument, value in of_groups.items():
        if value is not None:
            raise OptionError(
                f"along= takes the place of the groups, so leave {argument}= out. To allow for "
                "groups that differ in ability, name them in covariates=."
            )
    if along in covariates:
        raise OptionError(f"Ability already follows {along!r}. Leave it out of covariates=.")


def _refuse_measurement(responses: Responses, name: str, pooled: bool) -> None:
    """Refuse to make a group of each value of a column such as age."""
    if name not in responses.columns or responses.level(name) != "person":
        return
    values = responses.values(name)
    if not pd.api.types.is_numeric_dtype(values):
        return
    distinct = pd.Series(pd.unique(values)).dropna().to_numpy(float)
    # Whoever asks to pool many groups means them, so whole numbers are then codes.
    codes = pooled and not (distinct % 1).any()
    if len(distinct) > MOST_NUMBERED_GROUPS and not codes:
        raise OptionError(
            f"{name!r} holds {len(distinct):,} different numbers, and each would be a group. To "
            f"test DIF along it, give along={name!r} in place of the group. If the numbers are "
            f"codes of groups, add focal={ALL!r}."
        )


def _pooled_design(responses: Responses, design: SamplingDesign, focal: object) -> SamplingDesign:
    """Put the pool first. Groups that are not among `focal` belong to it alone."""
    labels = design.groups
    if focal is not None:
        chosen = sample_persons(responses, SamplingColumns(), group=design.group_by, focal=focal)
        labels = chosen[1].groups
    position = (labels.get_indexer(design.groups) + 1).astype(design.group.dtype)
    groups = pd.Index([POOLED, *labels], dtype=object, name=labels.name)
    return replace(design, group=position[design.group], groups=groups)


def _checked(study: Study) -> Study:
    if study.responses.n_items < 2:
        raise DataError("DIF compares an item with other items, so it needs at least two.")
    if study.matching_score is not None:
        score = person_property(study.responses, study.matching_score)
        if not pd.api.types.is_numeric_dtype(score) or not np.isfinite(score).all():
            raise DataError(f"matching_score {study.matching_score!r} must hold finite numbers.")
    for name in study.covariates:
        values = person_property(study.responses, name)
        refuse_stray_text(values.rename(name), "person")
        if pd.api.types.is_float_dtype(values) and np.isinf(values).any():
            raise DataError(f"The covariate {name!r} has infinite values. Make them missing.")
    if study.clusters is not None:
        _check_clusters(study, study.clusters)
    if study.design.replicates is not None:
        _check_replicates(study, study.design.replicates)
    return study


def _check_replicates(study: Study, replicates: ReplicateWeights) -> None:
    for group in range(1 if study.pooled else 0, len(study.groups)):
        own = replicates.select(study.group == group)
        name = f"Group {listing([study.groups[group]])}"
        if not own.varies_within:
            raise DataError(
                f"{name} lies in a single cluster of the replicate weights, so its sampling error "
                "cannot be estimated. Merge it with another group, or leave it out with focal=."
            )
        if own.df < _FEW_CLUSTERS:
            warn(f"{name} has only {own.df} independent replicates; its errors are uncertain.")


def _check_clusters(study: Study, clusters: Ints) -> None:
    n_groups, first = len(study.groups), 1 if study.pooled else 0
    group_of_pair = pd.unique(clusters * n_groups + study.group) % n_groups
    n_clusters = np.bincount(group_of_pair)[first:]
    where = f"Group {listing([study.groups[first + n_clusters.argmin()]])} lies in"
    if n_clusters.min() == 1:
        raise DataError(
            f"{where} a single {study.cluster!r}, so its sampling error cannot be estimated. "
            "Use smaller clusters, or leave cluster= out."
        )
    if n_clusters.min() < _FEW_CLUSTERS:
        warn(f"{where} only {n_clusters.min()} clusters, so clustered errors will be too small.")
