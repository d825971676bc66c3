"""How the persons were sampled: groups, weights, clusters, replicates, and who is left out.

Every analysis follows one rule. A person who has no group, cluster, zone, weight or replicate
weight, or whose weight is zero, is left out and counted. Weights are then scaled to a mean of one.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, OptionError, TooLargeError, check_choice, listing, unknown
from eirm.responses.replicates import Replicates, ReplicateWeights
from eirm.responses.responses import Responses

MOST_GROUPS = 200
#: With fewer clusters than this, a sandwich tends to understate the errors.
FEW_CLUSTERS = 30

_ONE_GROUP = pd.Index(["all"], name="group")


@dataclass(frozen=True)
class SamplingColumns:
    """The names of the columns that hold the sampling weights, clusters and replicates."""

    person_weights: str | None = None
    cluster: str | None = None
    replicates: Replicates | None = None

    def __post_init__(self) -> None:
        check_column_name("person_weights", self.person_weights)
        check_column_name("cluster", self.cluster)
        if not isinstance(self.replicates, Replicates | None):
            raise OptionError(
                "replicates= takes eirm.Replicates(columns, fay=0.5) or "
                f"eirm.Replicates.jackknife(zone, half), not a {type(self.replicates).__name__}."
            )
        if self.replicates is not None and self.cluster is not None:
            raise OptionError("replicates= already allows for the clusters. Leave cluster= out.")

    def among(self, available: Iterable[object]) -> Self:
        """Write a pattern of replicate columns out as the names that it matches."""
        if self.replicates is None:
            return self
        return replace(self, replicates=self.replicates.among(available, self.person_weights))

    @property
    def names(self) -> list[str]:
        """The columns in use."""
        names = [name for name in (self.person_weights, self.cluster) if name is not None]
        return names if self.replicates is None else [*names, *self.replicates.names]


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """The persons of an analysis.

    Attributes
    ----------
    group : (persons,)
        Each person's position in `groups`.
    groups
        The groups' labels, the reference first; "all" if no groups were asked for.
    group_by
        The person properties that make the groups. Several are crossed.
    weights : (persons,) or None
        Positive, with a mean of one.
    clusters : (persons,) or None
        Numbered from zero.
    left_out
        How many persons are not among them, by reason.
    replicates
        The replicate weights, if errors come from them.
    """

    group: Ints
    groups: pd.Index = field(default_factory=_ONE_GROUP.copy)
    group_by: tuple[str, ...] = ()
    columns: SamplingColumns = field(default_factory=SamplingColumns)
    weights: Floats | None = None
    clusters: Ints | None = None
    left_out: Mapping[str, int] = field(default_factory=dict)
    replicates: ReplicateWeights | None = None

    @classmethod
    def simple(cls, n_persons: int) -> Self:
        """Return the design of a simple random sample in one group."""
        return cls(np.zeros(n_persons, dtype=np.int16))

    def with_columns(self, columns: SamplingColumns, values: Mapping[str, pd.Series]) -> Self:
        """Add what `columns` names, from values that are usable for each person."""
        weights = clusters = replicates = None
        if name := columns.person_weights:
            weights = checked_weights(values[name], name)
        if (scheme := columns.replicates) and scheme.zone is not None:
            replicates = ReplicateWeights.from_zones(scheme, values)
        elif scheme:
            given = [checked_weights(values[name], name) for name in scheme.names]
            replicates = ReplicateWeights.from_columns(scheme, given, weights)
        if weights is not None:
            weights = weights / weights.mean()
        if name := columns.cluster:
            clusters, labels = pd.factorize(values[name])
            if len(labels) < 2:
                raise DataError(f"Clustered errors need several clusters, and {name!r} has one.")
        return replace(
            self, columns=columns, weights=weights, clusters=clusters, replicates=replicates
        )

    @property
    def is_complex(self) -> bool:
        """Whether errors must come from a sandwich or from replicates, not from the model."""
        return not (self.weights is None and self.clusters is None and self.replicates is None)

    @property
    def units(self) -> Ints | None:
        """Each person's cluster, or set of replicate weights; None for independent persons."""
        return self.clusters if self.replicates is None else self.replicates.unit

    def replicate_changes(self, unit_sums: Floats) -> Floats:
        """Return how each replicate changes weighted sums, given these for the first `units`.

        The result is (replicates, sums), scaled so that its sums of squares are the variances.
        """
        assert self.replicates is not None
        changes = self.replicates.rescaled(self.weights)[: len(unit_sums)] - 1
        return np.sqrt(self.replicates.factor) * (changes.T @ unit_sums)

    @property
    def n_clusters(self) -> int | None:
        """The number of clusters, if there are any."""
        return None if self.clusters is None else int(self.clusters.max()) + 1

    @property
    def warnings(self) -> tuple[str, ...]:
        """What a reader of the errors must know."""
        if self.replicates is not None and self.replicates.df < FEW_CLUSTERS:
            return (
                f"With only {self.replicates.df} independent replicates, the errors are "
                "uncertain, and tests reject too often.",
            )
        if self.n_clusters is None or self.n_clusters >= FEW_CLUSTERS:
            return ()
        return (f"With only {self.n_clusters} clusters, clustered errors tend to be too small.",)

    def select(self, persons: Ints | Bools) -> Self:
        """Return the design of some persons, who may repeat."""
        weights = None if self.weights is None else self.weights[persons]
        return replace(
            self,
            group=self.group[persons],
            weights=None if weights is None else weights / weights.mean(),
            clusters=None if self.clusters is None else pd.factorize(self.clusters[persons])[0],
            replicates=None if self.replicates is None else self.replicates.select(persons),
        )


