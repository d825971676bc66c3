"""Draw the parameters, then the shared effects given those, then each person given both."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError, TooLargeError
from eirm.model.data import ModelData
from eirm.numerics.structured import FactoredCovariance
from eirm.numerics.threads import single_thread
from eirm.results.fitted import FittedModel
from eirm.results.plausible.chains import Chains
from eirm.results.plausible.persons import PersonsToDraw, SharedDraw, normal_draws
from eirm.results.plausible.shared import SharedPosterior
from eirm.results.scoring.posteriors import check_person_effect
from eirm.simulation.checks import Seed, count, generator

MOST_DRAWS = 1_000


@single_thread()
def plausible_values(
    model: FittedModel, data: ModelData, fitted: ModelData | None, n: int, seed: Seed
) -> pd.DataFrame:
    """Draw `n` abilities for each person of `data`. `fitted` are the model's own rows, if kept."""
    n, rng = count("The number of plausible values", n), generator(seed)
    if n > MOST_DRAWS:
        raise TooLargeError(f"The limit is {MOST_DRAWS:,} plausible values; 10 to 20 are usual.")
    check_person_effect(data)
    if not np.isfinite(model.covariance.diagonal()).all():
        raise NotIdentifiedError(
            "The fit has no standard errors, so its parameters cannot be drawn. See its warnings."
        )
    persons = PersonsToDraw.of(model, data)
    draws = list(_shared_draws(model, persons, data, fitted, n, rng))
    at_estimates, runs = persons.under(model, model.shared_effects), []
    for rows in persons.rows.runs():
        chains, states = Chains.started(persons.posteriors(at_estimates, rows), rng), []
        for draw in draws:
            chains = chains.advanced(persons.posteriors(draw, rows), rng)
            states.append(chains.state)
        runs.append(states)
    effects = np.concatenate(runs, axis=-1)
    values = [persons.abilities(draw, u, rng) for draw, u in zip(draws, effects, strict=True)]
    columns = pd.Index([f"pv{k + 1}" for k in range(n)], name="draw")
    if values[0].ndim == 2:
        dimensions = pd.Index(data.design.groupings[0].columns, name="dimension")
        columns = pd.MultiIndex.from_product([columns, dimensions])
    return pd.DataFrame(np.column_stack(values), data.persons, columns)


def _shared_draws(
    model: FittedModel,
    persons: PersonsToDraw,
    data: ModelData,
    fitted: ModelData | None,
    n: int,
    rng: np.random.Generator,
) -> Iterator[SharedDraw]:
    if model.shared_effects and fitted is None:
        # Without the fitted rows, nothing tells how these effects follow the coefficients.
        for _ in range(n):
            effects = {
                name: replace(own, values=own.values + normal_draws(own.covariances, 1, rng)[0])
                for name, own in model.shared_effects.items()
            }
            yield persons.under(model, effects)
        return
    shared = None
    if model.shared_effects and fitted is not None:
        own_rows = persons if fitted is data else PersonsToDraw.of(model, fitted)
        shared = SharedPosterior.of(model, own_rows)
    covariance = model.covariance
    if isinstance(covariance, FactoredCovariance):
        draws = covariance.draws(n, rng)
    else:
        draws = normal_draws(covariance, n, rng)
    for errors in draws:
        drawn = _moved(model, errors, data)
        yield persons.under(drawn, {} if shared is None else shared.draw(drawn, rng))


def _moved(model: FittedModel, errors: Floats, data: ModelData) -> FittedModel:
    """Add `errors` to the coefficients and variance parameters, within their bounds."""
    values = model.estimates.values + errors[: len(model.estimates.values)]
    if data.bounds is not None:
        values = np.clip(values, *data.bounds)
    variances = {
        name: replace(own, theta=own.theta + errors[own.positions])
        for name, own in model.variances.items()
    }
    return replace(model, estimates=replace(model.estimates, values=values), variances=variances)
