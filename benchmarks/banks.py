"""Item banks: few responses on many items, and few persons on very many."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import special

import eirm
from benchmarks.harness import Case, Local, Memory, workloads
from eirm.glmm import GLMMResult

RASCH = "response ~ 0 + item + (1|person)"


def bank(n_persons: int, n_items: int, length: int, model: str = "2pl") -> pd.DataFrame:
    """Give each person one random item from each of `length` strata, answered as in `model`."""
    rng = np.random.default_rng(1)
    person, stratum = np.divmod(np.arange(n_persons * length, dtype=np.int32), length)
    item = stratum + length * rng.integers(n_items // length, size=len(person))
    ability, b = rng.normal(size=n_persons), rng.normal(size=n_items)
    a = rng.lognormal(0, 0 if model == "rasch" else 0.25, n_items)
    c = 0.2 if model == "3pl" else 0
    chance = c + (1 - c) * special.expit(a[item] * (ability[person] - b[item]))
    return pd.DataFrame(
        {
            "person": person,
            "item": pd.Categorical.from_codes(item, [f"item{k}" for k in range(n_items)]),
            "response": (rng.random(len(item)) < chance).astype(np.int8),
        }
    )


def responses(n_persons: int, n_items: int, length: int, model: str = "2pl") -> eirm.Responses:
    """Give the bank as `Responses`, with every other person in the focal group."""
    frame = bank(n_persons, n_items, length, model)
    frame["group"] = pd.Categorical.from_codes(frame["person"] % 2, ["reference", "focal"])
    return eirm.Responses.from_long(frame, person="person", item="item", response="response")


FITS: dict[str, Callable[[object], GLMMResult]] = {
    "Rasch": partial(eirm.fit, RASCH),
    "2PL": partial(eirm.fit_irt, model="2pl"),
    "2PL by formula": partial(eirm.fit, RASCH, discrimination="0 + item"),
}


def errors(name: str, data: object) -> pd.Series:
    return FITS[name](data).bse


def whole_use(name: str, data: object) -> None:
    """Fit, summarize, score, save and load."""
    model = FITS[name](data)
    model.summary()
    model.abilities()
    with TemporaryDirectory() as folder:
        model.save(Path(folder) / "bank.json")
        eirm.load(Path(folder) / "bank.json").difficulties()


def a_tenth(name: str) -> Local:
    small = cache(partial(bank, 1_600, 160, 40))
    return Local("1,600 x 160", lambda _: errors(name, small()), target=1 / 25)


LARGE = {
    "50,000 x 5,000, 40 each": partial(bank, 50_000, 5_000, 40),
    "150 x 20,000": partial(responses, 150, 20_000, 20_000),
}

CASES = [
    *(
        Case(
            f"16,000 x 1,600, 40 each, {name}",
            partial(bank, 16_000, 1_600, 40),
            partial(errors, name),
            peers=[a_tenth(name)],
        )
        for name in FITS
    ),
    Case(
        "310,000 x 52, 2PL",
        partial(workloads.exam, "sat-3pl", n_persons=310_000, n_items=52, model="2pl"),
        partial(errors, "2PL"),
    ),
    *(
        case
        for size, data in LARGE.items()
        for name in ("Rasch", "2PL")
        for case in (
            Case(f"{size}, {name}", data, partial(errors, name)),
            Memory(f"{size}, {name}, memory", data, partial(whole_use, name), lambda _: 4e9),
        )
    ),
]
