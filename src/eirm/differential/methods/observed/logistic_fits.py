"""Logistic regressions of every item on the matching score and the group, from the tables."""

from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.methods.observed.strata import StratumTables, ratio, total

_SEPARATED_SE = 100.0
_MOST_STEPS = 60
_LONGEST_STEP = 3.0
_TOLERANCE = 1e-13
_RIDGE = 1e-12


class LogisticFit(NamedTuple):
    """One model for every item; a model has 0, 1 or 2 group terms.

    Attributes
    ----------
    effects : (items, terms)
        The focal group's change in intercept and slope.
    lines : (booklets, items, 2)
        The reference group's intercept and slope in each booklet.
    covariance : (items, terms, terms)
    regression : (booklets, items, 2, terms)
        The regression of the group terms on each booklet's own two.
    """

    effects: Floats
    lines: Floats
    llf: Floats
    covariance: Floats
    regression: Floats

    @property
    def separated(self) -> Bools:
        """Whether the last group term has no finite estimate, (items,)."""
        return self.covariance[:, -1, -1] > _SEPARATED_SE**2


class LogisticRegressions:
    """Newton's method on all items' tables together, as each is too small to repay a call."""

    def __init__(self, tables: StratumTables) -> None:
        self.tables, size = tables, tables.moments.size
        # Weights are scaled to average one, so that the tolerances mean the same for any.
        self.mean_weight = ratio(total(size.sum(axis=0)), total(tables.persons.sum(axis=0)))
        self.size = ratio(size, self.mean_weight)
        self.right = ratio(tables.counts[1:].sum(axis=0), self.mean_weight)
        at_level, scores = self.size.sum(axis=0), tables.scores[:, None]
        n = at_level.sum(axis=1, keepdims=True)
        centred = scores - ratio((at_level * scores).sum(axis=1, keepdims=True), n)
        self.x = ratio(centred, np.sqrt(ratio((at_level * centred**2).sum(axis=1)[:, None], n)))
        self.powers = np.stack([np.ones_like(self.x), self.x, self.x**2], axis=-1).swapaxes(1, 2)
        right, n = self.right.sum(axis=(0, 2)), n[:, 0]
        self.n = n.sum(axis=0)
        self.null_llf = sum(special.xlogy(k, ratio(k, n)).sum(axis=0) for k in (right, n - right))
        self.start = np.stack([special.logit((right + 0.5) / (n + 1)), np.ones_like(n)], axis=-1)

    def nested_fits(self) -> list[LogisticFit]:
        """Fit the models with no, one and two group terms, each starting from the last."""
        fits = [self._fit(np.zeros((len(self.n), 0)), self.start)]
        for _ in range(2):
            fits.append(self._fit(np.pad(fits[-1].effects, ((0, 0), (0, 1))), fits[-1].lines))
        return fits

    def _fit(self, effects: Floats, lines: Floats) -> LogisticFit:
        """Maximize the likelihood by Newton's method.

        The information is block diagonal in the booklets' lines, so these are eliminated first,
        and the group terms are solved for with the Schur complement.
        """
        terms = effects.shape[1]
        for _ in range(_MOST_STEPS):
            eta = self._predictor(effects, lines)
            p = 1 / (1 + np.exp(-eta))
            score = self._sums(self.right - self.size * p)[..., :2]
            information = self._sums(self.size * p * (1 - p))[..., [[0, 1], [1, 2]]]
            inverse = np.linalg.inv(information.sum(axis=0) + _RIDGE * np.eye(2))
            cross = information[1, ..., :terms]
            regression, line_step = inverse @ cross, _times(inverse, score.sum(axis=0))
            schur = (cross[..., :terms, :] - cross.mT @ regression).sum(axis=0)
            covariance = np.linalg.inv(schur + _RIDGE * np.eye(terms))
            partial_score = (score[1, ..., :terms] - _times(cross.mT, line_step)).sum(axis=0)
            step = _times(covariance, partial_score)
            gain = (line_step * score.sum(axis=0)).sum(axis=(0, 2)) + (step * partial_score).sum(
                axis=1
            )
            if (gain < _TOLERANCE).all():
                break
            active = (gain >= _TOLERANCE)[:, None]
            step = _capped(step) * active
            effects = effects + step
            lines = lines + _capped(line_step - _times(regression, step)) * active
        llf = total((self.right * eta - self.size * np.log1p(np.exp(eta))).sum(axis=0))
        return LogisticFit(effects, lines, llf, covariance, regression)

    def r2(self, fit: LogisticFit) -> Floats:
        """Nagelkerke's R-squared."""
        return np.expm1(2 * (self.null_llf - fit.llf) / self.n) / np.expm1(
            2 * self.null_llf / self.n
        )

    def covariance(self, fit: LogisticFit) -> Floats:
        """Of the group terms: the inverse information, or the sandwich if it is needed."""
        if not self.tables.needs_sandwich or not fit.effects.size:
            return fit.covariance
        terms, own = fit.effects.shape[1], self.powers[..., :2]
        design = -(own @ fit.regression) + np.array([np.zeros_like(own), own])[..., :terms]
        directions = np.moveaxis(design @ fit.covariance, -1, 0).swapaxes(-1, -2)
        p = special.expit(self._predictor(fit.effects, fit.lines))
        residuals = ratio(np.array([min(k, 1) - p for k in self.tables.points]), self.mean_weight)
        variances = [self.tables.linearized_variance(residuals * d) for d in directions]
        covariance = np.array(variances).T[:, :, None] * np.eye(terms)
        if terms == 2:
            of_sum = self.tables.linearized_variance(residuals * directions.sum(axis=0))
            covariance[:, 0, 1] = covariance[:, 1, 0] = (of_sum - sum(variances)) / 2
        return covariance

    def _predictor(self, effects: Floats, lines: Floats) -> Floats:
        both = np.array([lines, lines])
        both[1, ..., : effects.shape[1]] += effects
        return np.clip(both[:, :, None, :, 0] + both[:, :, None, :, 1] * self.x, -300, 300)

    def _sums(self, values: Floats) -> Floats:
        """Sum `values` times 1, x and x^2 over levels: (2, booklets, items, 3)."""
        return (values.transpose(1, 3, 0, 2) @ self.powers).transpose(2, 0, 1, 3)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _capped(steps: Floats) -> Floats:
    longest = np.abs(steps).max(axis=-1, keepdims=True, initial=_LONGEST_STEP)
    return steps * (_LONGEST_STEP / longest)
