"""The simulated exams that the benchmarks share, each made once in a run."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

import eirm

EXAMS: dict[str, dict[str, Any]] = {
    "ssc": {"n_persons": 2_067, "n_items": 25},
    "sat": {"n_persons": 7_405, "n_items": 78, "groups": 0.12},
    "sat-3pl": {"n_persons": 7_405, "n_items": 78, "groups": 0.12, "model": "3pl"},
    "latreg": {
        "n_persons": 20_000,
        "n_items": 40,
        "missing": 0.3,
        "covariates": {"ses": 0.3, "age": 0.1},
    },
    "crossed": {"n_persons": 3_000, "n_items": 100, "missing": 0.5, "covariates": {"ses": 0.3}},
    "random items": {"n_persons": 50_000, "n_items": 40},
    "random DIF": {"n_persons": 5_000, "n_items": 30},
    "schools": {"n_persons": 10_000, "n_items": 20, "schools": 400},
    "pcm": {"n_persons": 5_000, "n_items": 20, "model": "pcm", "max_scores": 3},
    "nested": {"n_persons": 100_000, "n_items": 200, "schools": 3_000, "booklets": 10},
    "million": {"n_persons": 1_000_000, "n_items": 60},
}


@cache
def exam(name: str, **changes: Any) -> eirm.Responses:
    """Simulate an exam with a group gap of 0.4 and DIF of 0.6 on every tenth item."""
    options = {"gap": -0.4, "seed": 1} | EXAMS[name] | changes
    dif = dict.fromkeys(range(4, options["n_items"], 10), -0.6)
    return eirm.simulate(**{"dif": dif} | options)


@cache
def long(name: str, **changes: Any) -> pd.DataFrame:
    """Give a row per response: id, item, response and the person properties."""
    responses = exam(name, **changes)
    person, item = np.nonzero(responses.scores >= 0)
    frame = responses.person_properties.drop(columns="ability").iloc[person]
    return frame.reset_index(drop=True).assign(
        id=pd.Categorical.from_codes(person, responses.persons),
        item=pd.Categorical.from_codes(item, responses.items),
        response=responses.scores[person, item].astype(float),
    )


@cache
def wide(name: str, **changes: Any) -> pd.DataFrame:
    """Give a complete exam as an int8 column per item, then the group."""
    responses = exam(name, **changes)
    frame = pd.DataFrame(responses.scores.copy(), columns=responses.items)
    return frame.assign(group=responses.groups("group"))


@cache
def timed(n_persons: int, n_items: int, slope_sd: float = 0.0) -> pd.DataFrame:
    """Give a long frame with a normal covariate `rt` on each response, whose slope may vary."""
    rng = np.random.default_rng(1)
    person, item = np.divmod(np.arange(n_persons * n_items), n_items)
    rt, slope = rng.normal(size=len(person)), rng.normal(-0.3, slope_sd, n_persons)
    eta = rng.normal(size=n_persons)[person] + rng.normal(size=n_items)[item] + slope[person] * rt
    response = (rng.logistic(size=len(eta)) < eta).astype(float)
    return pd.DataFrame(
        {"id": pd.Categorical(person), "item": pd.Categorical(item), "rt": rt, "response": response}
    )
