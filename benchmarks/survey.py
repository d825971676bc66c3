"""Replicate errors and plausible values, in units of one fit."""

from functools import partial

import eirm
from benchmarks.harness import Case, Local

#: 75 replicates may cost this many fits.
MOST_FITS = 20
RASCH = "response ~ 0 + item + group + (1|person)"


def survey() -> eirm.Responses:
    """Simulate a sample like one country's in TIMSS: booklets, and 150 schools in 75 zones."""
    exam = eirm.simulate(4_700, 168, booklets=12, schools=150, gap=0.2, seed=1)
    school = exam.person_properties["school"].factorize()[0]
    design = {"weight": 10.0 + school % 7, "zone": school // 2, "half": school % 2}
    return exam.with_only({"group": exam.values("group"), "school": school, **design})


FITS = {
    "Rasch": partial(eirm.fit, RASCH, person_weights="weight"),
    "2PL": partial(eirm.fit, RASCH, discrimination="0 + item", person_weights="weight"),
    "3PL": partial(eirm.fit_irt, model="3pl", person_weights="weight"),
    "random items": partial(
        eirm.fit, "response ~ group + (1|person) + (1|item)", person_weights="weight"
    ),
}

CASES = [
    *(
        Case(
            f"survey, {name}, 75 replicates",
            survey,
            partial(fit, replicates=eirm.Replicates.jackknife("zone", "half")),
            peers=[Local("one fit", fit, target=1 / MOST_FITS)],
        )
        for name, fit in FITS.items()
    ),
    Case(
        "survey, 2PL, 10 plausible values",
        lambda: FITS["2PL"](survey()),
        lambda model: model.plausible_values(10, seed=1),
    ),
]