def sample_persons(
    responses: Responses,
    columns: SamplingColumns,
    *,
    group: str | Sequence[str] | None = None,
    reference: Hashable = None,
    focal: object = None,
    required: Iterable[str] = (),
) -> tuple[Responses, SamplingDesign]:
    """Return the persons who can count in an analysis, and their design.

    Parameters
    ----------
    responses
        Returned as it is unless somebody is left out.
    columns
        The person properties with the weights, clusters and replicates.
    group
        A person property, or several to cross.
    reference
        The group that comes first. With None the groups keep their own order.
    focal
        The other groups to keep; by default all.
    required
        Further person properties that every person must have.
    """
    design, columns = SamplingDesign.simple(responses.n_persons), columns.among(responses.columns)
    reasons: dict[str, Bools] = {}
    if group is not None:
        group_by = (group,) if isinstance(group, str) else tuple(group)
        membership = responses.groups(group if isinstance(group, str) else list(group_by))
        chosen = _chosen_groups(membership, group_by, reference, focal)
        position = np.full(len(membership.categories) + 1, -1, dtype=np.int16)
        position[chosen] = np.arange(len(chosen))
        labels = membership.categories[chosen].rename("group")
        design = SamplingDesign(position[membership.codes], labels, group_by)
        reasons = {"no group": membership.codes < 0, "in another group": design.group < 0}
    for name in (*columns.names, *required):
        reasons[f"no {name}"] = person_property(responses, name).isna().to_numpy()
    if weights := columns.person_weights:
        reasons["weight zero"] = checked_weights(person_property(responses, weights), weights) == 0
    kept, left_out = _count_left_out(reasons, responses.n_persons)
    if left_out:
        design = replace(design.select(kept), left_out=left_out)
        _check_groups_remain(design)
        responses = responses.select(persons=kept)
    values = {name: person_property(responses, name) for name in columns.names}
    return responses, design.with_columns(columns, values)


def sampling_properties(
    responses: Responses, design: SamplingDesign
) -> tuple[dict[str, ArrayLike], SamplingColumns]:
    """Return the design of `responses` as person properties under names of our own, and those."""
    properties: dict[str, ArrayLike] = {}
    columns, scheme = SamplingColumns(), design.columns.replicates
    if design.weights is not None:
        properties["weight"], columns = design.weights, replace(columns, person_weights="weight")
    if design.clusters is not None:
        properties["cluster"], columns = design.clusters, replace(columns, cluster="cluster")
    if scheme is None:
        return properties, columns
    if scheme.zone is None:
        ours = replace(scheme, columns=[f"replicate{k + 1}" for k in range(len(scheme.names))])
    else:
        ours = replace(scheme, zone="zone", half=None if scheme.half is None else "half")
    properties |= dict(zip(ours.names, map(responses.values, scheme.names), strict=True))
    return properties, replace(columns, replicates=ours)


