"""Logistic regression DIF: uniform, non-uniform and joint tests."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Floats
from eirm.differential.grades import ets_grades, size_grades
from eirm.differential.mantel_haenszel import INFINITE, common_odds, least_log_odds
from eirm.differential.matching import Pair, Rule
from eirm.differential.method import Statistics, first_reason
from eirm.differential.observed import Comparison, ObservedMethod
from eirm.differential.strata import Tables, ratio, total
from eirm.errors import check_choice

R2_CUTS = (0.035, 0.070)
# For each test: the smaller and the larger model, by their numbers of group terms.
_TESTS = {"uniform": (0, 1), "nonuniform": (1, 2), "joint": (0, 2)}
_SEPARATED_SE = 100.0
_MOST_STEPS = 60
_LONGEST_STEP = 3.0
_RIDGE = 1e-12


@dataclass(frozen=True, kw_only=True)
class Logistic(ObservedMethod):
    """Logistic regression of a 0/1 item on the matching score, the group and their product.

    The estimate is the group's coefficient without the product. All three likelihood-ratio tests
    and changes in Nagelkerke's R-squared are columns; with weights or clusters the tests are
    Wald's. The grade is the worse of two: the change in R-squared, with cuts 0.035 and 0.070, and
    the ETS rule on the estimate, since R-squared alone misses large DIF against a small group.

    Parameters
    ----------
    test
        Which of ``"joint"``, ``"uniform"`` and ``"nonuniform"`` gives the p-value and grade.
    min_persons, purify
        See `ObservedMethod`.

    Examples
    --------
    >>> Logistic(test="uniform").name
    'logistic'
    """

    test: str = "joint"
    name = "logistic"
    title = "Logistic regression"
    honours = frozenset({"person_weights", "cluster", "matching_score"})
    rule = Rule(bands=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("test", self.test, _TESTS)

    def compare(self, tables: Tables, pair: Pair) -> Comparison:
        """Fit the three nested models to the counts of every item at once."""
        model, alpha = _Regressions(tables), tables.study.alpha
        fits = [model.fit(np.zeros((len(tables.members), 0)), model.start)]
        for _ in range(2):
            fits.append(model.fit(np.pad(fits[-1].effects, ((0, 0), (0, 1))), fits[-1].lines))
        covariances = [model.covariance(fit) for fit in fits[1:]]
        separated = [fit.covariance[:, -1, -1] > _SEPARATED_SE**2 for fit in fits[1:]]
        columns = {
            "interaction": np.where(separated[1], np.nan, fits[2].effects[:, 1]),
            "interaction_se": np.where(separated[1], np.nan, np.sqrt(covariances[1][:, 1, 1])),
        }
        for test, (small, large) in _TESTS.items():
            chi2 = np.maximum(2 * (fits[large].llf - fits[small].llf), 0)
            if tables.surveyed:
                wald = _wald(fits[large].effects[:, small:], covariances[large - 1], small)
                chi2 = np.where(separated[large - 1], np.nan, wald)
            columns[f"chi2_{test}"] = chi2
            columns[f"pvalue_{test}"] = special.chdtrc(large - small, chi2)
            columns[f"delta_r2_{test}"] = model.r2(fits[large]) - model.r2(fits[small])
        odds = common_odds(tables)
        infinite = separated[0] & np.isinf(odds.estimate)
        estimate = np.where(infinite, odds.estimate, fits[1].effects[:, 0])
        se = np.where(separated[0], np.nan, np.sqrt(covariances[0][:, 0, 0]))
        statistic, pvalue = columns[f"chi2_{self.test}"], columns[f"pvalue_{self.test}"]
        grade = size_grades(columns[f"delta_r2_{self.test}"], pvalue, R2_CUTS, alpha)
        if self.test != "nonuniform":
            both = np.maximum(pvalue, columns["pvalue_uniform"])
            least = least_log_odds(tables, odds)
            grade = np.maximum(grade, ets_grades(estimate, se, both, alpha, least))
        small, large = _TESTS[self.test]
        status = first_reason({INFINITE: infinite})
        found = Statistics(estimate, se, statistic, large - small, pvalue, grade, status, columns)
        obstacles = {
            "logistic regression needs a 0/1 item": tables.max_score > 1,
            "no usable score level": ~tables.shared.any(axis=(0, 1)),
        }
        used = np.broadcast_to(tables.shared.any(axis=1, keepdims=True), tables.shared.shape)
        return Comparison(found, used, obstacles)


class _Fit(NamedTuple):
    """One model for every item; a model has 0, 1 or 2 group terms.

    Attributes
    ----------
    effects : (items, terms)
        The focal group's change in intercept and slope.
    lines : (booklets, items, 2)
        The reference group's intercept and slope in each booklet.
    covariance : (items, terms, terms)
    absorbed : (booklets, items, 2, terms)
        The regression of the group terms on each booklet's own two.
    """

    effects: Floats
    lines: Floats
    llf: Floats
    covariance: Floats
    absorbed: Floats


class _Regressions:
    """Newton's method on all items' tables together, as each is too small to repay a call."""

    def __init__(self, tables: Tables) -> None:
        self.tables, self.size = tables, tables.moments.size
        self.unit = ratio(total(self.size.sum(axis=0)), total(tables.persons.sum(axis=0)))
        self.size = ratio(self.size, self.unit)
        self.right = ratio(tables.counts[1:].sum(axis=0), self.unit)
        at_level, scores = self.size.sum(axis=0), tables.scores[:, None]
        n = at_level.sum(axis=1, keepdims=True)
        centred = scores - ratio((at_level * scores).sum(axis=1, keepdims=True), n)
        self.x = ratio(centred, np.sqrt(ratio((at_level * centred**2).sum(axis=1)[:, None], n)))
        self.powers = np.stack([np.ones_like(self.x), self.x, self.x**2], axis=-1).swapaxes(1, 2)
        right, n = self.right.sum(axis=(0, 2)), n[:, 0]
        self.n = n.sum(axis=0)
        self.null_llf = sum(special.xlogy(k, ratio(k, n)).sum(axis=0) for k in (right, n - right))
        self.start = np.stack([special.logit((right + 0.5) / (n + 1)), np.ones_like(n)], axis=-1)

    def fit(self, effects: Floats, lines: Floats) -> _Fit:
        """Maximize the likelihood, solving for each booklet's line within each step."""
        terms = effects.shape[1]
        for _ in range(_MOST_STEPS):
            eta = self._predictor(effects, lines)
            p = 1 / (1 + np.exp(-eta))
            score = self._sums(self.right - self.size * p)[..., :2]
            information = self._sums(self.size * p * (1 - p))[..., [[0, 1], [1, 2]]]
            inverse = np.linalg.inv(information.sum(axis=0) + _RIDGE * np.eye(2))
            cross = information[1, ..., :terms]
            absorbed, alone = inverse @ cross, _apply(inverse, score.sum(axis=0))
            left = (cross[..., :terms, :] - cross.mT @ absorbed).sum(axis=0)
            covariance = np.linalg.inv(left + _RIDGE * np.eye(terms))
            push = (score[1, ..., :terms] - _apply(cross.mT, alone)).sum(axis=0)
            step = _apply(covariance, push)
            gain = (alone * score.sum(axis=0)).sum(axis=(0, 2)) + (step * push).sum(axis=1)
            if (gain < 1e-13).all():
                break
            step = _shortened(step) * (gain >= 1e-13)[:, None]
            effects = effects + step
            lines = lines + _shortened(alone - _apply(absorbed, step)) * (gain >= 1e-13)[:, None]
        llf = total((self.right * eta - self.size * np.log1p(np.exp(eta))).sum(axis=0))
        return _Fit(effects, lines, llf, covariance, absorbed)

    def r2(self, fit: _Fit) -> Floats:
        """Nagelkerke's R-squared."""
        return np.expm1(2 * (self.null_llf - fit.llf) / self.n) / np.expm1(
            2 * self.null_llf / self.n
        )

    def covariance(self, fit: _Fit) -> Floats:
        """Of the group terms: the inverse information or, for a survey, the sandwich."""
        if not self.tables.surveyed:
            return fit.covariance
        terms, own = fit.effects.shape[1], self.powers[..., :2]
        design = -(own @ fit.absorbed) + np.array([0 * own, own])[..., :terms]
        directions = np.moveaxis(design @ fit.covariance, -1, 0).swapaxes(-1, -2)
        p = special.expit(self._predictor(fit.effects, fit.lines))
        residuals = ratio(np.array([min(k, 1) - p for k in self.tables.points]), self.unit)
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


def _apply(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _shortened(steps: Floats) -> Floats:
    longest = np.abs(steps).max(axis=-1, keepdims=True, initial=_LONGEST_STEP)
    return steps * (_LONGEST_STEP / longest)


def _wald(effects: Floats, covariance: Floats, first: int) -> Floats:
    inverse = np.linalg.pinv(np.nan_to_num(covariance[:, first:, first:]), hermitian=True)
    return (effects * _apply(inverse, effects)).sum(axis=1)
