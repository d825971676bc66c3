"""Coefficients with their covariance: errors, intervals and Wald tests of linear hypotheses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special
from scipy.sparse import csgraph

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError, OptionError, listing
from eirm.inference.constraints import Constraints, Hypothesis, read_constraints
from eirm.inference.hypothesis import HypothesisTest
from eirm.numerics.hashing import distinct_vectors
from eirm.numerics.rank import independent_columns
from eirm.numerics.structured import CovarianceMatrix, transformed, variances


def normal_quantile(alpha: float) -> float:
    """Return the half-width, in standard errors, of a 1 - alpha interval."""
    if not 0 < alpha < 1:
        raise OptionError(f"alpha must lie between 0 and 1 (0.05 gives 95%), not {alpha!r}.")
    return float(special.ndtri(1 - alpha / 2))


@dataclass(frozen=True, eq=False)
class Estimates:
    """One solution of a linear predictor's coefficients, and what it leaves undetermined.

    A combination L beta is an estimate only if it is orthogonal to `null` and `directions`; it
    is then the same for every solution.

    Attributes
    ----------
    labels, values : (columns,)
        Finite throughout, and zero where aliased.
    covariance : (columns, columns)
    aliased : (columns,)
    null : (columns, aliased columns)
        The changes that move no predictor.
    directions : (columns, m)
    cone : (constraints, m)
        The likelihood rises for ever along ``directions @ t`` where ``cone @ t`` is positive.
    most_constraints
        How many constraints a covariance from replicate weights can test at once.
    at_bound : (columns,) or None
        The coefficients that ended at an end of their range. They have no error, and the others'
        errors take them as known.
    """

    labels: pd.Index
    values: Floats
    covariance: CovarianceMatrix
    aliased: Bools
    null: Floats
    directions: Floats
    cone: Floats
    most_constraints: int | None = None
    at_bound: Bools | None = None

    def limits(self, moves: Floats) -> Floats:
        """Return (n,) what to add to combinations that `directions` move by `moves` (n, m).

        That is 0 if they are finite, +inf or -inf if they diverge so in every direction in which
        the likelihood rises, and else NaN.
        """
        limits = np.zeros(len(moves))
        moved = np.abs(moves).max(axis=1, initial=0) > 1e-7
        if moved.any():
            distinct, which = distinct_vectors(moves[moved])
            limits[moved] = self._limits(distinct)[which]
        return limits

    def _limits(self, moves: Floats) -> Floats:
        """By Farkas's lemma a move is positive on the whole cone if it mixes the cone's rows."""
        mixtures, of_row, of_column, is_unique = self._cone_parts
        shares = mixtures @ moves.T
        noise = 1e-7 * np.abs(shares).max(axis=0)
        signs = (shares > -noise).all(axis=0) * 1 - (shares < noise).all(axis=0)
        for k in np.flatnonzero(signs == 0):
            parts = np.unique(of_column[moves[k] != 0])
            rows, columns = np.isin(of_row, parts), np.isin(of_column, parts)
            if not is_unique[parts].all():  # other mixtures give the same moves
                from scipy.optimize import nnls

                cone, move = self.cone[np.ix_(rows, columns)], moves[k, columns]
                gaps = [nnls(cone.T, sign * move)[1] for sign in (1, -1)]
                signs[k] = np.less(gaps, 1e-6 * np.abs(move).max()) @ [1, -1]
        return np.choose(signs + 1, [-np.inf, np.nan, np.inf])

    @cached_property
    def _cone_parts(self) -> tuple[sparse.csr_array, Ints, Ints, Bools]:
        """The cone falls into parts that share no direction, often one for each item.

        This holds the pseudoinverse of its transpose, the part of each row and of each column, and
        whether each part's rows are independent.
        """
        cone = sparse.csr_array(self.cone)
        graph = sparse.block_array([[None, cone], [cone.T, None]])
        n_parts, part = csgraph.connected_components(graph, directed=False)
        of_row, of_column = np.split(part, [len(self.cone)])
        mixtures, is_unique = np.zeros(self.cone.shape), np.ones(n_parts, dtype=bool)
        for number in np.unique(of_row):
            place = np.ix_(of_row == number, of_column == number)
            own = self.cone[place]
            mixtures[place], _, rank, _ = np.linalg.lstsq(own.T, np.eye(own.shape[1]))
            is_unique[number] = rank == len(own)
        return sparse.csr_array(mixtures), of_row, of_column, is_unique

    def determined(self, matrix: Floats | sparse.csr_array) -> Bools:
        """Tell which combinations (n, columns) do not depend on how aliasing was resolved."""
        unmoved = np.abs(matrix @ self.null) <= 1e-7 * (abs(matrix) @ np.abs(self.null))
        return np.asarray(unmoved.all(axis=1))

    def combine(self, matrix: Floats | sparse.csr_array) -> tuple[Floats, Floats]:
        """Return the combinations (n, columns) and their covariance, NaN where not finite."""
        estimate, unknown = self._combined(matrix)
        return estimate, _blanked(np.asarray(transformed(self.covariance, matrix)), unknown)

    def combine_each(self, matrix: Floats | sparse.csr_array) -> tuple[Floats, Floats]:
        """Return the combinations (n, columns) and only their variances, NaN where not finite."""
        estimate, unknown = self._combined(matrix)
        return estimate, np.where(unknown, np.nan, variances(self.covariance, matrix))

    def _combined(self, matrix: Floats | sparse.csr_array) -> tuple[Floats, Bools]:
        """Return the combinations, and mark those that have no error."""
        estimate = matrix @ self.values + self.limits(matrix @ self.directions)
        bounded = self.at_bound is not None and abs(matrix) @ self.at_bound > 0
        return estimate, ~np.isfinite(estimate) | bounded

    @cached_property
    def _shown(self) -> tuple[Floats, Bools]:
        """The coefficients that were not dropped, and which of them have no error."""
        kept = ~self.aliased
        estimate = self.values[kept] + self.limits(self.directions[kept])
        bounded = self.at_bound is not None and self.at_bound[kept]
        return estimate, ~np.isfinite(estimate) | bounded

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `wald_table` for the coefficients that were not dropped."""
        return wald_table(self._shown[0], self._variances(), self.labels[~self.aliased], alpha)

    def errors(self) -> pd.Series:
        """Return the column `se` of `table` alone."""
        se = np.sqrt(np.maximum(self._variances(), 0))
        return pd.Series(se, self.labels[~self.aliased], name="se")

    def _variances(self) -> Floats:
        return np.where(self._shown[1], np.nan, self.covariance.diagonal()[~self.aliased])

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the coefficients that were not dropped."""
        kept = ~self.aliased
        covariance = _blanked(self.covariance[np.ix_(kept, kept)], self._shown[1])
        return pd.DataFrame(covariance, self.labels[kept], self.labels[kept], copy=False)

    def constraints(self, hypothesis: Hypothesis) -> Constraints:
        """Read a hypothesis on these coefficients."""
        return read_constraints(hypothesis, self.labels, self.aliased)

    def contrast(self, constraints: Constraints, alpha: float = 0.05) -> pd.DataFrame:
        """Return `wald_table` for each constraint's left side minus its right."""
        matrix, constants, names = constraints
        estimate, variance = self.combine_each(matrix)
        return wald_table(estimate - constants, variance, pd.Index(names), alpha)

    def wald_statistic(self, estimate: Floats, covariance: Floats) -> float:
        """Return the `quadratic_form` of some combinations, or NaN if they are too many.

        A zone's two opposite replicates differ just enough to hide that a covariance is singular.
        """
        if self.most_constraints is not None and len(estimate) > self.most_constraints:
            return np.nan
        return quadratic_form(estimate, covariance)

    def wald_test(self, constraints: Constraints) -> HypothesisTest:
        """Test the constraints jointly."""
        matrix, constants, names = constraints.independent()
        estimate, covariance = self.combine(matrix)
        if self.at_bound is not None and (bounded := abs(matrix) @ self.at_bound > 0).any():
            raise NotIdentifiedError(
                f"There is no Wald test of {listing(np.array(names)[bounded])}: the estimate is at "
                "an end of its range. Use lr_test."
            )
        if not np.isfinite(estimate).all():
            raise NotIdentifiedError(
                f"There is no Wald test of {listing(np.array(names)[~np.isfinite(estimate)])}: "
                "the estimate is not finite. Use lr_test."
            )
        statistic = self.wald_statistic(estimate - constants, covariance)
        if np.isnan(statistic):
            raise NotIdentifiedError(
                f"The {len(names)} constraints have a singular covariance, as when there are "
                "fewer clusters or independent replicates than constraints. Test fewer at once."
            )
        return HypothesisTest.chi_square("Wald test", statistic, len(names), ", ".join(names))


def _blanked(covariance: Floats, unknown: Bools) -> Floats:
    covariance[unknown] = covariance[:, unknown] = np.nan
    return covariance


def wald_table(estimate: Floats, variance: Floats, index: pd.Index, alpha: float) -> pd.DataFrame:
    """Return `estimate`, `se`, `z`, `pvalue`, `ci_low` and `ci_high` by the normal law."""
    se = np.sqrt(np.maximum(variance, 0))
    z, reach = estimate / np.where(se > 0, se, np.nan), normal_quantile(alpha) * se
    values = [estimate, se, z, 2 * special.ndtr(-np.abs(z)), estimate - reach, estimate + reach]
    columns = ["estimate", "se", "z", "pvalue", "ci_low", "ci_high"]
    return pd.DataFrame(np.column_stack(values), index=index, columns=columns)


def quadratic_form(estimate: Floats, covariance: Floats) -> float:
    """Return estimate' covariance^-1 estimate, or NaN if the covariance is singular."""
    if not np.isfinite(covariance).all() or not independent_columns(covariance)[0].all():
        return np.nan
    return float(estimate @ linalg.cho_solve(linalg.cho_factor(covariance), estimate))
