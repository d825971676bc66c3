"""The one place that chooses among the integrators.

==========================================  ==================================================
Random effects                              By default
==========================================  ==================================================
One factor                                  `AdaptiveLikelihood`
A random intercept, with many cells         `RaschRegression`
One factor, with discrimination and so on   `GridLikelihood` or `SlopedLikelihood`
A bifactor model, with those                `SlopedLikelihood`, in two dimensions
Several factors, with those                 `ColumnLikelihood` around one of these two
Testlets, a bifactor model, small schools   `NestedLikelihood`
Those, and further factors                  `ColumnLikelihood` around it
Large schools alone                         `NestedLikelihood` if persons merge, which is quick
Large schools alone, otherwise              `ColumnLikelihood` around `RaschRegression`
Effects that differ by step                 `ColumnLikelihood` around `AdaptiveLikelihood`
Any other factors                           `CrossedLikelihood`
==========================================  ==================================================

With ``nagq=1`` a GLMM's effects are all integrated by Laplace's approximation. `banks` tells
when the information is kept structured.
"""

from dataclasses import replace

import numpy as np

from eirm.arrays import Ints
from eirm.errors import OptionError, TooLargeError
from eirm.formula.design import Design
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.likelihood import HUGE_COUNT, AdaptiveLikelihood
from eirm.likelihood.adaptive.slopes.likelihood import SlopedLikelihood
from eirm.likelihood.banks import bank_likelihood, is_bank, needs_structure
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.grid import GridLikelihood
from eirm.likelihood.grid.rasch import RaschRegression
from eirm.likelihood.laplace.likelihood import LaplaceLikelihood
from eirm.likelihood.multilevel.cells import merge_persons
from eirm.likelihood.multilevel.column_laplace import ColumnLikelihood
from eirm.likelihood.multilevel.crossed_likelihood import CrossedLikelihood
from eirm.likelihood.multilevel.effect_columns import (
    given_effects,
    given_effects_in_predictors,
    n_effects,
)
from eirm.likelihood.multilevel.hierarchy import (
    LARGE_OUTER_UNIT,
    Hierarchy,
    find_hierarchy,
    lies_within,
)
from eirm.likelihood.multilevel.nested_likelihood import CHEAP_GRID, NestedLikelihood
from eirm.likelihood.multilevel.refinement import needs_refinement
from eirm.likelihood.protocol import Likelihood
from eirm.model.data import ModelData
from eirm.model.sample import Sample

MOST_NODES_AN_AXIS = 1_000
MOST_NODES = 250_000
#: With more correlated effects on one factor, a rule that converges takes many minutes.
MOST_INTEGRATED_DIMENSIONS = 12
#: With fewer responses to each item curve, evaluating the curves costs more than sharing saves.
_RESPONSES_A_CURVE = 40

#: The most entries over the outer nodes at two levels, alone and inside further factors.
_MOST_NESTED_ENTRIES, _MOST_WRAPPED_ENTRIES = 50_000_000, 5_000_000
#: A larger outer unit needs a very fine grid, and Laplace's approximation over it is as good.
_MOST_ROWS_ON_A_GRID = 5_000
#: The most random effects of those further factors.
_MOST_WRAPPED_EFFECTS = 1_000


def compress(data: ModelData, nagq: int | None) -> tuple[Sample, Ints]:
    """Return the rows to fit and each person's cell, merging persons if the integrator can."""
    observed, weights = data.observed, data.sampling.weights
    by_step = _has_effects_by_step(data.design)
    if by_step:
        _check_effects_by_step(data.design)
    if len(data.design.groupings) <= 1:
        cell = observed.cells(data.family.canonical)
        return observed.collapse(cell, weights), cell
    if data.sampling.is_complex:
        _check_sampling(data, nagq)
    long = observed.long()
    sample = long.sample() if weights is None else replace(long.sample(), weights=weights)
    if by_step or (nagq is None and not _laplace_stands(data) and _persons_are_inner(data)):
        return merge_persons(sample, data.family, merge=not data.sampling.is_complex)
    return sample, long.pattern


