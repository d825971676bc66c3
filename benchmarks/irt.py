"""The 2PL, 3PL, graded and generalized partial credit models, and likelihood-ratio DIF."""

import warnings
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import special

import eirm
from benchmarks.harness import Case, Python, R, workloads
from benchmarks.harness.peers import Settings
from eirm.methods import IRTLR

#: On these items mirt's 61 nodes miss its own log-likelihood at 151 nodes, which is ours to 0.001,
#: by 0.013 and 0.9. It is timed at 61 all the same, which is quicker.
PEER_ERROR = {"GRM": 0.02, "GPCM": 1.0}
TESTED = [14, 39, 64]  # counted from 1


@dataclass(frozen=True)
class EveryItem(R):
    """R's time for all items, from its timings of the shared model and of the `TESTED` ones."""

    def run(self, data: Any, settings: Settings) -> tuple[float, Any]:
        _, (shared, tests, *statistics) = super().run(data, settings)
        return shared + tests * data.n_items / len(TESTED), statistics


def with_errors(responses: eirm.Responses, model: str) -> tuple[float, Any]:
    with warnings.catch_warnings(action="ignore", category=eirm.EirmWarning):
        fit = eirm.fit_irt(responses, model, priors=None)
    return fit.llf, fit.items


@cache
def questionnaire(model: str) -> eirm.Responses:
    """Draw 5,000 persons by 25 items with five categories, from the graded model or the GPCM."""
    rng = np.random.default_rng(1)
    slopes = rng.lognormal(0.2, 0.3, (25, 1))
    thresholds = rng.normal(0, 0.7, (25, 1)) + np.linspace(-1.5, 1.5, 4)
    eta = slopes * (rng.normal(size=(5_000, 1, 1)) - thresholds)
    if model == "GRM":
        reached = special.expit(eta)
    else:
        chances = special.softmax(np.pad(eta.cumsum(axis=2), [(0, 0), (0, 0), (1, 0)]), axis=2)
        reached = 1 - chances.cumsum(axis=2)[..., :-1]
    responses = eirm.Responses.from_wide((rng.random((5_000, 25, 1)) < reached).sum(axis=2))
    return responses.with_properties(persons={"group": ["all"] * 5_000})


def fitting(model: str, target: float) -> Case:
    binary = model.endswith("PL")
    return Case(
        f"{'sat-3pl' if binary else 'questionnaire'}, {model}",
        data=partial(workloads.exam, "sat-3pl") if binary else partial(questionnaire, model),
        ours=partial(with_errors, model=model),
        answer=lambda result: result[0],
        peers=[
            Python(
                "mirt",
                setup="import mirt, numpy as np; Y = np.asarray(Y, int)",
                call=f"mirt.fit_mirt(Y, '{model}', n_quadpts=61, accelerate='squarem')",
                answer="fit.log_likelihood",
                target=target,
                tolerance=PEER_ERROR.get(model, 0.01),
            )
        ],
    )


R_TESTS = f"""
library(mirt)
tests <- function() {{
  shared <- system.time(model <- multipleGroup(Y, 1, persons$group, itemtype = "3PL",
    invariance = c("free_means", "free_var", colnames(Y)), verbose = FALSE))
  each <- system.time(found <- DIF(model, c("a1", "d", "g"), scheme = "drop",
    items2test = c({", ".join(map(str, TESTED))}), verbose = FALSE))
  c(shared[["user.self"]], each[["user.self"]], found$X2)
}}
"""

CASES = [
    fitting("2PL", 4),
    fitting("3PL", 6),
    fitting("GRM", 4),
    fitting("GPCM", 8),
    Case(
        "sat-3pl, 78 likelihood-ratio tests",
        data=partial(workloads.exam, "sat-3pl"),
        ours=lambda responses: eirm.dif(
            responses,
            "group",
            reference="reference",
            method=IRTLR(priors=None, progress=False),
            anchor="all",
        ),
        answer=lambda result: result.table["statistic"].iloc[[k - 1 for k in TESTED]],
        peers=[
            EveryItem(
                f"R mirt (from {len(TESTED)} items)",
                setup=R_TESTS,
                call="tests()",
                answer="fit",
                target=200,
                tolerance=0.1,
                slow=True,
            )
        ],
    ),
]
