"""Take out of a `Fit` what does not depend on its data any more."""

from dataclasses import replace

import numpy as np

from eirm.estimation.fit import Fit
from eirm.formula import Grouping
from eirm.inference.comparison import FitStatistics, fingerprint
from eirm.model.data import ModelData
from eirm.numerics.structured.covariance import leading
from eirm.results.fitted import FittedModel, VarianceComponent
from eirm.results.random_effects import level_effects


def fitted_model(fit: Fit) -> FittedModel:
    """Return the model that a fit found."""
    data, variances = fit.data, variance_components(fit)
    shared = [g.name for g in data.design.groupings if not _belongs_to_persons(g, data)]
    effects = level_effects(fit, variances) if shared else {}
    covariance, size = fit.covariance, len(fit.estimates.values)
    if isinstance(covariance, np.ndarray):
        # Rounding leaves the two triangles a little apart, and a saved model keeps only one.
        covariance = (covariance + covariance.T) / 2
    return FittedModel(
        spec=data.spec,
        recipe=data.recipe,
        coding=data.coding,
        scale=data.scale,
        item_column=data.item_column,
        roles=data.roles,
        extension=data.extension,
        held=data.held,
        terms=data.design.terms,
        estimates=replace(fit.estimates, covariance=leading(covariance, size)),
        variances=variances,
        covariance=covariance,
        shared_effects={name: effects[name] for name in shared},
        llf=fit.llf,
        record=fit.record,
    )


def fit_statistics(fit: Fit) -> FitStatistics:
    """Return what `anova` compares."""
    data, covariances = fit.data, fit.problem.covariances
    responses, totals = data.observed.totals()
    n_variances = sum(int(covariance.pivots.sum()) for covariance in covariances)
    n_covariances = len(fit.theta) - n_variances - len(data.held.correlations)
    n_variances -= len(data.held.sds)
    return FitStatistics(
        label=data.spec.text,
        llf=fit.llf,
        n_params=fit.problem.basis.transform.shape[1] + n_variances + n_covariances,
        n_variances=n_variances,
        n_covariances=n_covariances,
        n_dimensions=sum(covariance.shape[1] for covariance in covariances),
        nobs=data.nobs,
        n_persons=data.n_persons,
        fingerprint=fingerprint(responses, data.person_totals(totals), data.observed.trials),
        approximation=fit.record.approximation,
        family=f"{data.family.name} ({data.family.link})",
        weighted=data.sampling.weights is not None,
        n_clusters=data.sampling.n_clusters,
        replicates=str(data.sampling.replicates or ""),
        priors=str(data.spec.priors),
        log_prior=fit.log_prior,
    )


def variance_components(fit: Fit) -> dict[str, VarianceComponent]:
    """Return each grouping factor's covariance."""
    problem, groupings = fit.problem, fit.data.design.groupings
    ends = np.cumsum([covariance.size for covariance in problem.covariances], dtype=int)
    places = np.split(np.arange(len(fit.theta)), ends)
    return {
        grouping.name: VarianceComponent(
            name=grouping.name,
            columns=grouping.columns,
            n_levels=len(grouping.levels) if len(groupings) > 1 else fit.data.observed.n_persons,
            structure=problem.covariances[k],
            theta=fit.theta[places[k]],
            transform=problem.basis.effects[k],
            positions=len(fit.estimates.values) + places[k],
        )
        for k, grouping in enumerate(groupings)
    }


def _belongs_to_persons(grouping: Grouping, data: ModelData) -> bool:
    """Tell whether each level is one person's, as with ``id`` and ``id:testlet``."""
    design = data.design
    if not data.has_persons or len(grouping.levels) < len(design.person_labels):
        return False
    if grouping.name == data.recipe.person:
        return True
    return grouping.lies_within(design.person)
