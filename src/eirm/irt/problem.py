"""The objective of a model in all its groups, and the climb to its maximum."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.irt.layout import Layout
from eirm.irt.marginal import Detail, GroupTerms, NodeTerms, Patterns, grid, group_terms
from eirm.irt.priors import Priors
from eirm.numerics.newton import Evaluation, Optimum, StopReason, maximize

STEEPEST = 20.0
_GRID_TOLERANCE = 2e-5
_MOST_REFINEMENTS = 6


@dataclass(frozen=True, eq=False)
class Problem:
    """The log posterior, or the log-likelihood if there are no priors, of the free parameters.

    Attributes
    ----------
    centring : (constraints, size)
        Contrasts held at zero. The likelihood is flat along each, so a penalty holds it exactly.
    step, reach
        The grid's spacing and half width, in SDs of each group's abilities.
    """

    patterns: tuple[Patterns, ...]
    layout: Layout
    priors: Priors
    centring: Floats
    step: float = 0.4
    reach: float = 4.4

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """Each parameter's range. At an SD of exactly zero, the gradient could not lead away."""
        slope, guessing = (
            (1e-3 if self.priors.a else -STEEPEST),
            (0 if self.priors.c is None else 1e-6),
        )
        low, high = np.array([[slope, -60, guessing, -60, 1e-4], [STEEPEST, 60, 0.99, 60, 30]])
        return low[self.layout.kind], high[self.layout.kind]

    def at_bound(self, point: Floats) -> Bools:
        """Say which parameters are at an end of their range."""
        return (point <= self.bounds[0]) | (point >= self.bounds[1])

    def node_terms(self, point: Floats) -> list[NodeTerms]:
        """Evaluate each group's curves on the grid."""
        layout, nodes = self.layout, grid(self.step, self.reach)
        return [
            NodeTerms(layout.standard_curves(s), nodes, layout.kinds) for s in layout.slots(point)
        ]

    def group_terms(self, point: Floats, detail: Detail = "gradient") -> list[GroupTerms]:
        """Evaluate each group's log-likelihood."""
        groups = zip(self.patterns, self.node_terms(point), strict=True)
        return [group_terms(patterns, at, detail) for patterns, at in groups]

    def evaluate(self, point: Floats, detail: Detail = "gradient") -> Evaluation:
        """Evaluate the objective."""
        return self.combine(point, self.group_terms(point, detail))

    def combine(self, point: Floats, groups: list[GroupTerms]) -> Evaluation:
        """Add up the groups' terms, the priors and the centring in the free parameters."""
        layout = self.layout
        value, gradient, curvature = self.priors.terms(layout, point)
        off_centre = self.centring @ point
        value += sum(terms.value for terms in groups) - off_centre @ off_centre / 2
        gradient = gradient - off_centre @ self.centring
        wanted = groups[0].information is not None
        information = np.diag(curvature) + self.centring.T @ self.centring if wanted else None
        for index, slots, terms in zip(layout.index, layout.slots(point), groups, strict=True):
            free = index >= 0
            gradient[index[free]] += layout.pull(slots, terms.gradient[..., None])[free, 0]
            if information is not None and terms.information is not None:
                own = layout.pull_information(slots, terms.information, terms.gradient)
                information[np.ix_(index[free], index[free])] += own[free][:, free]
        return Evaluation(value, gradient, information)


def solve(problem: Problem, start: Floats) -> tuple[Problem, Optimum]:
    """Maximize, and return the problem on a grid that refining no longer changes.

    A few scoring steps on a coarse grid come close, BFGS from their matrix comes closer, and
    Newton's method ends it, mostly with the one evaluation that the errors need anyway.
    """
    optimum = climb(problem, start, "rough", tolerance=3.0, most_steps=8)
    problem = replace(problem, step=_needed_step(problem, optimum.point), reach=6.5)
    for _ in range(_MOST_REFINEMENTS):
        near = climb(problem, optimum.point, information=optimum.information, most_steps=30)
        optimum, finer = near, _refined(problem, near)
        if finer is None:
            optimum = climb(problem, near.point, "exact", tolerance=1e-8)
            finer = None if optimum.evaluations == 1 else _refined(problem, optimum)
        if finer is None:
            return problem, optimum
        problem = finer
    optimum = climb(problem, optimum.point, "exact")
    if _refined(problem, optimum):
        optimum = replace(optimum, stop_reason=StopReason.MOST_STEPS)
    return problem, optimum


def climb(
    problem: Problem,
    start: Floats,
    detail: Detail = "gradient",
    tolerance: float = 1e-9,
    **options: Any,
) -> Optimum:
    """Run the optimizer within the problem's bounds, with this much of the information."""
    objective = partial(problem.evaluate, detail=detail)
    return maximize(
        objective, start, bounds=problem.bounds, tolerance=tolerance, longest_step=1.0, **options
    )


def _needed_step(problem: Problem, point: Floats) -> float:
    """Return about the narrowest posterior's SD, where the trapezoid rule's error is 1e-8."""
    most = 0.0
    for patterns, at in zip(problem.patterns, problem.node_terms(point), strict=True):
        information = (at.slope * at.knows) ** 2 * at.wrong / at.right
        booklets = np.zeros((patterns.marks.shape[1], len(at.nodes)))
        np.add.at(booklets, patterns.seen_column, information)
        sample = patterns.marks[:: len(patterns.marks) // 200 + 1]
        most = max(most, (sample @ booklets).max())
    return float(min(0.4, 1.0 / np.sqrt(1 + most)))


def _refined(problem: Problem, optimum: Optimum) -> Problem | None:
    """Return a better grid if that changes the log-likelihood."""

    def differs(other: Problem) -> bool:
        tolerance = max(_GRID_TOLERANCE, 3e-10 * abs(optimum.value))
        return abs(other.evaluate(optimum.point).value - optimum.value) > tolerance

    better = replace(problem, step=0.75 * problem.step, reach=problem.reach + 1.5)
    if not differs(better):
        return None
    finer, wider = replace(problem, step=better.step), replace(problem, reach=better.reach)
    if not differs(wider):
        return finer
    return better if differs(finer) else wider