def choose_likelihood(compressed: CompressedData, nagq: int | None) -> Likelihood:
    """Return the likelihood that a fit starts from, with `nagq` nodes or as many as it takes."""
    covariances = compressed.covariances
    _check_nodes(nagq, len(covariances), covariances[0].shape[1] if covariances else 1)
    if is_bank(compressed, nagq):
        return bank_likelihood(compressed)
    if compressed.predictors is not None:
        return _with_predictors(compressed, nagq)
    if _has_effects_by_step(compressed.data.design):
        return _around_persons(compressed, None if nagq is None else Integration("laplace"))
    if not any(covariance.size for covariance in covariances) and len(covariances) <= 1:
        return AdaptiveLikelihood.of(compressed, Integration("none"))
    if nagq is None and len(covariances) == 1 and RaschRegression.suits(compressed):
        return RaschRegression.of(compressed)
    if nagq is None and not _laplace_stands(compressed.data):
        return _automatic(compressed)
    if nagq is None or nagq == 1:
        return likelihood_under(compressed, Integration("laplace"))
    return AdaptiveLikelihood.of(compressed, Integration("adaptive", int(nagq)))


def likelihood_under(compressed: CompressedData, integration: Integration) -> Likelihood:
    """Return the likelihood under the rule that a fit ended on, for refits and posteriors."""
    if integration.automatic and needs_structure(compressed):
        return bank_likelihood(compressed)
    if compressed.predictors is not None:
        return _with_predictors(compressed, None if integration.automatic else integration.nodes)
    if _has_effects_by_step(compressed.data.design):
        return _around_persons(compressed, integration)
    if integration.factor:
        likelihood = _automatic(compressed)
        if isinstance(likelihood, ColumnLikelihood):
            inner = likelihood.inner
            if isinstance(inner, RaschRegression):
                return replace(
                    likelihood, inner=_one_factor_under(inner.cells.compressed, integration)
                )
            assert isinstance(inner, NestedLikelihood)
            return replace(likelihood, inner=replace(inner, integration=integration))
        return replace(likelihood, integration=integration)
    if len(compressed.covariances) > 1:
        return LaplaceLikelihood(compressed)
    return _one_factor_under(compressed, integration)


def _one_factor_under(compressed: CompressedData, integration: Integration) -> Likelihood:
    if integration.method == "grid":
        return RaschRegression.under(compressed, integration)
    return AdaptiveLikelihood.of(compressed, integration)


def _with_predictors(compressed: CompressedData, nagq: int | None) -> Likelihood:
    persons, *others = compressed.data.design.groupings
    for other in others:
        # Laplace's approximation over so many small units is both biased and very slow.
        if lies_within(other, persons):
            raise OptionError(
                f"With discrimination, guessing or spread, {other.name!r} cannot be a grouping "
                "factor, since it divides the persons. Write testlets as further abilities, as in "
                f"(1|{persons.name}) + diag(0 + testlet|{persons.name})."
            )
    if others and compressed.data.sampling.is_complex:
        _check_sampling(compressed.data, nagq)
    inner = one_factor_likelihood(_given_other_factors(compressed), nagq)
    return _around_other_factors(compressed, inner)


def _has_effects_by_step(design: Design) -> bool:
    return any(grouping.steps > 1 for grouping in design.groupings)


def _check_effects_by_step(design: Design) -> None:
    persons, *others = design.groupings
    has_person_effect = np.array_equal(persons.index, design.person)
    if not has_person_effect or any(lies_within(other, persons) for other in others):
        raise OptionError(
            "Random effects that differ by step need an effect for the persons, as in (1|id), and "
            "no grouping factor inside the persons. Write testlets as diag(0 + testlet|id)."
        )


def _around_persons(compressed: CompressedData, integration: Integration | None) -> Likelihood:
    """Take all other effects as coefficients, since only those can differ by step."""
    given = given_effects(compressed, range(1, len(compressed.covariances)))
    if integration is None:
        return _around_other_factors(compressed, AdaptiveLikelihood.automatic(given))
    return _around_other_factors(compressed, AdaptiveLikelihood.of(given, integration))


def _given_other_factors(compressed: CompressedData) -> CompressedData:
    if len(compressed.covariances) == 1:
        return compressed
    return given_effects_in_predictors(compressed)


def _around_other_factors(compressed: CompressedData, inner: Likelihood) -> Likelihood:
    outer = list(range(1, len(compressed.covariances)))
    return ColumnLikelihood.of(compressed, outer, inner) if outer else inner


