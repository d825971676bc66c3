"""The one place that chooses among the integrators.

==========================================  ===============================================
Random effects                              By default
==========================================  ===============================================
One factor                                  `AdaptiveLikelihood`
One factor in another, or a bifactor model  `NestedLikelihood`, unless it would be too slow
Any other factors                           `CrossedLikelihood`
==========================================  ===============================================

With ``nagq=1`` all of them are integrated by Laplace's approximation.
"""

from dataclasses import replace

import numpy as np

from eirm.arrays import Ints
from eirm.errors import OptionError, TooLargeError, listing
from eirm.formula.design import Design
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.likelihood import AdaptiveLikelihood
from eirm.likelihood.adaptive.slopes.likelihood import SlopedLikelihood
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.grid import GridLikelihood
from eirm.likelihood.laplace.likelihood import LaplaceLikelihood
from eirm.likelihood.multilevel.cells import merge_persons
from eirm.likelihood.multilevel.crossed_likelihood import CrossedLikelihood
from eirm.likelihood.multilevel.hierarchy import find_hierarchy, lies_within
from eirm.likelihood.multilevel.nested_likelihood import NestedLikelihood
from eirm.likelihood.protocol import Likelihood
from eirm.model.data import ModelData
from eirm.model.sample import Sample

MOST_NODES_AN_AXIS = 1_000
MOST_NODES = 250_000
#: With fewer responses to each item curve, evaluating the curves costs more than sharing saves.
_RESPONSES_A_CURVE = 40

#: With this many inner units in an outer one, Laplace's approximation over it errs by under 0.002.
_LARGE_OUTER_UNIT = 10
#: The most entries over a grid, where outer units are that large and where they are not.
_CHEAP_GRID, _LARGEST_GRID = 300_000, 50_000_000


def compress(data: ModelData, nagq: int | None) -> tuple[Sample, Ints]:
    """Return the rows to fit and each person's cell, merging persons if the integrator can."""
    observed, weights = data.observed, data.sampling.weights
    if len(data.design.groupings) <= 1:
        cell = observed.cells(data.family.canonical)
        return observed.collapse(cell, weights), cell
    if data.sampling.is_complex:
        _check_sampling(data, nagq)
    long = observed.long()
    sample = long.sample() if weights is None else replace(long.sample(), weights=weights)
    if nagq is None and _persons_are_inner(data):
        return merge_persons(sample, data.family, merge=not data.sampling.is_complex)
    return sample, long.pattern


def choose_likelihood(compressed: CompressedData, nagq: int | None) -> Likelihood:
    """Return the likelihood that a fit starts from, with `nagq` nodes or as many as it takes."""
    covariances = compressed.covariances
    _check_nodes(nagq, len(covariances), covariances[0].shape[1] if covariances else 1)
    if compressed.predictors is not None:
        return _with_predictors(compressed, nagq)
    if not any(covariance.size for covariance in covariances) and len(covariances) <= 1:
        return AdaptiveLikelihood.of(compressed, Integration("none"))
    if nagq is None:
        return _automatic(compressed)
    if nagq == 1:
        return likelihood_under(compressed, Integration("laplace"))
    return AdaptiveLikelihood.of(compressed, Integration("adaptive", int(nagq)))


def likelihood_under(compressed: CompressedData, integration: Integration) -> Likelihood:
    """Return the likelihood under the rule that a fit ended on, for refits and posteriors."""
    if compressed.predictors is not None:
        return _with_predictors(compressed, None if integration.automatic else integration.nodes)
    if integration.factor:
        return replace(_automatic(compressed), integration=integration)
    if len(compressed.covariances) > 1:
        return LaplaceLikelihood(compressed)
    return AdaptiveLikelihood.of(compressed, integration)


def _with_predictors(compressed: CompressedData, nagq: int | None) -> Likelihood:
    if others := [grouping.name for grouping in compressed.data.design.groupings[1:]]:
        raise OptionError(
            "With discrimination, guessing, spread or priors, the persons are the one grouping "
            f"factor, but the formula also has {listing(others)}. Make items or raters fixed "
            "terms, and give schools as cluster=."
        )
    return one_factor_likelihood(compressed, nagq)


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
) -> AdaptiveLikelihood | NestedLikelihood | CrossedLikelihood:
    design, covariances = compressed.sample.design, compressed.covariances
    if len(covariances) > 1 and _persons_are_inner(compressed.data):
        return CrossedLikelihood.of(compressed, 0, merged=True)
    if hierarchy := find_hierarchy(design, covariances):
        nested = NestedLikelihood.of(compressed, hierarchy)
        units_in_one = len(hierarchy.inner.levels) / (hierarchy.outer.max() + 1)
        laplace_will_do = units_in_one >= _LARGE_OUTER_UNIT and hierarchy.inner_factor == 0
        limit = _CHEAP_GRID if laplace_will_do else _LARGEST_GRID
        if nested.n_entries <= limit or compressed.data.sampling.is_complex:
            return nested
    if len(covariances) == 1:
        return AdaptiveLikelihood.automatic(compressed)
    return CrossedLikelihood.of(compressed, _finest_factor(design), merged=False)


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
    if len(others) == 1 and lies_within(persons, others[0]):
        return False
    return _finest_factor(design) == 0


def _check_sampling(data: ModelData, nagq: int | None) -> None:
    """Refuse weights and clusters unless the persons are independent given effects they share."""
    persons, *others = data.design.groupings
    if nagq is not None:
        raise OptionError(
            "With several grouping factors, person_weights and cluster need the default "
            "likelihood. Leave nagq out."
        )
    if len(persons.levels) != len(data.design.person_labels):
        raise OptionError("person_weights and cluster need a random effect for the persons.")
    for other in others:
        if lies_within(persons, other):
            raise OptionError(
                f"person_weights and cluster cannot stand beside an effect for {other.name!r}, "
                f"which holds the persons. Use cluster={other.name!r} in place of that term, or "
                "drop them and keep the term."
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
