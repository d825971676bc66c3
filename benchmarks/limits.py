"""Run a job just inside each stated limit with 4 or 8 GB, and one past it with 2 GB. Linux only."""

import argparse
import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import eirm
from benchmarks.banks import responses as bank
from benchmarks.glmm_several import answered
from benchmarks.harness.table import duration, size
from tests import past_limits
from tests.past_limits import RASCH, dif, exam, fit, measurement

#: Makes its input, and returns the call that is timed.
Job = Callable[[], Callable[[], object]]

CAP_INSIDE, CAP_LARGE, CAP_PAST = 4 * 10**9, 8 * 10**9, 2 * 10**9
SECONDS_TO_REFUSE = 5


def rows(n_persons: int, length: int, **levels: int) -> pd.DataFrame:
    """Give each person `length` responses, with a covariate `x` and factors that have effects."""
    rng = np.random.default_rng(1)
    person = np.repeat(np.arange(n_persons), length)
    factors = {name: rng.permutation(len(person)) % n for name, n in levels.items()}
    x = rng.normal(size=len(person))
    eta = rng.normal(size=n_persons)[person] + 0.3 * x
    for name, level in factors.items():
        eta += rng.normal(0, 0.7, levels[name])[level]
    return answered(eta, rng, id=person, **factors).assign(x=x)


def scales(n_persons: int, n_scales: int, length: int) -> pd.DataFrame:
    """Give each of some correlated abilities `length` items."""
    rng = np.random.default_rng(1)
    person, item = np.divmod(np.arange(n_persons * n_scales * length), n_scales * length)
    ability = rng.normal(size=(n_persons, n_scales)) + rng.normal(size=(n_persons, 1))
    eta = ability[person, item % n_scales] + np.linspace(-1, 1, n_scales * length)[item]
    return answered(eta, rng, id=person, item=item, scale=item % n_scales)