def one_factor_likelihood(compressed: CompressedData, nagq: int | None) -> Likelihood:
    """Take the shared grid where persons share their curves, and adaptive nodes otherwise."""
    data, predictors = compressed.data, compressed.predictors
    assert predictors is not None
    n_types = len(predictors.discrimination.offset)
    shared = n_types <= max(data.nobs / _RESPONSES_A_CURVE, data.type_items().max() + 1)
    suits_grid = shared and compressed.sd_in_spread and not data.family.counts and nagq is None
    if not suits_grid and data.start is None:
        return SlopedLikelihood.of(compressed, nagq)
    families, weights = data.type_families or data.family, data.sampling.weights
    steps = compressed.type_steps
    return GridLikelihood.build(data.observed, predictors, families, weights, steps=steps)


def _automatic(
    compressed: CompressedData,
) -> AdaptiveLikelihood | NestedLikelihood | ColumnLikelihood | CrossedLikelihood:
    design, n_factors = compressed.sample.design, len(compressed.covariances)
    merged = n_factors > 1 and _persons_are_inner(compressed.data)
    if not merged and (nested := _two_levels(compressed, _MOST_NESTED_ENTRIES, CHEAP_GRID)):
        return nested
    if n_factors == 1 and compressed.covariances[0].shape[1] > MOST_INTEGRATED_DIMENSIONS:
        return AdaptiveLikelihood.of(compressed, Integration("laplace"))
    if n_factors == 1:
        return AdaptiveLikelihood.automatic(compressed)
    if compressed.data.sampling.is_complex and not merged:
        raise OptionError(
            "With person_weights or cluster, the persons and what lies inside them may have two "
            "correlated effects each. Take a random slope out."
        )
    if not merged and (around_regression := _around_rasch_regression(compressed)):
        return around_regression
    finest = 0 if merged else _finest_factor(design)
    if around_two_levels := _around_two_levels(compressed, finest):
        return around_two_levels
    return CrossedLikelihood.of(compressed, finest, merged)


def _two_levels(compressed: CompressedData, limit: int, if_large: int) -> NestedLikelihood | None:
    """Return quadrature at two levels, if they hold all effects and the work is within `limit`.

    Over large units that hold persons Laplace's approximation will do, so `if_large` applies.
    """
    hierarchy = find_hierarchy(compressed.sample.design, compressed.covariances)
    if hierarchy is None:
        return None
    if _has_large_units(hierarchy):
        limit = if_large
        will_not_merge = len(compressed.sample.design.persons.offset) > limit / 1_000
        if will_not_merge or np.bincount(hierarchy.outer).max() > _MOST_ROWS_ON_A_GRID:
            return None
    nested = NestedLikelihood.of(compressed, hierarchy)
    return nested if nested.n_entries <= limit or compressed.data.sampling.is_complex else None


def _has_large_units(hierarchy: Hierarchy) -> bool:
    units_in_one = len(hierarchy.inner.levels) / (hierarchy.outer.max() + 1)
    return bool(hierarchy.inner_factor == 0 and units_in_one >= LARGE_OUTER_UNIT)


def _around_rasch_regression(compressed: CompressedData) -> ColumnLikelihood | None:
    """Take the intercepts of a few large schools as predictors of ability, on shared nodes."""
    sample = compressed.sample
    persons, schools, *others = sample.design.groupings
    if others or not np.array_equal(persons.index, sample.design.person):
        return None
    if not (RaschRegression.suits(compressed) and lies_within(persons, schools)):
        return None
    n_schools, n_persons = len(schools.levels), len(persons.levels)
    # The schools' information is dense. And `CrossedLikelihood` merges a school's equal scores.
    is_small = n_schools <= _MOST_WRAPPED_EFFECTS and n_schools**2 <= len(sample.trials)
    n_scores = len(sample.design.types.offset) + 1
    would_merge = max(n_schools, len(sample.design.persons.offset)) * n_scores < n_persons
    is_intercept = schools.matrix.shape[1] == 1 and (schools.matrix == 1).all()
    if not is_small or would_merge or not is_intercept or needs_refinement(sample, schools, 1):
        return None
    given = given_effects(compressed, [1])
    by_person = merge_persons(given.sample, compressed.data.family, merge=False)[0]
    inner = RaschRegression.of(replace(given, whole=by_person, sample=by_person))
    return ColumnLikelihood.of(compressed, [1], inner)


