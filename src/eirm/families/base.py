"""What the integrators need to know of a response distribution.

A row has one linear predictor for each *step*: one step for binary, binomial and count
responses, ``K - 1`` for ``K`` ordered categories. Random effects shift all steps alike. Arrays
carry the step first and then any shape ``...`` that broadcasts:

``eta`` (steps, ...)
    Linear predictors, in easiness. A step that a row does not have is `ABSENT`.
``y`` (steps, ...)
    How many of the row's trials reached each step: successes, a count, or ``score >= step``.
``trials`` (...)
    How many responses the row stands for. Zero, with ``y`` zero, is padding and adds nothing.

Every log-likelihood is linear in ``y`` and ``trials``, so rows with one predictor can be summed.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from eirm.arrays import Floats

#: Finite stand-ins for infinite linear predictors, since 0 times infinity is NaN. In double
#: precision their steps have probability zero and one. They are for arithmetic only: which steps
#: are absent or certain is recorded in `Part`.
ABSENT, CERTAIN = -1e4, 50.0


class Derivatives(NamedTuple):
    """A row's derivatives, each (steps, ...); summed over steps they are those in the shift.

    Attributes
    ----------
    score
        The log-likelihood's derivative in each step's predictor.
    weight
        Minus the derivative of `score` in the shift: observed, not expected, information.
    slope
        The derivative of `weight` in the shift.
    """

    score: Floats
    weight: Floats
    slope: Floats


@dataclass(frozen=True)
class Family(ABC):
    """A response distribution with its link. Every log-likelihood is concave in ``eta``."""

    link: str

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    #: Whether the responses are ordered scores, with a predictor for each step.
    ordinal: ClassVar[bool] = False
    #: Whether they are counts, which have no highest value and no categories.
    counts: ClassVar[bool] = False
    #: Whether a row's predictors must fall from step to step.
    ordered_predictors: ClassVar[bool] = False

    @property
    def canonical(self) -> bool:
        """Whether ``y`` enters the log-likelihood only as ``sum(y * eta)``."""
        return self.link == self.links[0]

    @abstractmethod
    def loglik(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        """Return each row's log-likelihood (...), without `constant`; -inf if impossible."""

    @abstractmethod
    def derivatives(self, eta: Floats, y: Floats, trials: Floats) -> Derivatives:
        """Return each row's first three derivatives."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """Return the expectation of ``y`` (steps, ...) in one trial."""

    @abstractmethod
    def fisher(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return one trial's expected information on the shift, and Warm's J, each (...).

        Over the categories' probabilities, these are sum(P'^2 / P) and sum(P' P'' / P).
        """

    @abstractmethod
    def start(self, y: Floats, trials: Floats) -> Floats:
        """Return finite predictors (steps, ...) near the ones that fit these totals."""

    @abstractmethod
    def draw(self, eta: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
        """Return random responses (...): successes, counts or scores."""

    def constant(self, y: Floats, trials: Floats) -> Floats:
        """Return the part (...) of each row's log-likelihood that holds no parameter."""
        return np.zeros(y.shape[1:])

    def information(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        """Return minus the second derivatives between steps, (steps, steps, ...)."""
        return self.derivatives(eta, y, trials).weight[None]

    def at_nodes(
        self, base: Floats, shift: Floats, y: Floats, trials: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Evaluate the rows of some persons at their quadrature nodes: the hot loop of a fit.

        A family may override this with a faster way to the same numbers.

        Parameters
        ----------
        base, y : (steps, rows, 1, persons)
        shift : (rows or 1, nodes, persons)
        trials : (rows, 1, persons)

        Returns
        -------
        loglik : (nodes, persons), summed over rows
        score : (steps, rows, nodes, persons)
        information : (steps, steps, rows, nodes, persons)
        """
        eta = base + shift
        return (
            self.loglik(eta, y, trials).sum(axis=0),
            self.derivatives(eta, y, trials).score,
            self.information(eta, y, trials),
        )
