"""What is done with an item bank besides calibrating it: reading, screening and monitoring."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd

import eirm
from benchmarks.banks import bank, responses
from benchmarks.harness import Case, Local, Memory
from eirm.glmm import GLMMResult


def with_response_times() -> pd.DataFrame:
    rows = bank(25_000, 20_000, 40)
    return rows.assign(rt=np.random.default_rng(2).lognormal(size=len(rows)))


def observed(method: str, data: eirm.Responses) -> pd.DataFrame:
    return eirm.dif(data, "group", reference="reference", method=method).table


def two_years(n_persons: int, n_items: int) -> tuple[GLMMResult, eirm.Responses]:
    """Return one year's calibration, and the next year's responses."""
    both = responses(2 * n_persons, n_items, 40)
    first = both.groups("group") == "reference"
    return eirm.fit_irt(both.select(first), "2pl"), both.select(~first)


def a_tenth(call: Callable[[object], object], data: Callable[[], object]) -> Local:
    once = cache(data)
    return Local("1,600 x 160", lambda _: call(once()), target=1 / 25)


NEXT_YEAR = {
    "fixed items": lambda years: eirm.fit_irt(years[1], "2pl", fixed=years[0]),
    "drift": lambda years: eirm.drift(*years),
    "person_fit": lambda years: eirm.person_fit(years[0]),
}
METHODS = ("mh", "std", "logistic", "sibtest")
YEARS = cache(partial(two_years, 16_000, 1_600))

CASES = [
    Case("a million adaptive rows, from_long", with_response_times, eirm.Responses.from_long),
    Memory(
        "a million adaptive rows, from_long, memory",
        with_response_times,
        eirm.Responses.from_long,
        lambda _: 25_000 * 20_000,  # a byte for each person and item
    ),
    Case(
        "30,000 x 450, 15 each, 2PL",
        partial(responses, 30_000, 450, 15),
        partial(eirm.fit_irt, model="2pl"),
    ),
    *(
        Case(
            f"16,000 x 1,600, 40 each, {method}",
            partial(responses, 16_000, 1_600, 40),
            partial(observed, method),
            peers=[a_tenth(partial(observed, method), partial(responses, 1_600, 160, 40))],
        )
        for method in METHODS
    ),
    *(Case(f"16,000 x 1,600, 40 each, {name}", YEARS, use) for name, use in NEXT_YEAR.items()),
]
