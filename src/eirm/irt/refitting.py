"""Refit a model with one item freed or tied, starting from all that is known of the baseline."""

from dataclasses import dataclass, replace

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.irt.marginal import GroupTerms, NodeTerms, posteriors, updated_terms
from eirm.irt.options import Specification
from eirm.irt.preparation import arrange, build_study, starting_point, usable
from eirm.irt.problem import Problem, climb, solve
from eirm.irt.sample import Sample
from eirm.numerics.newton import Evaluation, Optimum, ascent_step, maximize

#: In a longer test, one item's curve hardly moves the information on the other items.
_SHORT_TEST = 30
_CLOSE = 1e-3
_QUICK_STEPS = 12
_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class Maximum:
    """A problem and its solution."""

    problem: Problem
    optimum: Optimum


class Baseline:
    """A fitted model, kept with its posteriors and each group's information."""

    def __init__(self, sample: Sample, spec: Specification) -> None:
        self.sample, self.spec = sample, spec
        # A refit may tie an item that one group all got right, so those responses stay in.
        self.used = usable(sample, replace(spec, split=np.zeros_like(spec.split)))
        problem = build_study(sample, spec, self.used)
        self.problem, self.optimum = solve(problem, starting_point(sample, problem))
        self._terms = self.problem.group_terms(self.optimum.point, "exact")
        self._at = self.problem.node_terms(self.optimum.point)
        self._posteriors = [
            np.vstack([posterior.T for _, _, posterior, _ in posteriors(patterns, at)])
            for patterns, at in zip(self.problem.patterns, self._at, strict=True)
        ]

    def refit(self, item: int, split: Bools) -> Maximum:
        """Maximize with `split`, (3,), saying which of the item's a, b and c differ by group.

        The item climbs alone first, which needs no pass over the other responses and takes care
        of the bends in its likelihood. Newton's method in all parameters then has little to do.
        """
        if np.array_equal(split, self.spec.split[:, item]):
            return Maximum(self.problem, self.optimum)
        spec = replace(self.spec, split=self.spec.split.copy())
        spec.split[:, item] = split
        layout, centring = arrange(self.sample, spec, self.used)
        problem = replace(self.problem, layout=layout, centring=centring)
        start = self._climb_alone(
            problem, item, layout.place(self.problem.layout, self.optimum.point)
        )

        def objective(point: Floats) -> Evaluation:
            groups = zip(problem.patterns, problem.node_terms(point), self._terms, strict=True)
            return problem.combine(
                point, [updated_terms(p, at, item, known) for p, at, known in groups]
            )

        near = maximize(
            objective,
            start,
            bounds=problem.bounds,
            tolerance=_CLOSE,
            longest_step=1.0,
            most_steps=_QUICK_STEPS,
        )
        optimum = _last_step(problem, near)
        if layout.n_items <= _SHORT_TEST or not near.converged:
            optimum = climb(problem, optimum.point, "exact", tolerance=1e-7, most_steps=_MOST_STEPS)
        return Maximum(problem, optimum)

    def _climb_alone(self, problem: Problem, item: int, start: Floats) -> Floats:
        layout, positions = problem.layout.one_item(item, start)
        priors, centring = problem.priors.one_item(item), np.zeros((0, layout.size))
        alone = replace(problem, layout=layout, priors=priors, centring=centring)
        groups = []
        for patterns, at, posterior in zip(
            problem.patterns, self._at, self._posteriors, strict=True
        ):
            right, seen = patterns.marks.T[[item, patterns.seen_column[item]]]
            answers = (right, at.right[item]), (seen & ~right, at.wrong[item])
            groups.append([(posterior[rows], patterns.weights[rows], old) for rows, old in answers])

        def objective(point: Floats) -> Evaluation:
            pairs = zip(alone.node_terms(point), groups, strict=True)
            return alone.combine(point, [_item_terms(at, answers) for at, answers in pairs])

        start[positions] = maximize(
            objective, start[positions], bounds=alone.bounds, tolerance=1e-5, longest_step=1.0
        ).point
        return start


def _item_terms(at: NodeTerms, answers: list[tuple[Floats, Floats, Floats]]) -> GroupTerms:
    """Evaluate one item's new curve by reweighting the posteriors that its old curve gave.

    `answers` has, for right and then wrong, the posteriors (persons, nodes), the persons' weights
    and the old probabilities (nodes,).
    """
    value, counts, covariance = 0.0, [], np.zeros((at.kinds, at.kinds))
    new_terms = (at.right[0], at.if_right[:, 0]), (at.wrong[0], at.if_wrong[:, 0])
    for (posterior, weights, old), (new, gradients) in zip(answers, new_terms, strict=True):
        ratio = new / old
        likelihood = posterior @ ratio
        value += float(weights @ np.log(likelihood))
        counts.append((weights / likelihood) @ posterior * ratio)
        means = (gradients * ratio) @ posterior.T / likelihood
        covariance += (gradients * counts[-1]) @ gradients.T - (means * weights) @ means.T
    n_right, n_wrong = np.array(counts)[:, None]
    information = at.complete_information(n_right, n_wrong) - covariance
    return GroupTerms(value, at.gradient(n_right, n_wrong), information)


def _last_step(problem: Problem, near: Optimum) -> Optimum:
    """Take one more Newton step on trust: this close, the objective is quadratic."""
    free, step = ~problem.at_bound(near.point), np.zeros_like(near.point)
    step[free] = ascent_step(near.information[np.ix_(free, free)], near.gradient[free])
    gain = float(step @ near.gradient)
    if gain > _CLOSE or np.abs(step).max() > 0.1:
        return near
    return replace(
        near, point=np.clip(near.point + step, *problem.bounds), value=near.value + gain / 2
    )
