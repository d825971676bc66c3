"""A block's integrand under `Predictors`, and where its nodes go.

For slot j of a cell, at step s and with u standard normal:

    eta[s, j] = easiness[s, j] + a[j] * (mean + shift[s, j] + spread * z[j]' Lambda u)
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.families.guessing import with_guessing
from eirm.likelihood.adaptive.blocks import last_axis
from eirm.likelihood.adaptive.posterior import Integrand, Rule, hermite_rule, integrate_parts
from eirm.likelihood.adaptive.rules import sobol_rule

#: Nodes on each axis for the posterior moments that centre a rule under guessing.
_PILOT_NODES = {1: 9, 2: 7, 3: 5}
#: The pilot rule is this much wider than the curvature at the mode suggests.
_PILOT_WIDTH = 1.25


class BlockPredictors(NamedTuple):
    """The predictors' values on a block. The last axis is its cells, or 1 for all of them.

    Attributes
    ----------
    shift : (steps, slots, cells)
    slope : (slots, cells)
    mean, spread : (cells,)
    directions : (slots, dimensions, cells)
        Z Lambda.
    """

    shift: Floats
    slope: Floats
    mean: Floats
    spread: Floats
    directions: Floats


@dataclass(frozen=True, eq=False)
class SlopedIntegrand(Integrand):
    """An `Integrand` with a run for each slot.

    Attributes
    ----------
    guessing : (slots, 1 or cells) or None
        With it, the scores and the information have one more "step", for the guessing.
    concave
        Leave that step out, and take negative information as zero, as a mode search needs.
    """

    predictors: BlockPredictors
    guessing: Floats | None = None
    concave: bool = False

    def part(self, cells: slice) -> Self:
        """Return a view of some of the cells."""
        return replace(
            self,
            block=self.block.part(cells),
            base=last_axis(self.base, cells),
            location=last_axis(self.location, cells),
            loadings=last_axis(self.loadings, cells),
            predictors=BlockPredictors(*(last_axis(values, cells) for values in self.predictors)),
            guessing=None if self.guessing is None else last_axis(self.guessing, cells),
        )

    def at(self, u: Floats) -> tuple[Floats, Floats, Floats]:
        """Return h (nodes, cells), and the slots' scores and information, at u."""
        if self.guessing is None:
            return super().at(u)
        if len(self.base) > 1:
            return self._of_mixed_formats(u, self.guessing > 0)
        eta = self.base[0][:, None] + self.shift(u)
        y, trials = self.block.y[0][:, None], self.block.trials[:, None]
        loglik, score, information = with_guessing(
            self.family.link, eta, self.guessing[:, None], y, trials
        )
        if self.concave:
            score, information = score[:1], np.maximum(information[:1, :1], 0)
        return loglik.sum(axis=0) - np.einsum("jqc,jqc->qc", u, u) / 2, score, information

    def _of_mixed_formats(self, u: Floats, guessed: Bools) -> tuple[Floats, Floats, Floats]:
        """Add the terms of the `guessed` slots, which have one step, to those of the others."""
        y, trials, steps = self.block.y, self.block.trials, len(self.base)
        ordered = replace(self.block, y=y * ~guessed, trials=trials * ~guessed)
        binary = replace(self.block, y=y[:1] * guessed, trials=trials * guessed)
        h, by_step, between_steps = replace(self, block=ordered, guessing=None).at(u)
        own_h, own_score, own_information = replace(self, block=binary, base=self.base[:1]).at(u)
        size, places = (steps, [0]) if self.concave else (steps + 1, [0, steps])
        score, information = (
            np.zeros((size, *by_step.shape[1:])),
            np.zeros((size, size, *by_step.shape[1:])),
        )
        score[:steps], information[:steps, :steps] = by_step, between_steps
        score[places] += own_score
        information[np.ix_(places, places)] += own_information
        # Both parts hold the normal density.
        return h + own_h + np.einsum("jqc,jqc->qc", u, u) / 2, score, information

    def placement(self, start: Floats, tolerance: float) -> tuple[Floats, Floats] | None:
        """Return the centre (r, cells) and scale (r, r, cells) of the nodes; None if impossible.

        They are the mode and its curvature. Guessing gives a posterior a long lower tail or a
        second mode, so there they are the posterior's mean and covariance under a pilot rule.
        """
        placed = replace(self, concave=True).mode(start, tolerance)
        if placed is None or self.guessing is None:
            return placed
        mode, scale = placed
        size = len(mode)
        pilot = hermite_rule(_PILOT_NODES[size], size) if size <= 3 else sobol_rule(256, size)
        mean, covariance = self.moments(mode, _PILOT_WIDTH * scale, pilot)
        if not np.isfinite(covariance).all():
            return None
        # A tenth of the mode's covariance keeps the rule from collapsing on one pilot node.
        covariance += np.einsum("ikc,jkc->ijc", scale, scale) / 10
        return mean, np.linalg.cholesky(covariance.transpose(2, 0, 1)).transpose(1, 2, 0)

    def moments(self, centre: Floats, scale: Floats, rule: Rule) -> tuple[Floats, Floats]:
        """Return the posterior mean (r, cells) and covariance (r, r, cells) of u."""
        means, covariances = [], []
        for _, posterior in integrate_parts(self, centre, scale, rule):
            mean = np.einsum("jqc,qc->jc", posterior.u, posterior.mass)
            gaps = posterior.u - mean[:, None]
            means.append(mean)
            covariances.append(np.einsum("iqc,jqc->ijc", gaps * posterior.mass, gaps))
        return np.concatenate(means, axis=-1), np.concatenate(covariances, axis=-1)

    def inverse_curvature(self, mode: Floats) -> Floats:
        """Return the inverse (r, r, cells) of minus the second derivative of h at a mode."""
        steps = len(self.base)
        information = self.at(mode[:, None])[2][:steps, :steps].sum(axis=(0, 1))[:, 0]
        scale = self.scale(information)
        return np.einsum("ikc,jkc->ijc", scale, scale)
