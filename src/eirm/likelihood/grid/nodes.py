"""Where the nodes lie, and the weight that a person's ability distribution gives to each.

On evenly spaced nodes, the sum of a smooth integrand that vanishes at both ends converges faster
than any power of the spacing. With a spacing of one posterior SD, its error is about 1e-8.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eirm.arrays import Floats, Ints, Matrix

#: The nodes are at most this many SDs of the narrowest posterior apart.
_POSTERIOR_SPACING = 1.2
#: No linear predictor rises by more between two nodes.
_RISE = 1.4
_LEAST_FIRST_SPACING = 0.01
#: Each refinement multiplies the spacing by the first and adds the second to the reach.
_FINER, _WIDER = 0.75, 1.0
_WIDEST_REACH = 14.0
#: A regression whose means lie so many SDs apart is a step that has gone astray.
_MOST_NODES = 5_000
#: A regression's nodes stay in place while its SDs move, so none may lose mass over the edge.
_LEAST_REGRESSION_REACH = 6.5
#: Variances are extrapolated to when they are below this share of a person's error variance.
_SMALL_VARIANCE = 0.02
#: A quartic's value at 0 is this combination of its values at 1, 2, 3, 4 and 5.
_EXTRAPOLATION = (5.0, -10.0, 10.0, -5.0, 1.0)


@dataclass(frozen=True)
class GridRule:
    """The spacing of the nodes and how far they reach either side of a mean, in SDs of ability."""

    spacing: float
    reach: float

    def resolving(self, posterior_sd: float, slope: float) -> "GridRule":
        """Move the nodes close enough for so narrow a posterior and so steep a curve."""
        spacing = min(self.spacing, _POSTERIOR_SPACING * posterior_sd, _RISE / max(slope, 1))
        return GridRule(max(float(spacing), _LEAST_FIRST_SPACING), self.reach)

    def finer(self) -> "GridRule | None":
        """Return a finer and wider rule, or None after several."""
        reach = self.reach + _WIDER
        return GridRule(_FINER * self.spacing, reach) if reach <= _WIDEST_REACH else None

    def coarser(self) -> "GridRule":
        """Undo `finer`."""
        return GridRule(self.spacing / _FINER, self.reach - _WIDER)

    def standard_nodes(self) -> Floats:
        """Return the nodes for a standard normal variable."""
        half = int(np.ceil(self.reach / self.spacing))
        return self.spacing * np.arange(-half, half + 1)

    @cached_property
    def standard_weights(self) -> "StandardWeights":
        """Those nodes with their weights."""
        return StandardWeights(self.standard_nodes())


#: The rule that a fit starts from, before it is adapted and refined.
FIRST_RULE = GridRule(spacing=0.4, reach=6.0)


@dataclass(frozen=True, eq=False)
class StandardWeights:
    """The nodes of one population, as values of a standard normal variable."""

    nodes: Floats

    def log_weights(self, rows: slice) -> Floats:
        """Return the log weights (nodes, 1), which all patterns share."""
        return self._log_weights

    @cached_property
    def _log_weights(self) -> Floats:
        log_density = -0.5 * self.nodes[:, None] ** 2
        return log_density - np.log(np.exp(log_density).sum())


@dataclass(frozen=True, eq=False)
class RegressionWeights:
    """Nodes on the scale of ability, and a normal density over them for each pattern.

    Attributes
    ----------
    mean, variance : (patterns,)
    """

    nodes: Floats
    spacing: float
    mean: Floats
    variance: Floats

    def log_weights(self, rows: slice) -> Floats:
        """Return the log weights (nodes, patterns) of some patterns."""
        mean, variance = self.mean[rows], self.variance[rows]
        constant = np.log(self.spacing / np.sqrt(2 * np.pi * variance)) - mean**2 / (2 * variance)
        powers = np.vander(self.nodes, 3, increasing=True)
        return powers @ np.array([constant, mean / variance, -0.5 / variance])

    def mean_scores(self, rows: slice, posterior: Floats) -> Floats:
        """Return the gradient (2, patterns) in the mean and variance, from (nodes, patterns)."""
        mean, variance = self.mean[rows], self.variance[rows]
        first, second = np.array([self.nodes, self.nodes**2]) @ posterior
        square = second - 2 * mean * first + mean**2
        return np.array([first - mean, (square / variance - 1) / 2]) / variance

    def covariances(self, rows: slice, weights: Floats) -> Floats:
        """Sum the gradient of the log weights against `weights` (nodes, patterns) that sum to 0."""
        mean, variance = self.mean[rows], self.variance[rows]
        first, second = np.array([self.nodes, self.nodes**2]) @ weights
        return np.array([first, (second - 2 * mean * first) / (2 * variance)]) / variance

    def complete_information(self, rows: slice, posterior: Floats) -> Floats:
        """Return the information (2, 2, patterns) on mean and variance if abilities were known."""
        variance, (by_mean, by_variance) = self.variance[rows], self.mean_scores(rows, posterior)
        complete = [[np.ones(len(variance)), by_mean], [by_mean, 2 * by_variance + 0.5 / variance]]
        return np.array(complete) / variance


NodeWeights = StandardWeights | RegressionWeights


@dataclass(frozen=True, eq=False)
class RegressionJacobian:
    """The derivatives of a regression's means and variances in the coefficients that move them.

    Attributes
    ----------
    coefficients : (moving,)
    mean, variance : (patterns, moving)
    """

    coefficients: Ints
    mean: Matrix
    variance: Matrix


def regression_weights(
    rule: GridRule, mean: Floats, variance: Floats, information: float
) -> list[tuple[float, RegressionWeights]]:
    """Return the rules, each with a factor, whose results add up to a regression's integrals.

    That is one rule, unless a variance is so small that the nodes would be too many. The
    log-likelihood is smooth in the variances through zero, so it is then extrapolated from five
    larger ones, to about 1e-8 a person. The list is empty if even that takes too many nodes.

    Parameters
    ----------
    mean, variance : (patterns,)
    information
        About the most that a person's responses tell of ability.
    """
    least = _SMALL_VARIANCE / max(information, 1e-6)
    terms = [(1.0, variance)]
    if variance.min() < least:
        terms = [(factor, variance + k * least) for k, factor in enumerate(_EXTRAPOLATION, 1)]
    rules = []
    for factor, own in terms:
        # Rounding leaves the nodes in place between most steps of a search.
        spacing = 2 ** (np.floor(4 * np.log2(rule.spacing * np.sqrt(own.min()))) / 4)
        reach = max(rule.reach, _LEAST_REGRESSION_REACH) * np.sqrt(own)
        nodes = _covering(np.floor((mean - reach) / spacing), np.ceil((mean + reach) / spacing))
        if nodes is None:
            return []
        rules.append((factor, RegressionWeights(spacing * nodes, spacing, mean, own)))
    return rules


def _covering(low: Floats, high: Floats) -> Floats | None:
    """Return the whole numbers in any of the intervals, or None if they are too many."""
    if high.max() - low.min() < _MOST_NODES / 20:
        return np.arange(low.min(), high.max() + 1)
    order = np.argsort(low)
    low, high = low[order], np.maximum.accumulate(high[order])
    gap = np.flatnonzero(low[1:] > high[:-1])
    starts, ends = low[np.append(0, gap + 1)], high[np.append(gap, -1)] + 1
    if not (ends - starts).sum() <= _MOST_NODES:
        return None
    return np.concatenate([np.arange(start, end) for start, end in zip(starts, ends, strict=True)])
