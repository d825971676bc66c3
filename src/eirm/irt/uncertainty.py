"""The covariance of the estimates, and errors of a, b and c and of their differences."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from eirm.arrays import Bools, Floats
from eirm.irt.layout import GUESSING, LOCATION, SLOPE, Layout
from eirm.irt.marginal import person_gradients
from eirm.irt.problem import Problem
from eirm.irt.sample import Sample

#: Curvature below this, on the scale of correlations, is what convergence leaves along a ridge.
_FLAT = 1e-5


@dataclass(frozen=True, eq=False)
class Parameters:
    """The free parameters and their covariance.

    `undetermined` marks those along which the likelihood is flat. Those `at_bound` are taken as
    known, so their rows of `covariance` are zero.
    """

    layout: Layout
    point: Floats
    covariance: Floats
    at_bound: Bools
    undetermined: Bools

    def item_terms(self, name: str) -> tuple[Floats, Floats, Floats]:
        """Return "slope", "intercept", "b" or "c" for every group and item, for the delta method.

        Returns
        -------
        value : (groups, items)
        index, gradient : (groups, items, terms)
            The free parameters that the value depends on, -1 for none, and its derivatives.
        """
        layout = self.layout
        values = layout.by_item(layout.slots(self.point))
        index = np.moveaxis(layout.by_item(layout.index), 1, 2)
        if name in ("slope", "c"):
            kind = SLOPE if name == "slope" else GUESSING
            return values[:, kind], index[..., [kind]], np.ones((*index.shape[:2], 1))
        slope, location = values[:, SLOPE], values[:, LOCATION]
        own = location, np.zeros_like(slope), np.ones_like(slope)
        if name == "b":
            slope = np.where(slope == 0, np.nan, slope)
            terms = np.where(
                layout.by_difficulty, own, (-location / slope, location / slope**2, -1 / slope)
            )
        else:
            terms = np.where(layout.by_difficulty, (-slope * location, -location, -slope), own)
        return terms[0], index[..., :2], np.moveaxis(terms[1:], 0, 2)

    def with_error(self, value: Floats, index: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """Return values, NaN if undetermined, and errors, NaN if nothing in them was estimated."""
        gradient = np.where(index >= 0, gradient, 0)
        covariance = self.covariance[index[..., None], index[..., None, :]]
        variance = np.einsum("...k,...kl,...l->...", gradient, covariance, gradient)
        unknown = (self.undetermined[index] & (gradient != 0)).any(axis=-1)
        se = np.sqrt(np.where(unknown | (variance <= 1e-20), np.nan, variance))
        return np.where(unknown, np.nan, value), se

    def difference_terms(self, name: str) -> tuple[Floats, Floats, Floats]:
        """Return `item_terms` for the reference group minus each focal group."""
        value, index, gradient = self.item_terms(name)
        index = np.concatenate(np.broadcast_arrays(index[:1], index[1:]), axis=2)
        gradient = np.concatenate(np.broadcast_arrays(gradient[:1], -gradient[1:]), axis=2)
        return value[:1] - value[1:], index, gradient


def parameters_at(problem: Problem, point: Floats, information: Floats) -> Parameters:
    """Invert the observed information, within the centring and without parameters at a bound."""
    at_bound, undetermined = problem.at_bound(point), np.zeros(len(point), bool)
    inner = np.ix_(~at_bound, ~at_bound)
    covariance = np.zeros_like(information)
    covariance[inner], undetermined[~at_bound] = _invert(information[inner])
    if len(problem.centring):
        along = problem.centring @ covariance
        covariance -= along.T @ np.linalg.solve(along @ problem.centring.T, along)
    return Parameters(problem.layout, point, covariance, at_bound, undetermined)


def sandwich(sample: Sample, problem: Problem, point: Floats, bread: Floats) -> Floats:
    """Return the design-based covariance of ``bread @ gradient``, for bread (rows, size)."""
    layout = problem.layout
    influence = np.zeros((sample.responses.n_persons, len(bread)))
    for members, patterns, at, index, slots in zip(
        sample.members,
        problem.patterns,
        problem.node_terms(point),
        layout.index,
        layout.slots(point),
        strict=True,
    ):
        own = bread[:, index] * (index >= 0)
        for rows, gradients in person_gradients(patterns, at):
            influence[members[rows]] = (
                own @ layout.pull(slots, gradients) * patterns.weights[rows]
            ).T
    if sample.clusters is not None:
        totals = np.zeros((sample.clusters.max() + 1, len(bread)))
        np.add.at(totals, sample.clusters, influence)
        influence = totals
    influence = influence[influence.any(axis=1)]
    influence -= influence.mean(axis=0)
    return influence.T @ influence * len(influence) / max(len(influence) - 1, 1)


def _invert(information: Floats) -> tuple[Floats, Bools]:
    """Return a generalized inverse and the parameters that have a part in a flat direction."""
    if not information.size:
        return information, np.zeros(0, bool)
    scale = np.maximum(np.abs(np.diag(information)), 1e-30) ** -0.5
    unit = information * scale * scale[:, None]
    root, failed = lapack.dpotrf(unit, lower=True)
    if not failed and np.trace(lower := lapack.dpotri(root, lower=True)[0]) < 1 / _FLAT:
        return (lower + np.tril(lower, -1).T) * scale * scale[:, None], np.zeros(len(scale), bool)
    values, vectors = np.linalg.eigh(unit)
    curved = values > _FLAT
    half = vectors[:, curved] * scale[:, None] / np.sqrt(values[curved])
    return half @ half.T, (vectors[:, ~curved] ** 2).sum(axis=1) > 1e-4