def person_property(responses: Responses, name: str) -> pd.Series:
    """Return a person property, without building the index of person ids."""
    check_column_name("A person property", name)
    known = [column for column in responses.columns if responses.level(column) == "person"]
    check_choice("person property", name, known)
    return pd.Series(responses.values(name), copy=False)


def check_column_name(argument: str, name: object) -> None:
    """Refuse anything but a column's name or None, such as the column itself."""
    if not isinstance(name, str | None):
        raise OptionError(f"{argument} is the name of a column, not a {type(name).__name__}.")


def checked_weights(values: pd.Series, name: str) -> Floats:
    """Return sampling weights as floats, NaN where missing."""
    numbers = values
    if values.dtype.kind not in "biuf":
        numbers = pd.to_numeric(values.astype(object), errors="coerce")
    weights = numbers.to_numpy(float, na_value=np.nan)
    bad = (np.isnan(weights) & values.notna().to_numpy()) | (weights < 0) | np.isinf(weights)
    if bad.any() or not (weights > 0).any():
        raise DataError(
            f"The weights in {name!r} must be numbers, not negative and not all zero, but they "
            f"include {listing(values[bad if bad.any() else ~bad].unique())}."
        )
    return weights


def _chosen_groups(
    membership: pd.Categorical, group_by: tuple[str, ...], reference: Hashable, focal: object
) -> list[int]:
    """Return the positions among the categories of the reference and then the other groups."""
    sizes = np.bincount(membership.codes.astype(np.intp) + 1)[1:]
    labels = membership.categories.tolist()
    codes = {labels[code]: int(code) for code in np.flatnonzero(sizes)}
    first = [] if reference is None else [_group_code(reference, codes, "reference group")]
    if focal is None:
        rest = [code for code in codes.values() if code not in first]
    else:
        one_label = isinstance(focal, str) or (len(group_by) > 1 and isinstance(focal, tuple))
        asked = list(focal) if isinstance(focal, Iterable) and not one_label else [focal]
        rest = list(dict.fromkeys(_group_code(label, codes, "focal group") for label in asked))
    if first and first[0] in rest:
        raise OptionError(f"{listing([labels[first[0]]])} cannot be both reference and focal.")
    if len(first) + len(rest) > MOST_GROUPS:
        raise TooLargeError(
            f"{listing(group_by)} makes {len(first) + len(rest):,} groups; the limit is "
            f"{MOST_GROUPS}. Cut a continuous property into bands, or keep fewer groups."
        )
    return [*first, *rest]


def _group_code(label: object, codes: Mapping[Hashable, int], kind: str) -> int:
    """Match a label as it is or as text, since a command line has only text."""
    if isinstance(label, tuple | list | np.ndarray):
        label = ":".join(map(str, label))
    for known, code in codes.items():
        spellings = [str(known)]
        if isinstance(known, float) and known.is_integer():
            spellings.append(f"{known:.0f}")
        if (label is not pd.NA and known == label) or str(label) in spellings:
            return code
    raise OptionError(unknown(kind, label, codes))


def _count_left_out(reasons: Mapping[str, Bools], n_persons: int) -> tuple[Bools, dict[str, int]]:
    """Count each person who is left out under the first reason that applies."""
    kept, left_out = np.ones(n_persons, dtype=bool), {}
    for reason, applies in reasons.items():
        if count := np.count_nonzero(kept & applies):
            left_out[reason] = int(count)
            kept &= ~applies
    return kept, left_out


def _check_groups_remain(design: SamplingDesign) -> None:
    empty = np.bincount(design.group, minlength=len(design.groups)) == 0
    if empty.any() or not len(design.group):
        causes = ", ".join(f"{reason}: {n:,}" for reason, n in design.left_out.items())
        where = f" in group {listing(design.groups[empty])}" if design.group_by else ""
        raise DataError(
            f"Nobody is left{where} ({causes}). Fill in the missing values, or choose other groups."
        )
