"""A million persons, and 100,000 students nested in schools."""

from functools import partial
from typing import Any

import pandas as pd

import eirm
from benchmarks.harness import Case, Local, Memory, workloads


def rasch_dif(frame: pd.DataFrame) -> pd.Series:
    responses = eirm.Responses.from_wide(frame, items=list(frame.columns[:-1]))
    return eirm.fit("response ~ item*group + (1|person)", responses).bse


def nested(responses: eirm.Responses) -> pd.Series:
    return eirm.fit("response ~ group + (1|school/person) + (1|item)", responses).bse


def frame_size(frame: pd.DataFrame) -> Any:
    return frame.memory_usage().sum()


MILLION = partial(workloads.wide, "million")
ROW_SUMS = Local("row sums", lambda _: workloads.exam("million").scores.sum(axis=1), target=1 / 25)
TENTH = Local(
    "a tenth of the persons",
    lambda _: rasch_dif(workloads.wide("million", n_persons=100_000)),
    target=1 / 12,
)

CASES = [
    Memory(
        "nested, memory",
        partial(workloads.exam, "nested"),
        nested,
        lambda _: 4e9,
        whole_process=True,
    ),
    Case("million, fit", MILLION, rasch_dif, peers=[ROW_SUMS, TENTH]),
    Memory("million, fit, memory", MILLION, rasch_dif, lambda frame: 5 * frame_size(frame)),
]