def surveyed(n_persons: int, n_items: int, length: int, model: str = "rasch") -> eirm.Responses:
    """Give the persons of a bank a weight, a school and a jackknife zone."""
    responses = bank(n_persons, n_items, length, model)
    person = np.arange(n_persons)
    columns = {"weight": 1.0 + person % 3, "school": person // 20, "zone": person % 10}
    properties = pd.DataFrame(columns | {"half": person // 10 % 2}, responses.persons)
    return responses.with_properties(persons=properties)


def report(responses: eirm.Responses) -> Callable[[], object]:
    return partial(eirm.report, responses, "group", reference="reference")


def irt(responses: eirm.Responses, model: str, **options: object) -> Callable[[], object]:
    return lambda: eirm.fit_irt(responses, model, **options).summary()


def fixed_items(responses: eirm.Responses) -> Callable[[], object]:
    return irt(responses, "2pl", fixed=eirm.fit_irt(responses, "2pl"))


def many_groups(model: str) -> Callable[[], object]:
    return partial(
        eirm.dif, exam(20_000, 240, groups=200, model=model), "group", reference="pooled"
    )


SCALES = "response ~ 0 + item + (0 + scale|id)"
OBSERVED = ["mh", "std", "sibtest", "crossing_sibtest", "logistic"]
WEIGHTED = {"person_weights": "weight", "cluster": "school"}
JACKKNIFE = {"replicates": eirm.Replicates.jackknife("zone", "half")}

QUICK: dict[str, Job] = {
    "nodes on an axis": lambda: fit(RASCH, exam(5_000, 40, missing=0.1), nagq=1_000),
    "nodes in all": lambda: fit(SCALES, scales(100, 2, 5), nagq=500),
    "categories": lambda: irt(exam(5_000, 10, model="pcm", max_scores=49, sd=0.1), "gpcm"),
    "fixed columns": lambda: fit("response ~ 0 + a + (1|id)", rows(1_000, 1_000, a=50_000)),
    "uncorrelated effects": lambda: fit(
        "response ~ 0 + item + diag(0 + scale|id)", scales(1_000, 60, 4)
    ),
    "groups times items, Rasch": partial(many_groups, "rasch"),
    "two groups on 24,000 items": lambda: dif(exam(600, 24_000)),
    "responses of a bank, Rasch": lambda: irt(bank(150_000, 7_000, 100, "rasch"), "rasch"),
    "bank, report with slopes": lambda: report(bank(50_000, 5_000, 40, "2pl")),
    "bank, fixed items": lambda: fixed_items(bank(50_000, 5_000, 40)),
    "150 x 20,000, fixed items": lambda: fixed_items(exam(150, 20_000, model="2pl")),
    "bank, observed-score methods": lambda: dif(bank(50_000, 5_000, 40), method=OBSERVED),
    "150 x 20,000, observed-score methods": lambda: dif(exam(150, 20_000), method=OBSERVED),
    "weights and clusters, dif": lambda: dif(surveyed(20_000, 2_960, 40), **WEIGHTED),
    "items in cfa": lambda: partial(eirm.cfa, exam(500, 1_000)),
    "cells in cfa": lambda: partial(eirm.cfa, exam(500, 368, model="pcm", max_scores=19, sd=0.2)),
    "items in scree": lambda: partial(eirm.scree, exam(500, 1_000), replications=20),
    "groups in item_analysis": lambda: partial(
        eirm.item_analysis, exam(50_000, 100, schools=5_000), "school"
    ),
    "curves": lambda: partial(eirm.person_fit, measurement(200, 500)),
    "items in S-X2": lambda: partial(
        eirm.item_fit, eirm.fit_irt(exam(500, 1_050, model="2pl", missing=0.015))
    ),
}
SLOW: dict[str, Job] = {
    "correlated effects": lambda: fit(SCALES, scales(300, 60, 4)),
    "levels with contrasts": lambda: fit(
        "response ~ C(a, contr.sum) + (1|id)", rows(5_000, 40, a=5_000)
    ),
    "crossed effects": lambda: fit("response ~ (1|id) + (1|a)", rows(20_000, 20, a=10_000)),
    "crossed effects with slopes": lambda: fit(
        "response ~ 0 + item + (1|id) + (1|a)",
        rows(10_000, 20, item=20, a=4_000),
        discrimination="0 + item",
    ),
    "groups in fit_irt": lambda: irt(
        exam(20_000, 42, groups=200), "2pl", group="group", reference="reference", anchor="1-4"
    ),
    "bank, 3PL": lambda: irt(bank(50_000, 5_000, 40, "3pl"), "3pl"),
    "bank, report with guessing": lambda: report(bank(50_000, 3_920, 40, "3pl")),
    "150 x 20,000, report with guessing": lambda: report(exam(150, 20_000, model="3pl")),
    "responses of a bank, 2PL": lambda: irt(bank(150_000, 3_500, 100, "2pl"), "2pl"),
    "responses of a long test, 2PL": lambda: irt(exam(750, 20_000, model="2pl"), "2pl"),
    "complete 1,500, 3PL": lambda: irt(exam(3_000, 1_500, model="3pl"), "3pl"),
    "replicates": lambda: fit(RASCH, surveyed(20_000, 6_000, 40), **JACKKNIFE),
    "cells of a simulation": lambda: partial(eirm.simulate, 20_000_000, 100),
}
#: The choice of a model for DIF holds up to three fits, which at these sizes take over 4 GB.
LARGE: dict[str, Job] = {
    "groups times items, 3PL": partial(many_groups, "3pl"),
    "complete 6,000, report": lambda: report(exam(2_500, 6_000)),
}
INSIDE = QUICK | SLOW | LARGE


def memory_cap(name: str, inside: bool) -> int:
    return CAP_PAST if not inside else CAP_LARGE if name in LARGE else CAP_INSIDE


def attempt(name: str, inside: bool) -> tuple[str, float, int]:
    """Return the outcome, the call's processor seconds, and this process's peak resident bytes."""
    cap = memory_cap(name, inside)
    # Address space that libraries reserve and never use is not counted: Arrow takes a gigabyte.
    pd.Series(["text"], dtype="string")
    mapped, resident = map(int, Path("/proc/self/statm").read_text().split()[:2])
    cap += (mapped - resident) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    warnings.simplefilter("ignore", eirm.EirmWarning)
    start, outcome = time.process_time(), "ran"
    try:
        call = (INSIDE if inside else past_limits.CASES)[name]()
        start = time.process_time()
        call()
    except Exception as error:
        is_memory = any(isinstance(own, MemoryError) for own in (error, error.__cause__))
        outcome = "out of memory" if is_memory else type(error).__name__
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return outcome, time.process_time() - start, peak


def holds(name: str, inside: bool) -> bool:
    """Run a job in a process of its own, and print its row."""
    start = f"| {name} | {'inside' if inside else 'past'} |"
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            outcome, seconds, peak = pool.submit(attempt, name, inside).result()
    except BrokenProcessPool:  # as when BLAS cannot allocate
        print(start, "the process died | | | no |", flush=True)
        return False
    if inside:
        met = outcome == "ran" and peak < memory_cap(name, inside)
    else:
        met = outcome == "TooLargeError" and seconds < SECONDS_TO_REFUSE and peak < CAP_PAST
    cells = outcome, duration(seconds), size(peak), "yes" if met else "no"
    print(start, " | ".join(cells), "|", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="jobs whose name holds this")
    parser.add_argument("--slow", action="store_true", help="also the jobs that take minutes")
    options = parser.parse_args()
    jobs = [(name, True) for name in (INSIDE if options.slow else QUICK)]
    jobs += [(name, False) for name in past_limits.CASES]
    jobs = [(name, inside) for name, inside in jobs if options.only in name]
    if not jobs:
        parser.error(f"no job's name holds {options.only!r}")
    print("| Limit | Side | Outcome | Time | Peak | Met |\n|---|---|---|---|---|---|", flush=True)
    missed = [name for name, inside in jobs if not holds(name, inside)]
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
