"""A million persons, 100,000 students in schools, growth with the persons, and two threads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import eirm
from benchmarks.banks import bank, errors
from benchmarks.glmm_several import RATERS, ratings
from benchmarks.harness import Case, Local, Memory, workloads
from benchmarks.harness.cases import allocated


def rasch_dif(frame: pd.DataFrame) -> pd.Series:
    responses = eirm.Responses.from_wide(frame, items=list(frame.columns[:-1]))
    return eirm.fit("response ~ item*group + (1|person)", responses).bse


def nested(responses: eirm.Responses) -> pd.Series:
    return eirm.fit("response ~ group + (1|school/person) + (1|item)", responses).bse


def latent_regression(frame: pd.DataFrame, **options: Any) -> pd.Series:
    return eirm.fit("response ~ 0 + item + group + ses + age + (1|id)", frame, **options).bse


def random_slope(frame: pd.DataFrame, **options: Any) -> pd.Series:
    return eirm.fit("response ~ item + rt + (1 + rt|id)", frame, **options).bse


def response_times(frame: pd.DataFrame) -> pd.Series:
    return eirm.fit("response ~ item + rt + (1|id)", frame).bse


def crossed(frame: pd.DataFrame) -> pd.Series:
    return eirm.fit("response ~ group + ses + (1|id) + (1|item)", frame).bse


def three_pl(responses: eirm.Responses) -> pd.Series:
    return eirm.fit_irt(responses, "3pl").bse


def graded(responses: eirm.Responses) -> pd.Series:
    return eirm.fit_irt(responses, "graded").bse


def growth(name: str, call: Callable[[pd.DataFrame], pd.Series]) -> list[Case | Memory]:
    """Allow 100,000 persons twelve times the time and memory of 10,000."""
    small = partial(workloads.long, "latreg", n_persons=10_000)
    tenth = Local("a tenth of the persons", lambda _: call(small()), target=1 / 12)
    return [
        Case(f"100,000, {name}", LARGE, call, peers=[tenth]),
        Memory(
            f"100,000, {name}, memory",
            LARGE,
            call,
            lambda _: 12 * allocated(partial(call, small())),
        ),
    ]


def two_threads(name: str, data: Callable[[], Any], call: Callable[[Any], pd.Series]) -> Case:
    """Time two threads against one, which must give the same digits. It needs two idle cores."""
    one = Local("one thread", call, lambda bse: bse, target=1.5, tolerance=0)
    return Case(f"two threads, {name}", data, eirm.threads(2)(call), lambda bse: bse, [one])


def frame_size(frame: pd.DataFrame) -> Any:
    return frame.memory_usage().sum()


MILLION = partial(workloads.wide, "million")
LARGE = partial(workloads.long, "latreg", n_persons=100_000)
SLOPES = partial(workloads.timed, 25_000, 20, slope_sd=0.3)
TWO_PL = partial(latent_regression, discrimination="0 + item")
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
    *growth("latreg", latent_regression),
    *growth("2PL latreg", TWO_PL),
    two_threads("random slope", SLOPES, random_slope),
    two_threads("random slope, nagq=1", SLOPES, partial(random_slope, nagq=1)),
    two_threads("2PL latreg", LARGE, TWO_PL),
    two_threads("latreg", partial(workloads.long, "latreg", n_persons=200_000), latent_regression),
    two_threads("response times", partial(workloads.timed, 50_000, 30), response_times),
    two_threads("3PL", partial(workloads.exam, "sat-3pl", n_persons=300_000, n_items=50), three_pl),
    two_threads("graded", partial(workloads.exam, "pcm", n_persons=100_000), graded),
    two_threads("crossed", partial(workloads.long, "crossed", n_persons=10_000), crossed),
    two_threads("raters", ratings, lambda frame: eirm.fit(RATERS, frame).bse),
    two_threads("bank, 2PL", partial(bank, 16_000, 1_600, 40), partial(errors, "2PL")),
]
