"""The mixed models behind explanatory DIF.

Their specifications name only columns made here, so none can clash with a user's.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Bools, Floats, Ints, Numbers
from eirm.differential.methods.explanatory.linking import linked_by_others, linked_items
from eirm.differential.study import Study
from eirm.errors import TooLargeError
from eirm.estimation.fit import Fit, estimate
from eirm.families import Adjacent, Binomial, Cumulative
from eirm.formula import Formula, RandomTerm, Term, build_formula
from eirm.glmm import GLMMResult
from eirm.model.binding import bind
from eirm.model.priors import Priors, choose_priors, option_counts
from eirm.model.spec import ModelSpec
from eirm.numerics.threads import single_thread
from eirm.responses.sampling import sampling_properties

MOST_CELLS = 48_000
#: A smaller group cannot support a variance of its own, and would stop the fit for all groups.
FEWEST_FOR_VARIANCE = 20
_PERSON = ("person",)
_INSIDE_SLOPE, _LEAST_SLOPE = "per_slope", 0.1
#: The logit at which the guessing of an item is held if it has none.
_NO_GUESSING = -1000.0
#: The prior SD of a difficulty in one group, in SDs of ability. Under guessing, a group that is at
#: chance on an item would otherwise make it infinitely hard.
_DIFFICULTY_SD = 3.0


@dataclass(frozen=True, eq=False)
class Slopes:
    """What a model has beyond Rasch's: a slope for each item, which the groups share.

    Attributes
    ----------
    guessed : (items,)
        The items that also have a lower asymptote.
    falling : (items,)
        The items whose slope may be negative, and so has no prior.
    graded
        Whether ordered items follow the graded response model, and not generalized partial credit.
    steadied
        Whether the slopes have a prior although no item is guessed.
    fitted : (items,) or None
        The slopes in the full model, once it is fitted.
    """

    guessed: Bools
    falling: Bools
    graded: bool = False
    steadied: bool = False
    fitted: Floats | None = None

    @property
    def has_priors(self) -> bool:
        """Whether the estimates are posterior modes."""
        return self.steadied or bool(self.guessed.any())


@dataclass(frozen=True, eq=False)
class Models:
    """The models of one study, which differ only in the items that each group finds easier.

    `unstable` holds the labels of the groups whose own variance has no finite estimate.
    `slopes` is None for the Rasch or partial credit model. `near` is a fit of the full model with
    more guessed items, to start from.
    """

    study: Study
    common_variance: bool
    nagq: int | None
    unstable: tuple[Hashable, ...] = ()
    slopes: Slopes | None = None
    with_replicates: bool = True
    near: Fit | None = None

    def __post_init__(self) -> None:
        answered = self.study.answered[self.study.sizes > 0]  # the pool has no persons of its own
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
        members = (np.flatnonzero(study.group == group) for group in range(len(study.groups)))
        own = [linked_items(study.responses.stored_scores, persons) for persons in members]
        references = linked_by_others(own, study.answered > 0) if study.pooled else own[:1]
        pairs = np.array(references) * len(own[0]) + own[1:]
        return np.array([pd.factorize(pair)[0] for pair in pairs])

    @cached_property
    def priors(self) -> Priors:
        """BILOG's priors and a weak one on difficulty, if the model has any."""
        slopes, responses = self.slopes, self.study.responses
        if slopes is None or not slopes.has_priors:
            return Priors()
        n_options = option_counts(responses.n_options, responses.n_items)
        priors = choose_priors("default", "abc", np.where(slopes.guessed, n_options, np.inf))
        if not slopes.guessed.any():
            return replace(priors, c=None, exempt=tuple(np.flatnonzero(slopes.falling)))
        # The groups divide an item's log prior between them.
        difficulty = 0.0, _DIFFICULTY_SD / np.sqrt(len(self.study.groups))
        return replace(priors, b=difficulty, exempt=tuple(np.flatnonzero(~slopes.guessed)))

    def further_sets(self) -> list[tuple[int, Numbers]]:
        """Return the effects that give each set after a focal group's first a gap of its own."""
        slopes = 1 if self.slopes is None or self.slopes.fitted is None else self.slopes.fitted
        return [
            (focal, slopes * (met & (sets == number)))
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

    def restricted(
        self, effects: Sequence[tuple[int, Numbers]], random: bool = False
    ) -> GLMMResult:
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
        if random and self.slopes and self.slopes.fitted is not None:
            # A person's effects stand inside the slope, so this column puts one in logits.
            slopes = np.maximum(np.abs(self.slopes.fitted), _LEAST_SLOPE)
            items[_INSIDE_SLOPE] = effects[0][1] / np.copysign(slopes, self.slopes.fitted)
        return GLMMResult.of(self._fit([*gaps, *shifts], variances, persons, items))

    def random_label(self, focal: int) -> str:
        """Name the random effect of `restricted`."""
        return ":".join(self._random_shift(focal))

    def _random_shift(self, focal: int) -> Term:
        group, items = _shift_term(0, focal)
        return group, _INSIDE_SLOPE if self.slopes else items

    def _ability_variances(self) -> RandomTerm:
        if self.slopes or not self.variance.any():
            return RandomTerm(((),), _PERSON)
        column = "spread" if self.shares_variance else "group"
        return RandomTerm(((column,),), _PERSON, diagonal=True)

    def _variances_with_shift(self, focal: int, members: Numbers) -> list[RandomTerm]:
        """Return each ability variance, and that of the first shift over the focal persons."""
        shift = self._random_shift(focal)
        met = (members != 0) & self.study.administered[focal]
        uncorrelated = self.study.responses.max_scores[met].sum() == 1
        if self.slopes:
            return [RandomTerm(((), shift), _PERSON, diagonal=bool(uncorrelated))]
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
        design = study.design
        if not self.with_replicates:
            design = replace(design, columns=replace(design.columns, replicates=None))
        properties, sampling = sampling_properties(responses, design)
        spread, spread_properties = self._spread()
        persons |= properties | spread_properties
        ordered = responses.max_scores.max() > 1
        easiness = [("item",), ("item", "step")] if ordered else [("item",)]
        covariates = [(name,) for name in self.covariates]
        spec = ModelSpec(
            build_formula("response", [*easiness, *terms, *covariates], variances),
            Adjacent() if ordered else Binomial(),
            spread=spread,
        )
        data = responses.with_only(persons, items)
        if self.slopes is not None:
            spec = self._with_slopes(spec, self.slopes)
        return estimate(bind(spec, data, sampling), self.nagq, self.near)

    def _spread(self) -> tuple[Formula | None, dict[str, ArrayLike]]:
        """Return the terms of the log SD in a model with slopes, and the properties they need."""
        if self.slopes is None or not self.variance.any():
            return None, {}
        if not self.slopes.has_priors:
            return _terms((), ("spread" if self.shares_variance else "group",)), {}
        # A prior on the slopes depends on the unit of ability. With centred columns the mean log
        # SD is zero, so that it does not matter which group is the reference.
        shares = np.bincount(self.variance, self.study.sizes) / self.study.sizes.sum()
        columns: dict[str, ArrayLike] = {
            f"variance{number}": ((self.variance == number) - shares[number])[self.study.group]
            for number in range(1, len(shares))
        }
        return _terms((), *((name,) for name in columns)), columns

    def _with_slopes(self, spec: ModelSpec, slopes: Slopes) -> ModelSpec:
        by_item, met = _terms(("item",)), self.study.answered.any(axis=0)
        priors = self.priors
        if priors and not met.all():
            # The model's items are those that somebody met.
            chances = priors.c and tuple(priors.c[item] for item in np.flatnonzero(met))
            exempt = np.flatnonzero(np.isin(np.flatnonzero(met), priors.exempt))
            priors = replace(priors, c=chances, exempt=tuple(exempt))
        spec = replace(spec, discrimination=by_item, priors=priors)
        if slopes.graded:
            spec = replace(spec, family=Cumulative())
        if not slopes.guessed.any():
            return spec
        unguessed = self.study.responses.items[met & ~slopes.guessed]
        fixed = {f"guessing:item[{item}]": _NO_GUESSING for item in unguessed}
        return replace(spec, guessing=by_item, fixed=fixed)


def _terms(*terms: Term) -> Formula:
    return build_formula(None, terms)


def _shift_term(position: int, focal: int) -> Term:
    return f"group{focal + 1}", f"items{position}"


def effect_label(position: int, focal: int) -> str:
    """Name the coefficient of a shift of `Models.restricted`."""
    return ":".join(_shift_term(position, focal))
