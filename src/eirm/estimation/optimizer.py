"""Drive an engine to its maximum, choosing and checking the number of nodes."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from eirm.arrays import Floats
from eirm.errors import OptionError, TooLargeError
from eirm.estimation.divergence import check_bounded
from eirm.families import Family
from eirm.inference.comparison import CONVERGED, EXACT
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.adaptive.posterior import Rule, hermite_rule, rough_rule
from eirm.likelihood.laplace import Laplace
from eirm.model.covariance import Covariance
from eirm.model.sample import Sample
from eirm.numerics.newton import Evaluation, Objective, Optimum, ascent_step, maximize

MOST_NODES = 250_000

#: The node counts tried on each axis, by the number of dimensions.
_LADDERS = {
    1: (11, 15, 21, 31, 45, 65, 95, 141, 211, 315, 471),
    2: (11, 15, 21, 29, 41, 59, 85),
    3: (9, 12, 15, 19, 24, 31),
}
#: Up to this many entries over nodes, an evaluation costs little more than its overhead.
_CHEAP = 50_000
#: Within this squared distance in standard errors, the log-likelihood is close to quadratic.
_NEAR = 4.0
#: With larger counts, the two terms of Louis's information cancel to their last digits.
_HUGE_COUNT = 1e5


@dataclass(frozen=True, eq=False)
class Solution:
    """An optimum whose information is the observed one, and how its integrals were taken.

    `accurate` is False if the most nodes were not enough.
    """

    optimum: Optimum
    nodes: int
    approximation: str
    accurate: bool = True


def by_laplace(
    sample: Sample, family: Family, covariances: tuple[Covariance, ...], starts: list[Floats]
) -> Solution:
    """Fit several grouping factors."""
    engine = Laplace(sample.design, sample.y, sample.trials, family, covariances)
    return Solution(engine.maximize(_possible(engine, starts)), 1, "Laplace")


def by_quadrature(engine: Quadrature, starts: list[Floats], nodes: int | None) -> Solution:
    """Fit one grouping factor, or none, with `nodes` on each axis or as many as it takes."""
    dimensions = engine.covariance.shape[1]
    one_node = partial(engine.still, rule=hermite_rule(1, dimensions))
    start = _possible(one_node, starts)
    if not engine.covariance.size:
        return Solution(maximize(one_node, start), 1, EXACT)
    if nodes is None and dimensions in _LADDERS:
        huge = engine.largest_count > _HUGE_COUNT
        return (_by_differences if huge else _until_accurate)(engine, start)
    return _with_nodes(engine, start, nodes or 1)


def check_nodes(nodes: object, covariances: tuple[Covariance, ...]) -> None:
    """Refuse a node count that is no count, does not apply or is past the limit."""
    if nodes is None:
        return
    if isinstance(nodes, bool) or not isinstance(nodes, int | np.integer) or nodes < 1:
        raise OptionError(
            f"nagq must be a whole number from 1 (Laplace) up, or None to choose it, not {nodes!r}."
        )
    if nodes > 1 and len(covariances) > 1:
        raise OptionError(
            f"nagq={nodes} needs one grouping factor, and the model has {len(covariances)}. "
            "Leave nagq out: several factors are fitted by Laplace's approximation."
        )
    dimensions = covariances[0].shape[1] if covariances else 1
    if nodes > 1000 or int(nodes) ** dimensions > MOST_NODES:
        raise TooLargeError(
            f"nagq={nodes} in {dimensions} dimensions is past the limit of 1,000 nodes an axis "
            f"and {MOST_NODES:,} in all. Use fewer, or leave nagq out."
        )


def positive_definite(information: Floats) -> Floats:
    """Return a first BFGS matrix: `information`, with curvature of the wrong sign turned over."""
    if not lapack.dpotrf(information)[1]:
        return information
    values, vectors = np.linalg.eigh(information)
    return (vectors * np.maximum(np.abs(values), 1e-8)) @ vectors.T


def _possible(objective: Objective, starts: list[Floats]) -> Floats:
    return next((x for x in starts[:-1] if np.isfinite(objective(x).value)), starts[-1])


def _newton(
    engine: Quadrature,
    rule: Rule,
    start: Floats,
    tolerance: float,
    short_step: float = 0.0,
    slack: float = 0.1,
) -> Optimum:
    """Climb with still nodes. Their gradient is off the value's by the rule's own error."""
    objective = partial(engine.still, rule=rule)
    return maximize(
        objective, start, tolerance=tolerance, short_step=short_step, most_steps=40, slack=slack
    )


def _rough(engine: Quadrature, start: Floats) -> Optimum:
    """Get within a few standard errors of the maximum on few nodes, and one step further."""
    # So few nodes err a little on every person, and in a large sample a good step seems to lose.
    slack = max(0.1, 3e-5 * engine.n_responses)
    optimum = _newton(engine, rough_rule(engine.covariance.shape[1]), start, _NEAR, slack=slack)
    return replace(optimum, point=optimum.point + _last_step(optimum, optimum.gradient))


def _last_step(optimum: Optimum, gradient: Floats) -> Floats:
    """Return Newton's step if it is short enough to take unchecked, else no step."""
    step = ascent_step(optimum.information, gradient)
    return step * (step @ gradient < _NEAR and np.abs(step).max(initial=0) < 0.15)


