"""Drive an engine to its maximum, choosing and checking the number of nodes."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from eirm.arrays import Floats
from eirm.errors import OptionError, TooLargeError
from eirm.families import Family
from eirm.glmm.covariance import Covariance
from eirm.glmm.quadrature import Quadrature
from eirm.glmm.quadrature.posterior import Rule, hermite_rule, rough_rule
from eirm.glmm.sample import Sample, offsets, person_rows
from eirm.inference.comparison import CONVERGED, EXACT
from eirm.numerics.newton import (
    Evaluation,
    Optimum,
    ascent_step,
    difference_information,
    maximize,
)

MOST_NODES = 250_000

#: The node counts tried on each axis, by the number of dimensions.
_LADDERS = {
    1: (7, 11, 15, 21, 31, 45, 65, 95, 141, 211, 315, 471),
    2: (7, 11, 15, 21, 29, 41, 59, 85),
    3: (5, 7, 9, 12, 15, 19, 24, 31),
}
#: Up to this many entries over nodes, an evaluation costs little more than its overhead.
_CHEAP = 300_000


@dataclass(frozen=True, eq=False)
class Solution:
    """An optimum whose information is the observed one, and how its integrals were taken.

    `accurate` is False if the most nodes were not enough.
    """

    optimum: Optimum
    nodes: int
    approximation: str
    accurate: bool = True


def starting_points(
    sample: Sample, family: Family, whole_gram: Floats, covariances: tuple[Covariance, ...]
) -> list[Floats]:
    """Return starts, best first: least squares on each row type's pooled responses, then on all.

    The second keeps cumulative thresholds in order where the first may not.
    """
    design, steps, present = sample.design, len(sample.y), sample.present
    weights, types = sample.weights[design.person], design.types.index
    size = len(design.types.offset) // steps
    y = np.array([np.bincount(types, step * weights, size) for step in sample.y])
    trials = np.bincount(types, sample.trials * weights, size)
    overall = y.sum(axis=1, keepdims=True) / trials.sum()
    offset = np.clip(offsets(design, steps), None, 1e3)
    theta = np.concatenate([np.zeros(0), *(covariance.pivots for covariance in covariances)])
    spread = 1.2 if covariances and family.link == "logit" else 1.0
    starts = []
    for own in (1.0, 0.0)[: 1 + (family.name == "cumulative")]:
        target = spread * family.start(own * y + overall, own * trials + 1)
        residual = (target[:, types] - offset) * present
        by_type = np.bincount(sample.step_rows.ravel(), residual.ravel(), steps * size)
        by_person = np.bincount(
            person_rows(design), residual.sum(axis=0), len(design.persons.offset)
        )
        moments = by_type @ design.types.matrix + by_person @ design.persons.matrix
        starts.append(np.concatenate([ascent_step(whole_gram, moments), theta]))
    return starts


def by_laplace(
    sample: Sample, family: Family, covariances: tuple[Covariance, ...], starts: list[Floats]
) -> Solution:
    """Fit several grouping factors."""
    from eirm.glmm.laplace import Laplace

    engine = Laplace(sample.design, sample.y, sample.trials, family, covariances)
    start = next((x for x in starts[:-1] if np.isfinite(engine(x).value)), starts[-1])
    optimum = maximize(engine, start, information=engine.approximate_information(start))
    return Solution(replace(optimum, information=engine.information(optimum.point)), 1, "Laplace")


def by_quadrature(engine: Quadrature, starts: list[Floats], nodes: int | None) -> Solution:
    """Fit one grouping factor, or none, with `nodes` on each axis or as many as it takes."""
    dimensions = engine.covariance.shape[1]
    laplace = hermite_rule(1, dimensions)
    start = next(
        (x for x in starts[:-1] if np.isfinite(engine.evaluate(x, laplace, 0).value)), starts[-1]
    )
    if not engine.covariance.size:
        return Solution(_newton(engine, laplace, start), 1, EXACT)
    if nodes is None and dimensions in _LADDERS:
        return _until_accurate(engine, start)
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


def _newton(engine: Quadrature, rule: Rule, start: Floats, **options: float) -> Optimum:
    return maximize(lambda x: engine.evaluate(x, rule, 2), start, **options)  # type: ignore[arg-type]


def _rough(engine: Quadrature, start: Floats) -> Optimum:
    """Get near the maximum on few nodes."""
    rule = rough_rule(engine.covariance.shape[1])
    optimum = _newton(engine, rule, start, tolerance=0.3, most_steps=15)
    return replace(optimum, point=optimum.point + _last_step(optimum, optimum.gradient))


def _last_step(optimum: Optimum, gradient: Floats) -> Floats:
    """Return Newton's step if it is short enough to take unchecked, else no step."""
    step = ascent_step(optimum.information, gradient)
    return step * (step @ gradient < 0.3 and np.abs(step).max(initial=0) < 0.1)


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
    cheap = [k for k in range(3) if engine.n_entries * ladder[k] ** dimensions <= _CHEAP]
    if not cheap:
        point = _rough(engine, point).point
    for nodes, more in pairwise(ladder[max(cheap, default=0) :]):
        rule = hermite_rule(nodes, dimensions)
        optimum = _newton(engine, rule, point, tolerance=1e-9 if cheap else 1e-6, most_steps=60)
        finer = engine.evaluate(optimum.point, hermite_rule(more, dimensions))
        step = _last_step(optimum, finer.gradient)
        point, accurate = optimum.point + step, _agrees(optimum, finer)
        if accurate or not np.isfinite(optimum.value):
            break
    optimum = replace(optimum, point=point, value=finer.value + step @ finer.gradient / 2)
    return Solution(optimum, more, CONVERGED if accurate else f"{more} nodes", accurate)


def _with_nodes(engine: Quadrature, start: Floats, nodes: int) -> Solution:
    dimensions = engine.covariance.shape[1]
    rule, rough = hermite_rule(nodes, dimensions), _rough(engine, start)
    guess = positive_definite(rough.information)
    optimum = maximize(lambda x: engine.evaluate(x, rule), rough.point, information=guess)
    point, name = optimum.point, "Laplace" if nodes == 1 else f"{nodes} nodes"
    if nodes > 5 and _agrees(optimum, engine.evaluate(point, hermite_rule(nodes + 2, dimensions))):
        information = engine.evaluate(point, rule, 2).information
    else:
        information = difference_information(
            lambda x: engine.evaluate(x, rule).gradient, point, optimum.gradient
        )
    assert information is not None
    return Solution(replace(optimum, information=information), nodes, name)
