"""The mixed models behind explanatory DIF.

Their specifications name only columns made here, so none can clash with a user's.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Bools, Ints
from eirm.differential.scoring import person_blocks
from eirm.differential.study import Study
from eirm.errors import TooLargeError
from eirm.estimation.fit import Fit, estimate
from eirm.families import Adjacent, Binomial
from eirm.formula import RandomTerm, Term, build_formula
from eirm.glmm import GLMMResult
from eirm.model.binding import bind
from eirm.model.spec import ModelSpec
from eirm.numerics.threads import single_thread
from eirm.responses.sampling import sampling_properties

MOST_CELLS = 6_000
#: A smaller group cannot support a variance of its own, and would stop the fit for all groups.
FEWEST_FOR_VARIANCE = 20
_PERSON = ("person",)


@dataclass(frozen=True, eq=False)
class Models:
    """The models of one study, which differ only in the items that each group finds easier.

    `unstable` holds the labels of the groups whose own variance has no finite estimate.
    """

    study: Study
    common_variance: bool
    nagq: int | None
    unstable: tuple[Hashable, ...] = ()

    def __post_init__(self) -> None:
        answered = self.study.answered
        if answered.size > MOST_CELLS:
            raise TooLargeError(
                f"{len(answered)} groups by {answered.shape[1]:,} items is past the explanatory "
                f"model's limit of {MOST_CELLS:,}. Choose fewer groups with focal=, or method='mh'."
            )

    @property
    def sampled(self) -> bool:
        """Whether the errors come from the design, so that no likelihood ratio is chi-square."""
        return self.study.design.is_complex

    @property
    def covariates(self) -> dict[str, str]:
        """The user's name for each covariate of the formulas."""
        return {f"covariate{k}": name for k, name in enumerate(self.study.covariates, start=1)}

    @cached_property
    def own_variance(self) -> Bools:
        """Whether a group can support an ability variance of its own, (groups,)."""
        stable = ~self.study.groups.isin(self.unstable)
        return (self.study.sizes >= FEWEST_FOR_VARIANCE) & stable & (not self.common_variance)

    @cached_property
    def variance(self) -> Ints:
        """Number each group's ability variance, (groups,). The others share the largest one's."""
        sizes, own = self.study.sizes, self.own_variance
        owner = np.where(own, np.arange(len(sizes)), (sizes * own).argmax())
        return np.unique(owner, return_inverse=True)[1]

    @property
    def shares_variance(self) -> bool:
        """Whether some group has no variance of its own."""
        return bool(self.variance.max() < self.study.n_focal)

    @cached_property
    def sets(self) -> Ints:
        """Number the sets of items that persons of both groups link, (focal groups, items).

        The gap between two groups may differ from set to set, so items are compared within one.
        """
        study = self.study
        if study.complete:
            return np.zeros(study.administered.shape, dtype=int)
        own = [_linked(study, group) for group in range(len(study.groups))]
        return np.array([pd.factorize(own[0] * len(focal) + focal)[0] for focal in own[1:]])

    def further_sets(self) -> list[tuple[int, Bools]]:
        """Return the effects that give each set after a focal group's first a gap of its own."""
        return [
            (focal, met & (sets == number))
            for focal, (sets, met) in enumerate(
                zip(self.sets, self.study.administered, strict=True)
            )
            for number in np.unique(sets[met])[1:]
        ]

    def pair(self, focal: int) -> "Models":
        """Return the models of the reference and one focal group alone."""
        return replace(self, study=self.study.with_focal(np.array([focal])))

    def full(self) -> Fit:
        """Fit an easiness for every item in every group."""
        return self._fit([("item", "group")], [self._ability_variances()], {}, {})

    def restricted(self, effects: Sequence[tuple[int, Bools]], random: bool = False) -> GLMMResult:
        """Fit a gap for each group, and a shift for each (focal group, items) in `effects`.

        The k-th shift is labelled `effect_label`. If `random`, the first varies over persons.
        On one right-or-wrong item its variance and its correlation with ability both do no more
        than change the item's slope, so the correlation is then held at zero.
        """
        groups = range(len(self.study.groups))
        persons = {f"group{g}": (self.study.group == g).astype(np.int8) for g in groups}
        items = {f"items{k}": members.astype(float) for k, (_, members) in enumerate(effects)}
        gaps = [(f"group{g}",) for g in groups[1:]]
        shifts = [_shift_term(k, focal) for k, (focal, _) in enumerate(effects)]
        variances = [self._ability_variances()]
        if random:
            variance = self.variance[self.study.group]
            for number in np.unique(self.variance):
                persons[f"spread{number}"] = (variance == number).astype(np.int8)
            variances = self._variances_with_shift(*effects[0])
        return GLMMResult.of(self._fit([*gaps, *shifts], variances, persons, items))

    def _ability_variances(self) -> RandomTerm:
        if not self.variance.any():
            return RandomTerm(((),), _PERSON)
        column = "spread" if self.shares_variance else "group"
        return RandomTerm(((column,),), _PERSON, diagonal=True)

    def _variances_with_shift(self, focal: int, members: Bools) -> list[RandomTerm]:
        """Return each ability variance, and that of the first shift over the focal persons."""
        shift = _shift_term(0, focal)
        met = members & self.study.administered[focal]
        uncorrelated = self.study.responses.max_scores[met].sum() == 1
        terms = []
        for number in np.unique(self.variance):
            ability = (f"spread{number}",)
            with_shift = number == self.variance[focal + 1] and not uncorrelated
            terms.append(RandomTerm((ability, shift) if with_shift else (ability,), _PERSON))
        if uncorrelated:
            terms.append(RandomTerm((shift,), _PERSON))
        return terms

    @single_thread()
    def _fit(
        self,
        terms: Sequence[Term],
        variances: Sequence[RandomTerm],
        persons: Mapping[str, ArrayLike],
        items: Mapping[str, ArrayLike],
    ) -> Fit:
        """Fit the items' easiness, `terms` and the covariates, given these further properties."""
        study, responses = self.study, self.study.responses
        persons = {**persons, "group": pd.Categorical.from_codes(study.group, study.groups)}
        if self.shares_variance and self.variance.any():
            persons["spread"] = pd.Categorical(self.variance[study.group])
        persons |= {ours: responses.values(name) for ours, name in self.covariates.items()}
        properties, sampling = sampling_properties(responses, study.design)
        persons |= properties
        ordered = responses.max_scores.max() > 1
        easiness = [("item",), ("item", "step")] if ordered else [("item",)]
        covariates = [(name,) for name in self.covariates]
        spec = ModelSpec(
            build_formula("response", [*easiness, *terms, *covariates], variances),
            Adjacent() if ordered else Binomial(),
        )
        return estimate(bind(spec, responses.with_only(persons, items), sampling), self.nagq)


def _shift_term(position: int, focal: int) -> Term:
    return f"group{focal + 1}", f"items{position}"


def effect_label(position: int, focal: int) -> str:
    """Name the coefficient of a shift of `Models.restricted`."""
    return ":".join(_shift_term(position, focal))


def _linked(study: Study, group: int) -> Ints:
    """Number the sets of items that one group's persons connect, (items,)."""
    from scipy.sparse.csgraph import connected_components

    scores, given = study.responses.scores, study.answered[group] > 0
    together = np.zeros((scores.shape[1],) * 2, dtype=bool)
    for rows in person_blocks(*scores.shape):
        met = (scores[rows][study.group[rows] == group] >= 0).astype(np.float32)
        together |= met.T @ met > 0
        sets = connected_components(together, directed=False)[1]
        if np.ptp(sets[given]) == 0:
            break
    return sets.astype(int)
