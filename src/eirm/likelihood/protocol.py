"""What the optimizer and the results ask of every integrator."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from eirm.arrays import Floats, Ints
from eirm.inference.integration import Integration
from eirm.numerics.newton import Evaluation, ascent_step
from eirm.numerics.structured import Information


class Accuracy(NamedTuple):
    """Two rules agree if their log-likelihoods differ by less than this, plus a share of them.

    The squared distance between their estimates, in standard errors and summed over all
    parameters, must be below a hundredth of that, or below `squared_move`.
    """

    absolute: float
    relative: float
    squared_move: float = 0.0


FULL_ACCURACY = Accuracy(2e-5, 3e-9)
#: With several factors a node costs more. The finer rule is kept, and errs by a tenth of this.
MULTILEVEL_ACCURACY = Accuracy(0.02, 1e-6)


class Curvature(Enum):
    """The second derivatives that an evaluation is asked for."""

    NONE = auto()
    #: Whatever serves a search best for its cost: the observed information, an approximation, or
    #: nothing, which leaves it to BFGS.
    SEARCH = auto()
    #: The observed information, for standard errors.
    OBSERVED = auto()


@dataclass(frozen=True)
class SearchSettings:
    """How an integrator is best searched. The meanings are those of `numerics.newton.maximize`.

    Attributes
    ----------
    observed
        Whether the search's last matrix is the observed information, so that it serves for errors.
    final_steps
        If it is not: how many Newton steps with the observed information may end the search.
    intermediate
        Whether a refinement of the coarse rule gets a search of its own, and not just one step.
    """

    observed: bool = False
    final_steps: int = 0
    intermediate: bool = False
    tolerance: float = 1e-10
    short_step: float = 0.0
    longest_step: float = 3.0
    most_steps: int = 200
    slack: float = 0.0
    accuracy: Accuracy = FULL_ACCURACY


class Moments(NamedTuple):
    """The centre (levels, r) and covariance (levels, r, r) of a factor's standard effects u."""

    mean: Floats
    covariance: Floats


class Likelihood(Protocol):
    """A marginal log-likelihood under one rule of integration.

    Its argument x holds the coefficients and then the free entries of each factor's Lambda. The
    terms of the log-likelihood that hold no parameter are left out.
    """

    @property
    def integration(self) -> Integration:
        """What is integrated, and how."""

    @property
    def search(self) -> SearchSettings:
        """How to search for the maximum."""

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its gradient. An impossible x has the value -inf."""

    def coarse(self) -> "Likelihood | None":
        """Return a cheaper rule for the first steps, which gives an information matrix, or None."""

    def adapted(self, x: Floats) -> "Likelihood":
        """Return the rule to search with from x, which is near the maximum. Most return self."""

    def refined(self, x: Floats) -> "Likelihood | None":
        """Return the next more accurate rule at x, or None if the rule is fixed or the finest."""

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Yield the weighted gradient of each sampling unit, some at a time: (units, len(x)).

        `unit` (persons,) numbers each person's cluster. With None the persons are the units.
        """

    def posterior(self, x: Floats) -> list[Moments]:
        """Return each grouping factor's conditional modes, with the coefficients taken as known."""


def rules_agree(
    first: Evaluation,
    second: Evaluation,
    information: Information,
    accuracy: Accuracy = FULL_ACCURACY,
) -> bool:
    """Tell whether two rules give the same log-likelihood and would give the same estimates."""
    tolerance = accuracy.absolute + accuracy.relative * abs(first.value)
    change = second.gradient - first.gradient
    squared_move = change @ ascent_step(information, change)
    same_estimates = squared_move < max(tolerance / 100, accuracy.squared_move)
    return bool(abs(second.value - first.value) < tolerance and same_estimates)
