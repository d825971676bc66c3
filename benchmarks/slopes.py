"""Discrimination, guessing and spread by formula."""

from functools import partial

import numpy as np
import pandas as pd

import eirm
from benchmarks.harness import Case, Local, R, workloads

#: The first four items are anchors. The others' easiness and slope may change along the covariate.
MODERATED = "response ~ 0 + item + x + item:x:studied + (1|person)"


def moderated_exam() -> eirm.Responses:
    exam = workloads.exam("sat-3pl", n_persons=5_000, n_items=20, model="2pl")
    x = np.random.default_rng(0).normal(exam.person_properties["ability"], 2) / 2
    return exam.with_properties(
        persons=pd.DataFrame({"x": x}, index=exam.persons),
        items=pd.DataFrame({"studied": 1 * (np.arange(20) >= 4)}, index=exam.items),
    )


def moderated(exam: eirm.Responses) -> tuple[float, pd.Series]:
    model = eirm.fit(MODERATED, exam, discrimination="0 + item + item:x:studied", spread="x")
    return model.llf, model.bse


def regression(exam: eirm.Responses) -> tuple[float, pd.Series]:
    model = eirm.fit("response ~ 0 + item + x + (1|person)", exam, discrimination="0 + item")
    return model.llf, model.bse


def in_groups(exam: eirm.Responses) -> tuple[float, pd.Series]:
    formula = "response ~ 0 + item + group + (1|person)"
    model = eirm.fit(formula, exam, discrimination="0 + item", spread="group")
    return model.llf, model.bse


CASES = [
    Case(
        "5,000 x 20, moderated 2PL",
        moderated_exam,
        moderated,
        peers=[Local("our 2PL with a latent regression", regression)],
    ),
    Case(
        "5,000 x 20, 2PL with a latent regression",
        moderated_exam,
        regression,
        answer=lambda result: result[0],
        peers=[
            R(
                "R mirt",
                setup="library(mirt)",
                call="mirt(Y, 1, covdata = persons, formula = ~x, verbose = FALSE)",
                answer="logLik(fit)",
                target=4,
                tolerance=0.1,
            )
        ],
    ),
    Case(
        "sat-3pl, 2PL in two groups by formula",
        partial(workloads.exam, "sat-3pl"),
        in_groups,
        peers=[
            Local(
                "our fit_irt",
                lambda exam: eirm.fit_irt(exam, "2pl", group="group", reference="reference").items,
                target=1 / 2,
            )
        ],
    ),
]