def _agrees(optimum: Optimum, finer: Evaluation) -> bool:
    """Tell whether more nodes leave the log-likelihood and the estimates where they were."""
    change = finer.gradient - optimum.gradient
    tolerance = 2e-5 + 3e-9 * abs(optimum.value)
    moved = change @ ascent_step(optimum.information, change)
    return bool(abs(finer.value - optimum.value) < tolerance and moved < tolerance / 100)


def _until_accurate(engine: Quadrature, point: Floats) -> Solution:
    """Climb the ladder until the next count agrees at the optimum, and finish on that count."""
    dimensions = engine.covariance.shape[1]
    ladder = _LADDERS[dimensions]
    if engine.n_entries * ladder[1] ** dimensions <= _CHEAP:
        ladder = ladder[1:]
    else:
        rough = _rough(engine, point)
        better = engine.still(rough.point, hermite_rule(7, dimensions), information=False)
        point = rough.point + _last_step(rough, better.gradient)
    # The information is from before the last step, which at 0.001 moves an error by under 0.05%.
    # That saves a large sample an evaluation; a small one can afford to get closer.
    climb = partial(_newton, tolerance=1e-6, short_step=1e-3 if engine.n_responses > 1e5 else 1e-4)
    optimum = climb(engine, hermite_rule(ladder[0], dimensions), point)
    for nodes in ladder[1:]:
        if nodes > 31:
            _check_finite(engine, optimum)
        rule = hermite_rule(nodes, dimensions)
        finer = engine.still(optimum.point, rule, information=False)
        step, accurate = _last_step(optimum, finer.gradient), _agrees(optimum, finer)
        if accurate or nodes == ladder[-1] or not np.isfinite(optimum.value):
            break
        if optimum.converged and abs(finer.value - optimum.value) < 1e-6 * abs(finer.value):
            # So small a change leaves the information as it is.
            optimum = replace(optimum, value=finer.value, gradient=finer.gradient)
        else:
            optimum = climb(engine, rule, optimum.point + step)
    if nodes > 21:  # posteriors far from normal, whose information settles later than their value
        information = engine.still(optimum.point, rule).information
        assert information is not None
        optimum = replace(optimum, information=information)
    value = finer.value + step @ finer.gradient / 2
    optimum = replace(optimum, point=optimum.point + step, value=value)
    return Solution(optimum, nodes, CONVERGED if accurate else f"{nodes} nodes", accurate)


def _by_differences(engine: Quadrature, point: Floats) -> Solution:
    """Climb the ladder as `_until_accurate` does, with the information from differences."""
    dimensions = engine.covariance.shape[1]
    for nodes, more in pairwise((1, 5, *_LADDERS[dimensions])):
        solution = _with_nodes(engine, point, nodes)
        point = solution.optimum.point
        if _agrees(solution.optimum, engine.exact(point, hermite_rule(more, dimensions))):
            return replace(solution, approximation=CONVERGED)
    return replace(solution, accurate=False)


def _check_finite(engine: Quadrature, optimum: Optimum) -> None:
    theta = optimum.point[len(optimum.point) - engine.covariance.size :]
    check_bounded(engine.design.groupings[0], engine.covariance.factor(theta))


def _with_nodes(engine: Quadrature, start: Floats, nodes: int) -> Solution:
    dimensions = engine.covariance.shape[1]
    rule, rough = hermite_rule(nodes, dimensions), _rough(engine, start)
    guess = positive_definite(rough.information)
    optimum = maximize(partial(engine.exact, rule=rule), rough.point, information=guess)
    point, finer = optimum.point, partial(hermite_rule, nodes + 2, dimensions)
    louis = nodes > 5 and engine.largest_count <= _HUGE_COUNT
    if louis and _agrees(optimum, engine.exact(point, finer())):
        information = engine.still(point, rule).information
    else:
        information = engine.differenced_information(point, rule)
    assert information is not None
    name = "Laplace" if nodes == 1 else f"{nodes} nodes"
    return Solution(replace(optimum, information=information), nodes, name)
