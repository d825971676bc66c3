"""Check before a fit that its parameters can be told apart."""

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError, listing
from eirm.estimation.problem import Problem
from eirm.estimation.variances import VarianceMap
from eirm.model.predictors import Predictors
from eirm.numerics.codes import Codes, distinct_rows
from eirm.numerics.rank import as_gram, independent_columns

#: Most models show that they are identified on so many rows.
_FIRST_ROWS = 4_000


def check_identified(
    problem: Problem, predictors: Predictors, live: Bools, variances: VarianceMap, start: Floats
) -> None:
    """Raise an error if some change in the parameters leaves every curve as it is.

    The responses depend on the parameters only through each row's intercept and its loadings on
    the standard normal effects. Their derivatives at a generic point must have full rank.
    """
    _check_enough_items(problem, live, len(start))
    if not (predictors.discrimination.matrix.nnz or problem.data.spec.spread):
        return
    design, rng = problem.sample.design, np.random.default_rng(0)
    n_types = len(predictors.discrimination.offset)
    point = start + rng.uniform(0.1, 0.3, len(start))
    if not np.isfinite(variances.full(point)).all():
        point[predictors.n_coefficients :] = start[predictors.n_coefficients :]
    known_apart = np.zeros(len(start), dtype=bool)
    if predictors.guessing is not None:
        known_apart[: predictors.n_coefficients] = predictors.guessing.columns
    # Other factors have effects of their own, which tell their variances apart from the rest.
    n_others = sum(np.isnan(f.values).sum() for f in variances.factors[not problem.sd_in_spread :])
    known_apart[len(start) - n_others :] = True
    n_first = max(_FIRST_ROWS, 10 * len(start))
    n_rows, n_person_rows = len(design.person), len(design.persons.offset)
    attempts: list[Ints | slice] = [slice(None)]
    if min(n_rows, n_types * n_person_rows) > n_first:
        attempts.insert(0, rng.choice(n_rows, n_first))
    for some in attempts:
        types, persons = design.types.index[some], design.persons.index[design.person[some]]
        kinds = distinct_rows([Codes(types, n_types), Codes(persons, n_person_rows)], len(types))
        pairs = types[kinds.example], persons[kinds.example]
        products = _products(problem, predictors, live, variances, point, *pairs)
        kept, null = independent_columns(as_gram(products + sparse.diags_array(1.0 * known_apart)))
        if kept.all():
            return
    raise NotIdentifiedError(_explanation(problem, null))


def _products(
    problem: Problem,
    predictors: Predictors,
    live: Bools,
    variances: VarianceMap,
    point: Floats,
    types: Ints,
    persons: Ints,
) -> sparse.csr_array:
    """Return J'J for the derivatives J of the intercepts and loadings of some rows."""
    x, n_types = point[: predictors.n_coefficients], len(predictors.discrimination.offset)
    slope, mean = predictors.discrimination.values(x)[types], predictors.mean.values(x)[persons]
    spread, rate, _ = (values[persons] for values in predictors.spread.derivatives(x))
    in_slope, shift = predictors.discrimination.matrix[types], predictors.shift.values(x)
    size, jacobians = len(x), []
    for first in range(0, len(live), n_types):
        at = first + types
        inside = (predictors.shift.matrix[at] + predictors.mean.matrix[persons]) * slope[:, None]
        jacobian = predictors.easiness.matrix[at] + inside + in_slope * (mean + shift[at])[:, None]
        jacobians.append(sparse.csr_array(jacobian)[live[at]])
    structure, z = problem.covariances[0], problem.sample.design.groupings[0].matrix[types]
    theta = variances.full(point)[size:][: structure.size]
    directions = z if problem.sd_in_spread else z @ structure.factor(theta)
    in_loading = in_slope * spread[:, None]
    in_loading += predictors.spread.matrix[persons] * (slope * rate)[:, None]
    for dimension, direction in enumerate(directions.T):
        jacobian = in_loading * direction[:, None]
        if not problem.sd_in_spread:
            in_theta = z[:, structure.rows] * (structure.columns == dimension)
            in_free = (
                (slope * spread)[:, None] * in_theta @ variances.jacobian(point)[: structure.size]
            )
            jacobian = sparse.hstack([jacobian, sparse.csr_array(in_free)])
        jacobians.append(sparse.csr_array(jacobian))
    for jacobian in jacobians:
        jacobian.resize(jacobian.shape[0], len(point))
    stacked = sparse.vstack(jacobians, format="csr")
    return stacked.T @ stacked


def _explanation(problem: Problem, null: Floats) -> str:
    design, coefficients = problem.data.design, problem.coefficients
    moved = np.abs(coefficients.matrix @ null[: coefficients.n_free]).max(axis=1) > 1e-6
    names = [term for term, places in design.terms.items() if moved[places].any()]
    if np.abs(null[coefficients.n_free :]).max(initial=0) > 1e-6:
        names.append(f"the variance of {design.groupings[0].name}")
    return (
        f"The model is not identified: {listing(names)} can change together and leave every "
        "probability as it is. Take one of them out, let some anchor items share their "
        "parameters, or hold a value with fixed=."
    )


def _check_enough_items(problem: Problem, live: Bools, n_free: int) -> None:
    """Refuse more parameters than the response patterns of a short test have probabilities."""
    data, design = problem.data, problem.sample.design
    if data.item is None or data.family.counts or data.observed.trials is not None:
        return
    steps = live.reshape(len(problem.sample.y), -1).sum(axis=0)
    repeated = design.rows_by_person.sizes().max() > len(steps)
    if len(steps) > len(data.item.levels) or repeated or data.spec.priors:
        return
    patterns = np.prod(steps + 1.0) - 1 if len(steps) < 30 else np.inf
    if n_free > patterns * len(design.persons.offset):
        raise NotIdentifiedError(
            f"The model is not identified: it has {n_free} parameters, and the patterns of "
            f"responses to {len(steps)} items have only {patterns:g} free probabilities. Add "
            "items, or let them share their discrimination or guessing."
        )
