"""Logistic regression DIF: uniform, non-uniform and joint tests."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from eirm.arrays import Floats
from eirm.differential.grades import ets_grades, size_grades
from eirm.differential.interface import Statistics, first_reason
from eirm.differential.methods.observed.base import GroupComparison, ObservedMethod
from eirm.differential.methods.observed.logistic_fits import LogisticFit, LogisticRegressions
from eirm.differential.methods.observed.mantel_haenszel import (
    INFINITE,
    common_odds,
    log_odds_lower_limit,
    one_sided_limits,
)
from eirm.differential.methods.observed.matching import GroupPair, MatchingRule
from eirm.differential.methods.observed.strata import StratumTables
from eirm.errors import check_choice

R2_CUTS = (0.035, 0.070)
# For each test: the smaller and the larger model, by their numbers of group terms.
_TESTS = {"uniform": (0, 1), "nonuniform": (1, 2), "joint": (0, 2)}


@dataclass(frozen=True, kw_only=True)
class Logistic(ObservedMethod):
    """Logistic regression of a 0/1 item on the matching score, the group and their product.

    The estimate is the group's coefficient without the product. All three likelihood-ratio tests
    and changes in Nagelkerke's R-squared are columns; with weights or clusters the tests are
    Wald's. The grade is the worse of two: the change in R-squared, with cuts 0.035 and 0.070, and
    the ETS rule on the estimate, since R-squared alone misses large DIF against a small group.

    Parameters
    ----------
    test : {"joint", "uniform", "nonuniform"}
        The test that gives the p-value and grade.
    min_persons : int
        The fewest matched persons that each group needs.
    purify : {"centred", "B", "C"}
        Which items leave the anchor; see `ObservedMethod`.

    References
    ----------
    Swaminathan and Rogers (1990), Journal of Educational Measurement.

    Examples
    --------
    >>> Logistic(test="uniform").name
    'logistic'
    """

    test: str = "joint"
    name = "logistic"
    title = "Logistic regression"
    supports = ObservedMethod.supports - {"bundles"}
    rule = MatchingRule(needs_both_groups=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("test", self.test, _TESTS)

    def compare(self, tables: StratumTables, pair: GroupPair) -> GroupComparison:
        """Fit the three nested models to the counts of every item at once.

        :meta private:
        """
        model, alpha = LogisticRegressions(tables), tables.study.alpha
        fits = model.nested_fits()
        covariances = [model.covariance(fit) for fit in fits]
        columns = _columns(model, fits, covariances)
        odds = common_odds(tables)
        least = log_odds_lower_limit(tables, odds)
        infinite = fits[1].separated & np.isinf(odds.estimate)
        estimate = np.where(infinite, odds.estimate, fits[1].effects[:, 0])
        se = np.where(fits[1].separated, np.nan, np.sqrt(covariances[1][:, 0, 0]))
        statistic, pvalue = columns[f"chi2_{self.test}"], columns[f"pvalue_{self.test}"]
        grade = size_grades(columns[f"delta_r2_{self.test}"], pvalue, R2_CUTS, alpha)
        if self.test != "nonuniform":
            both = np.maximum(pvalue, columns["pvalue_uniform"])
            grade = np.maximum(grade, ets_grades(estimate, se, both, alpha, least))
        small, large = _TESTS[self.test]
        status = first_reason({INFINITE: infinite})
        df, limits = large - small, one_sided_limits(estimate, least)
        statistics = Statistics(estimate, se, statistic, df, pvalue, grade, status, columns, limits)
        obstacles = {
            "logistic regression needs a 0/1 item": ~tables.binary,
            "no usable score level": ~tables.shared.any(axis=(0, 1)),
        }
        used = np.broadcast_to(tables.shared.any(axis=1, keepdims=True), tables.shared.shape)
        return GroupComparison(statistics, used, obstacles)


def _columns(
    model: LogisticRegressions, fits: list[LogisticFit], covariances: list[Floats]
) -> dict[str, Floats]:
    """The interaction, and each test with its change in R-squared."""
    columns = {
        "interaction": np.where(fits[2].separated, np.nan, fits[2].effects[:, 1]),
        "interaction_se": np.where(fits[2].separated, np.nan, np.sqrt(covariances[2][:, 1, 1])),
    }
    for test, (small, large) in _TESTS.items():
        chi2 = np.maximum(2 * (fits[large].llf - fits[small].llf), 0)
        if model.tables.needs_sandwich:
            wald = _wald(fits[large].effects[:, small:], covariances[large][:, small:, small:])
            chi2 = np.where(fits[large].separated, np.nan, wald)
        columns[f"chi2_{test}"] = chi2
        columns[f"pvalue_{test}"] = special.chdtrc(large - small, chi2)
        columns[f"delta_r2_{test}"] = model.r2(fits[large]) - model.r2(fits[small])
    return columns


def _wald(effects: Floats, covariance: Floats) -> Floats:
    inverse = np.linalg.pinv(np.nan_to_num(covariance), hermitian=True)
    return np.einsum("ij,ijk,ik->i", effects, inverse, effects)
