"""What the benchmarks of `eirm.fit` share. Answers are compared by their log-likelihoods."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

import eirm
from benchmarks.harness import Case, Python, R

# Turns the long frame into the score matrix that TAM takes.
TAM_SETUP = """
    library(TAM)
    Y <- tapply(frame$response, frame[c("id", "item")], identity)
    persons <- frame[match(levels(frame$id), frame$id), ]
"""


def verbagg() -> pd.DataFrame:
    """Give the verbal aggression data, with the numeric columns that some peers need."""
    long = eirm.datasets.verbal_aggression()
    return long.assign(response=(long["r2"] == "Y") * 1.0, do=(long["mode"] == "do") * 1.0)


def case(
    workload: str, data: Callable[[], Any], formula: str, peers: Sequence[Any], **options: Any
) -> Case:
    """Time a fit from the formula to the standard errors."""

    def ours(frame: Any) -> tuple[float, pd.Series]:
        fit = eirm.fit(formula, frame, **options)
        return fit.llf, fit.bse

    return Case(workload, data, ours, lambda result: result[0], peers)


def against_laplace(
    workload: str, data: Callable[[], Any], formula: str, peers: Sequence[Any], **options: Any
) -> Case:
    """Time the default fit against peers that have only Laplace's approximation.

    Their log-likelihood is compared with that of an untimed refit with ``nagq=1``.
    """

    def ours(frame: Any) -> tuple[Any, pd.Series]:
        fit = eirm.fit(formula, frame, **options)
        return fit, fit.bse

    return Case(workload, data, ours, lambda result: result[0].update(nagq=1).llf, peers)


def glmm(formula: str, nagq: int = 1, **options: Any) -> Python:
    call = f"glmm.fit(frame, {formula!r}, 'binomial', nagq={nagq})"
    return Python("glmm", "import glmm", call, "fit.loglik", **{"tolerance": 0.01} | options)


def glmer(formula: str, nagq: int = 1, **options: Any) -> R:
    """Run lme4 at its quickest: bobyqa, and no check of the derivatives.

    Its inner iterations stop early, which costs about 0.1 in 4,000 of log-likelihood.
    """
    control = "glmerControl('bobyqa', calc.derivs = FALSE)"
    call = f"{{m <- glmer({formula}, frame, binomial, {control}, nAGQ = {nagq}); vcov(m); m}}"
    return R("lme4", "library(lme4)", call, "logLik(fit)", **{"tolerance": 0.2} | options)


def tam(call: str, **options: Any) -> R:
    """Run TAM with its errors. Its default grid of 21 points limits the agreement."""
    call = f"{{m <- {call}; tam.se(m); m}}"
    return R("TAM", TAM_SETUP, call, "-fit$deviance / 2", **options)
