"""Starting values."""

import numpy as np

from eirm.arrays import Floats, Matrix, sum_by
from eirm.families import Family
from eirm.formula import Grouping
from eirm.model.covariance import Covariance
from eirm.model.sample import Sample, times, transposed_times, type_offsets
from eirm.numerics.long_rows import by_rows
from eirm.numerics.newton import ascent_step
from eirm.numerics.rank import solve_gram

#: Conditional logits are about this many times the marginal ones when abilities have SD 1.
_CONDITIONAL = 1.2
#: A logit is about this many times a probit.
_LOGIT_PER_PROBIT = 1.7
_CORRELATION = 0.6
#: An SD near 1 is about this many times the one that marginal residuals show.
_SD_PER_MARGINAL = 1.3
_START_SDS = 0.3, 2.0
#: Slopes vary less than intercepts, and a search from above an SD is the slower one.
_SLOPE_SD = 0.5
#: Row types with fewer responses, as under a covariate on each, tell little by their own rates.
_FEW_RESPONSES = 5
#: A smoothed rate is as near to 0 or 1 as that of so many responses can be.
_SMOOTH = 30.0


def starting_points(
    sample: Sample, family: Family, gram: Matrix, covariances: tuple[Covariance, ...]
) -> list[Floats]:
    """Return starts, best first, by least squares on each row type's pooled responses.

    Cumulative thresholds may then be out of order, so they get a second start from the responses
    of all row types together.
    """
    design = sample.design
    n_types = len(design.types.offset) // len(sample.y)
    sums = sample.totals_by_type()
    y, trials = sums[:-1], sums[-1]
    overall = y.sum(axis=1, keepdims=True) / trials.sum()
    # One response at the overall rate keeps every row type's rate off 0 and 1.
    totals = [(y + overall, trials + 1)]
    if len(y) == 1 and not family.counts and trials.mean() < _FEW_RESPONSES:
        totals = [(_smoothed(sample, gram)[None] * _SMOOTH, np.full(n_types, _SMOOTH))]
    if family.ordered_predictors:
        totals.append((np.broadcast_to(overall, y.shape), np.ones(n_types)))
    theta = [_theta(*pair) for pair in zip(design.groupings, covariances, strict=True)]
    targets = (_working_response(sample, family, *pair, bool(covariances)) for pair in totals)
    betas = [_solve(gram, transposed_times(design, target)) for target in targets]
    if len(covariances) > 1 and family.link == "logit" and not family.ordered_predictors:
        residuals = _marginal_residuals(sample, family, betas[0])
        for own, grouping in zip(theta, design.groupings, strict=True):
            if len(own) == 1 and (grouping.matrix == 1).all():
                own[0] = _moment_sd(sample, grouping, *residuals)
    return [np.concatenate([beta, *theta]) for beta in betas]


def _solve(gram: Matrix, products: Floats) -> Floats:
    solve = ascent_step if isinstance(gram, np.ndarray) else solve_gram
    return solve(gram, products)


def _marginal_residuals(sample: Sample, family: Family, beta: Floats) -> tuple[Floats, Floats]:
    """Return each row's residual and its variance, in a logistic model without random effects."""
    steps, stretch = len(sample.y), 1.0 if family.ordinal else _CONDITIONAL
    eta = times(sample.design, beta, steps, with_offsets=True)
    score, weight, _ = family.derivatives(eta / stretch, sample.y, sample.trials)
    return score.sum(axis=0), weight.sum(axis=0)


def _moment_sd(sample: Sample, grouping: Grouping, residual: Floats, variance: Floats) -> float:
    """Return a random intercept's SD, from how much its levels' total residuals vary."""
    is_persons = np.array_equal(grouping.index, sample.design.person)
    weight = 1.0 if is_persons else sample.weights[sample.design.person]
    count = sample.weights if is_persons else np.ones(len(grouping.levels))
    total, expected = (sum_by(grouping.index, weight * a, len(count)) for a in (residual, variance))
    excess = float(count @ (total**2 - expected)) / max(float(count @ expected**2), 1.0)
    return float(np.clip(_SD_PER_MARGINAL * np.sqrt(max(excess, 0.0)), *_START_SDS))


def _smoothed(sample: Sample, gram: Matrix) -> Floats:
    """Return each row type's rate under a linear probability model."""
    design = sample.design
    rates = (sample.y / np.maximum(sample.trials, 1) - 0.5) * sample.present
    fitted = times(design, _solve(gram, transposed_times(design, rates)), 1)[0]
    by_type = np.zeros(len(design.types.offset))
    by_type[design.types.index] = fitted
    return np.clip(by_type + 0.5, 0, 1)


def _working_response(
    sample: Sample, family: Family, y: Floats, trials: Floats, random_effects: bool
) -> Floats:
    """Return the predictors (steps, rows) that fit the row types' totals, less the offsets."""
    design, types, rate = sample.design, sample.design.types.index, y / trials
    stretch = _CONDITIONAL if random_effects and family.link == "logit" else 1.0
    target = by_rows(lambda some: family.start(y[:, some], trials[some]), len(trials))
    if random_effects and family.ordinal and not family.ordered_predictors:
        target = _given_ability(target, rate)
    else:
        target *= stretch
    target -= type_offsets(design).reshape(target.shape)
    by_person, step = design.persons.offset[design.persons.index], 0.0
    if not (family.ordinal or family.counts) and design.persons.matrix.nnz:
        # One scoring step lets the persons' covariates explain what the row types leave.
        mean_variance = float((rate * (1 - rate))[0] @ (trials - 1)) / len(types)
        step = stretch / (1 if family.canonical else _LOGIT_PER_PROBIT) / mean_variance
    present, has_offsets = sample.present, by_person.any()

    def of_rows(some: slice) -> Floats:
        own, person = target.take(types[some], axis=1), design.person[some]
        if has_offsets:
            own -= by_person.take(person)
        if step:
            residual = sample.y[:, some] - sample.trials[some] * rate.take(types[some], axis=1)
            own += residual * (step * sample.weights.take(person))
        return own * present[:, some]

    return by_rows(of_rows, len(types))


def _given_ability(logits: Floats, reached: Floats) -> Floats:
    """Take out of marginal adjacent logits (steps, types) the mean ability at each step.

    With an SD of 1, it is the step's distance from the mean score over 1 + the score's variance.
    """
    steps, mean = np.arange(len(logits)), reached.sum(axis=0)
    variance = (2 * steps + 1) @ reached - mean**2
    return logits - (steps[:, None] + 0.5 - mean) / (1 + variance)


def _theta(grouping: Grouping, covariance: Covariance) -> Floats:
    """Start at unit variances, since zero has no slope.

    Where each row has just one of the effects, they are abilities, and those correlate.
    """
    theta = covariance.pivots.astype(float)
    is_met = np.asfortranarray(grouping.matrix != 0)
    if covariance.shape[1] > 1 and (is_met.sum(axis=1) == 1).all():
        shared = ~covariance.pivots & (covariance.columns == 0)
        theta[shared] = _CORRELATION
    elif covariance.shape[1] > 1:
        theta[np.asarray(is_met.all(axis=0))[covariance.rows] & (covariance.rows > 0)] *= _SLOPE_SD
    return theta
