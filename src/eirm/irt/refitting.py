"""Refit a model with one item freed or tied, starting from all that is known of the baseline."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.estimation.optimizer import Restrictions, find_maximum
from eirm.irt.start import ItemStatistics, starting_point
from eirm.likelihood.grid import GridLikelihood
from eirm.likelihood.grid.one_type import KnownMaximum
from eirm.likelihood.protocol import Curvature
from eirm.model.parameters import ParameterMap
from eirm.model.presets import ItemResponseModel, ParameterLayout
from eirm.model.presets.binding import modelled_scores, wide_rows
from eirm.model.priors import LogPrior
from eirm.numerics.newton import Evaluation, Objective, Optimum, bounded_step, maximize
from eirm.responses import Responses
from eirm.responses.sampling import SamplingDesign

#: In a longer test, one item's curve hardly moves the information on the other items.
_SHORT_TEST = 30
#: Squared distances to the maximum, in standard errors, at which the three searches stop.
_ALONE_TOLERANCE, _UPDATED_TOLERANCE, _EXACT_TOLERANCE = 1e-5, 1e-3, 1e-7
_MOST_UPDATED_STEPS, _MOST_EXACT_STEPS = 12, 60
_LONGEST_UNCHECKED_STEP = 0.1


@dataclass(frozen=True, eq=False)
class Refit:
    """A model at its maximum. `value` and `information` include the priors."""

    layout: ParameterLayout
    likelihood: GridLikelihood
    log_prior: LogPrior
    point: Floats
    value: float
    information: Floats
    converged: bool


class Baseline:
    """A fitted model in groups, from which one item at a time is freed or tied."""

    def __init__(
        self,
        responses: Responses,
        sampling: SamplingDesign,
        model: ItemResponseModel,
        statistics: ItemStatistics,
    ) -> None:
        self.model, self.sampling = model, sampling
        layout = ParameterLayout.of(model)
        observed = wide_rows(layout, modelled_scores(model, responses), sampling.group)
        likelihood = GridLikelihood.build(
            observed,
            layout.predictors,
            model.families * len(model.groups),
            sampling.weights,
            steps=layout.type_steps,
        )
        start, log_prior = starting_point(layout, statistics), layout.log_prior()
        restrictions = Restrictions(log_prior=log_prior.evaluate, bounds=layout.bounds)
        solution = find_maximum(likelihood, [start], restrictions)
        # The last rule only confirmed the one before it, which is quicker.
        assert isinstance(solution.likelihood, GridLikelihood)
        likelihood = solution.likelihood.unrefined()
        fit = Refit(
            layout,
            likelihood,
            log_prior,
            solution.point,
            np.nan,
            np.asarray(solution.information),
            True,
        )
        self.fit = _exact_search(fit, solution.point)
        self._known = KnownMaximum.at(likelihood, self.fit.point)

    def refit(self, item: int, split: Bools) -> Refit:
        """Maximize with `split`, (3,), saying which of the item's a, b and c differ by group.

        The item is first fitted alone, which needs no pass over the other responses and takes care
        of the bends in its likelihood. Newton's method in all parameters then has little to do.
        """
        if np.array_equal(split, self.model.split[:, item]):
            return self.fit
        all_split = self.model.split.copy()
        all_split[:, item] = split
        layout = ParameterLayout.of(replace(self.model, split=all_split))
        likelihood = self.fit.likelihood.with_predictors(layout.predictors)
        types = item + len(self.model.items) * np.arange(len(self.model.groups))
        start = self._alone(layout, item, types, layout.restate(self.fit.layout, self.fit.point))
        log_prior = layout.log_prior()
        near = maximize(
            partial(_with_prior, self._known.with_types_updated(likelihood, types), log_prior),
            start,
            bounds=layout.bounds,
            tolerance=_UPDATED_TOLERANCE,
            longest_step=likelihood.search.longest_step,
            most_steps=_MOST_UPDATED_STEPS,
        )
        point, value = _last_step(near, layout)
        refit = Refit(
            layout,
            likelihood,
            log_prior,
            point,
            value,
            np.asarray(near.information),
            near.converged,
        )
        if len(self.model.items) <= _SHORT_TEST or not near.converged:
            return _exact_search(refit, point)
        return refit

    def _alone(self, layout: ParameterLayout, item: int, types: Ints, start: Floats) -> Floats:
        """Return `start` with one item's parameters at their maximum, given all the others."""
        positions, index = layout.positions(item), np.full(layout.size, -1)
        index[positions] = np.arange(len(positions))
        own = ParameterMap.from_index(index, start)
        predictors = layout.predictors.constrained(own)
        gain = self._known.types_alone(predictors, types)
        optimum = maximize(
            partial(_with_prior, gain, layout.log_prior(predictors)),
            start[positions],
            bounds=(layout.bounds[0][positions], layout.bounds[1][positions]),
            tolerance=_ALONE_TOLERANCE,
            longest_step=self.fit.likelihood.search.longest_step,
        )
        return own.full(optimum.point)


def _with_prior(objective: Objective, log_prior: LogPrior, x: Floats) -> Evaluation:
    evaluation = objective(x)
    return evaluation.plus(log_prior.evaluate(x)) if log_prior.terms else evaluation


def _exact_search(refit: Refit, start: Floats) -> Refit:
    """Finish by Newton's method with the observed information."""
    observed = partial(refit.likelihood.evaluate, curvature=Curvature.OBSERVED)
    optimum = maximize(
        partial(_with_prior, observed, refit.log_prior),
        start,
        bounds=refit.layout.bounds,
        tolerance=_EXACT_TOLERANCE,
        longest_step=refit.likelihood.search.longest_step,
        most_steps=_MOST_EXACT_STEPS,
    )
    return replace(
        refit,
        point=optimum.point,
        value=optimum.value,
        information=np.asarray(optimum.information),
        converged=optimum.converged,
    )


def _last_step(near: Optimum, layout: ParameterLayout) -> tuple[Floats, float]:
    """Take one more Newton step on trust: this close, the objective is quadratic."""
    step = bounded_step(np.asarray(near.information), near.gradient, near.point, layout.bounds)
    gain = float(step @ near.gradient)
    if gain > _UPDATED_TOLERANCE or np.abs(step).max() > _LONGEST_UNCHECKED_STEP:
        return near.point, near.value
    return np.clip(near.point + step, *layout.bounds), near.value + gain / 2