def _around_two_levels(compressed: CompressedData, finest: int) -> ColumnLikelihood | None:
    """Return Laplace's approximation over the factors that two levels leave, if they are few."""
    design, covariances = compressed.sample.design, compressed.covariances
    if compressed.data.sampling.is_complex:
        return None
    factors = range(len(covariances))
    holders = [
        k
        for k in factors
        if k != finest and lies_within(design.groupings[finest], design.groupings[k])
    ]
    levels = [finest]
    if holders and not _persons_are_inner(compressed.data):
        levels = sorted([finest, max(holders, key=lambda k: len(design.groupings[k].levels))])
    outer = [k for k in factors if k not in levels]
    if not outer or n_effects([design.groupings[k] for k in outer]) > _MOST_WRAPPED_EFFECTS:
        return None
    inner = replace(design, groupings=tuple(design.groupings[k] for k in levels))
    hierarchy = find_hierarchy(inner, [covariances[k] for k in levels])
    if hierarchy is None or _has_large_units(hierarchy):
        return None
    nested = _two_levels(given_effects(compressed, outer), _MOST_WRAPPED_ENTRIES, 0)
    return None if nested is None else ColumnLikelihood.of(compressed, outer, nested)


def _laplace_stands(data: ModelData) -> bool:
    """Tell whether counts are so large that the approximation is all but exact.

    The information that quadrature over several factors needs would then be lost in rounding.
    """
    if len(data.design.groupings) == 1 or data.sampling.is_complex:
        return False
    long = data.observed.long()
    counts = long.response if data.family.counts else long.trials
    return counts is not None and bool(counts.max() > HUGE_COUNT)


def _finest_factor(design: Design) -> int:
    """Return the factor with the most levels, whose few responses each need quadrature most."""
    return int(np.argmax([len(grouping.levels) for grouping in design.groupings]))


def _persons_are_inner(data: ModelData) -> bool:
    """Tell whether the persons are integrated given all other effects, and so merge at once."""
    design = data.design
    persons, *others = design.groupings
    if len(persons.levels) != len(design.person_labels):
        return False
    if data.sampling.is_complex:
        return not any(lies_within(other, persons) for other in others)
    for other in others:
        small = len(persons.levels) < LARGE_OUTER_UNIT * len(other.levels)
        if (small or len(others) == 1) and lies_within(persons, other):
            return False
    return _finest_factor(design) == 0


def _check_sampling(data: ModelData, nagq: int | None) -> None:
    """Refuse weights and clusters unless the persons are independent given effects they share."""
    persons, *others = data.design.groupings
    if nagq is not None:
        raise OptionError(
            "With several grouping factors, weights, clusters and replicates need the default "
            "likelihood. Leave nagq out."
        )
    if len(persons.levels) != len(data.design.person_labels):
        raise OptionError("Weights, clusters and replicates need a random effect for the persons.")
    for other in others:
        if lies_within(persons, other):
            raise OptionError(
                "Weights, clusters and replicates cannot stand beside an effect for "
                f"{other.name!r}, which holds the persons. Use cluster={other.name!r} or "
                "replicates in place of that term, or drop them and keep the term."
            )
        if lies_within(other, persons) and len(others) > 1:
            raise OptionError(
                f"With person_weights or cluster, {other.name!r} must be the only grouping factor "
                "beside the persons. Make the other factors' effects fixed."
            )


def _check_nodes(nagq: object, n_factors: int, dimensions: int) -> None:
    """Refuse a node count that is no count, does not apply or is past the limit."""
    if nagq is None:
        return
    if isinstance(nagq, bool) or not isinstance(nagq, int | np.integer) or nagq < 1:
        raise OptionError(
            f"nagq must be a whole number from 1 (Laplace) up, or None to choose it, not {nagq!r}."
        )
    if nagq > 1 and n_factors > 1:
        raise OptionError(
            f"nagq={nagq} needs one grouping factor, and the model has {n_factors}. "
            "Leave nagq out to have the nodes chosen, or use nagq=1 for Laplace's approximation."
        )
    if nagq > MOST_NODES_AN_AXIS or int(nagq) ** dimensions > MOST_NODES:
        raise TooLargeError(
            f"nagq={nagq} in {dimensions} dimensions is past the limit of {MOST_NODES_AN_AXIS:,} "
            f"nodes an axis and {MOST_NODES:,} in all. Use fewer, or leave nagq out."
        )
