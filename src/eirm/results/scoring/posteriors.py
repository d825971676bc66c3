"""The persons' abilities and effects in a model with named predictors."""

from dataclasses import replace

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.formula import Grouping
from eirm.likelihood.adaptive.posterior import Rule
from eirm.likelihood.adaptive.slopes.objective import SlopedQuadrature
from eirm.likelihood.protocol import Moments
from eirm.model.covariance import incidence
from eirm.numerics.codes import Distinct, constant_within, distinct_rows, value_codes
from eirm.results.fitted import FittedModel, VarianceComponent
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.one_ability import informative_rows, score_one_ability


def single_prior(curves: TypeCurves, component: VarianceComponent) -> tuple[Floats, Floats] | None:
    """Return the mean and SD of each of the design's persons, or None if they have several."""
    design = curves.observed.design
    z, persons = design.groupings[0].matrix, Distinct.of(design.person, len(curves.mean))
    columns = np.column_stack([z, curves.ability_shift])
    if (columns != columns[0]).any() and not constant_within(
        value_codes(columns).values[design.types.index], persons
    ):
        return None
    own = design.types.index[persons.example]
    sd = curves.spread * np.linalg.norm(z @ component.factor, axis=1)[own]
    return curves.mean + curves.ability_shift[own], sd


def person_effects(
    model: FittedModel, curves: TypeCurves, component: VarianceComponent, rule: Rule | None
) -> Moments:
    """Return the persons' effects (persons, effects) with their covariances, spread included.

    They are posterior means under a `rule`, and modes without one.
    """
    observed, design = curves.observed, curves.observed.design
    prior, z = single_prior(curves, component), design.groupings[0].matrix
    if prior is not None and rule is None and z.shape[1] == 1 and (z == 1).all():
        scores = score_one_ability(curves, *prior, "map")
        effects = scores.ability - prior[0][observed.pattern]
        return Moments(effects[:, None], scores.se[:, None, None] ** 2)
    # Persons who share a row of the design may differ in their school's effect.
    index, example = distinct_rows(
        [value_codes(curves.mean), value_codes(curves.spread)], len(curves.mean)
    )
    own = replace(design.persons, index=index, offset=curves.mean[example])
    observed = replace(
        observed, design=replace(design, persons=own, groupings=design.groupings[:1])
    )
    cell = observed.cells(canonical=False)
    sample = informative_rows(observed.collapse(cell, None), curves)
    predictors = curves.as_predictors(curves.mean[example], curves.spread[example])
    working = z @ component.transform
    quadrature = SlopedQuadrature(sample, model.family, predictors, working, component.structure)
    moments = Moments(*quadrature.moments(component.theta, rule))
    means, covariances = to_effects(
        moments, component, sample.design.groupings[0], sample.design.types.index
    )
    spread = curves.spread[observed.pattern]
    return Moments(means[cell] * spread[:, None], covariances[cell] * spread[:, None, None] ** 2)


def explained_by_effect(curves: TypeCurves) -> Floats:
    """Return what the ability terms add to each of a person's effects (persons, effects).

    It is the regression of those terms on the effects' covariates, over the person's own rows.
    """
    design = curves.observed.design
    z, persons = design.groupings[0].matrix, len(curves.mean)
    share = np.linalg.lstsq(z, np.ones(len(z)))[0]
    explained = np.outer(curves.mean, share * np.allclose(z @ share, 1))
    if curves.ability_shift.any():
        meets = incidence(design.groupings[0], design.types.index).tocsr()
        products = meets @ (z[:, :, None] * z[:, None]).reshape(len(z), -1)
        products = products.reshape(persons, z.shape[1], -1)
        targets = meets @ (z * curves.ability_shift[:, None])
        own = (np.linalg.pinv(products, hermitian=True) @ targets[:, :, None])[:, :, 0]
        # The terms of a dimension that a person never met have no value on any of their rows.
        unmet = (np.einsum("pjj->pj", products) == 0) & own.any(axis=0)
        explained = np.where(unmet, np.nan, explained + own)
    return explained[curves.observed.pattern]


def to_effects(
    moments: Moments, component: VarianceComponent, grouping: Grouping, row_type: Ints
) -> Moments:
    """Turn the moments of the standard effects u into those of b = Lambda u.

    An effect that a level never meets, and that no identified covariance ties to one it does,
    keeps its prior: it may share a latent dimension with the others only to save work.
    """
    factor = component.factor
    values, covariances = moments.mean @ factor.T, factor @ moments.covariance @ factor.T
    if len(factor) > 1:
        tied = component.structure.identified | np.eye(len(factor), dtype=bool)
        known = (incidence(grouping, row_type) @ (grouping.matrix != 0) > 0) @ tied
        prior = factor @ factor.T * tied * (~known[:, :, None] & ~known[:, None])
        values = values * known
        covariances = covariances * (known[:, :, None] & known[:, None]) + prior
    return Moments(values, covariances)
