"""The persons' priors, and their own effects given all effects that they share."""

from dataclasses import replace

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError
from eirm.formula import Grouping
from eirm.likelihood.adaptive.posterior import Rule
from eirm.likelihood.adaptive.slopes.bifactor import BifactorQuadrature, quadrature_of
from eirm.likelihood.protocol import Moments
from eirm.model.covariance import incidence
from eirm.model.data import ModelData
from eirm.model.extended.fixed import has_person_effect
from eirm.numerics.codes import distinct_rows, example_rows, value_codes
from eirm.results.fitted import FittedModel, VarianceComponent
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.joint import accurate_rule
from eirm.results.scoring.one_ability import informative_rows, score_one_ability

_NO_PERSON_EFFECT = (
    "The model has no random effect for persons. Add one, as in (1|id). "
    "If ids repeat across schools, leave person= out or make them unique."
)


def check_person_effect(data: ModelData) -> None:
    """Raise an error unless the persons have a random effect."""
    if not has_person_effect(data):
        raise OptionError(_NO_PERSON_EFFECT)


def check_has_abilities(model: FittedModel) -> None:
    """Do as `check_person_effect` does, without the data."""
    if not model.variances or next(iter(model.variances)) in model.shared_effects:
        raise OptionError(_NO_PERSON_EFFECT)


def single_prior(curves: TypeCurves, component: VarianceComponent) -> tuple[Floats, Floats] | None:
    """Return the mean and SD of each of the design's persons, or None if they have several."""
    design = curves.observed.design
    z, example = design.groupings[0].matrix, example_rows(design.person, len(curves.mean))
    own = design.types.index[example]
    for column in (*z.T, curves.ability_shift):
        if (column != column[0]).any():
            differences = column[design.types.index] - column[own][design.person]
            if np.abs(differences).max() > 1e-12 * np.abs(column).max():
                return None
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
    cell = observed.cells(canonical=curves.total_is_sufficient)
    sample = informative_rows(observed.collapse(cell, None), curves)
    predictors = curves.as_predictors(curves.mean[example], curves.spread[example])
    working = z @ component.transform
    quadrature = quadrature_of(sample, model.family, predictors, working, component.structure)
    if rule is not None and isinstance(quadrature, BifactorQuadrature):
        rule = accurate_rule(quadrature.dimensions)
    moments = Moments(*quadrature.moments(component.theta, rule))
    means, covariances = to_effects(
        moments, component, sample.design.groupings[0], sample.design.types.index
    )
    spread = curves.spread[observed.pattern]
    return Moments(means[cell] * spread[:, None], covariances[cell] * spread[:, None, None] ** 2)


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
