"""Time replicate errors and plausible values in units of one fit, and print a Markdown table."""

import sys
import time
from functools import partial

import eirm
from benchmarks.interfaces import shortest

#: 75 replicates may cost this many fits.
MOST_FITS = 20
RASCH = "response ~ 0 + item + group + (1|person)"


def survey() -> eirm.Responses:
    """Simulate a sample like one country's in TIMSS: booklets, and 150 schools in 75 zones."""
    exam = eirm.simulate(4_700, 168, booklets=12, schools=150, gap=0.2, seed=1)
    school = exam.person_properties["school"].factorize()[0]
    design = {"weight": 10.0 + school % 7, "zone": school // 2, "half": school % 2}
    return exam.with_only({"group": exam.values("group"), "school": school, **design})


def main() -> int:
    """Print the table, and return 1 if the replicates of some model cost too much."""
    responses, jackknife = survey(), eirm.Replicates.jackknife("zone", "half")
    fits = {
        "Rasch": partial(eirm.fit, RASCH, responses),
        "2PL": partial(eirm.fit, RASCH, responses, discrimination="0 + item"),
        "3PL": partial(eirm.fit_irt, responses, "3pl"),
        "Random items": partial(eirm.fit, "response ~ group + (1|person) + (1|item)", responses),
    }
    timed, missed = partial(shortest, clock=time.process_time, seconds=3), False
    print("| Model | One weighted fit | With 75 replicates | 10 plausible values |")
    print("|---|---|---|---|")
    for name, fit in fits.items():
        model = fit(person_weights="weight")
        alone = timed(partial(fit, person_weights="weight"))
        ratio = timed(partial(fit, person_weights="weight", replicates=jackknife)) / alone
        draws = timed(partial(model.plausible_values, 10, seed=1))
        missed |= ratio > MOST_FITS
        print(f"| {name} | {alone:.2f} s | {ratio:.1f} fits | {draws:.2f} s |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
