"""The default `dif`: the explanatory model that the data call for, and the robust anchor."""

from functools import cache, partial
from typing import Any

import pandas as pd

import eirm
from benchmarks.glmm_scale import MILLION, ROW_SUMS, frame_size, rasch_dif
from benchmarks.glmm_several import bank
from benchmarks.harness import Case, Local, Memory, Python, workloads
from eirm.methods import EIRM


def dif(responses: eirm.Responses, **options: Any) -> Any:
    return eirm.dif(responses, "group", reference="reference", **options)


def from_frame(frame: pd.DataFrame) -> Any:
    return dif(eirm.Responses.from_wide(frame, items=list(frame.columns[:-1])))


@cache
def two_groups_on_bank(persons: int, items: int, length: int) -> eirm.Responses:
    long = bank(persons, items, length)
    long["group"] = pd.Categorical.from_codes(long.pop("g").astype(int), ["reference", "focal"])
    return eirm.Responses.from_long(long, person="id", item="item", response="response")


def report(responses: eirm.Responses) -> Any:
    return eirm.report(responses, "group", reference="reference")


def pooled(responses: eirm.Responses) -> Any:
    return eirm.dif(responses, "group", reference="pooled")


def common_variance_llf(result: Any) -> float:
    """Refit, outside the timing, with the one variance that the peer is limited to."""
    method = EIRM(common_variance=True)
    return eirm.dif(result.study.responses, "group", reference="reference", method=method).model.llf


# A program without groups fits item*group when each item-by-group cell is made an item.
MIRT = Python(
    "Python mirt",
    setup="""
import mirt
focal = (persons["group"] == "focal").to_numpy()[:, None]
S = np.hstack([np.where(focal, -1, Y), np.where(focal, Y, -1)]).astype(int)
""",
    call="mirt.fit_mirt(S, '2PL', n_quadpts=61, accelerate='squarem',"
    " constraints=[('discrimination', list(range(S.shape[1])))])",
    answer="fit.log_likelihood",
    target=75,
    tolerance=0.5,
)

RASCH_ONLY = Local("model='rasch'", partial(dif, method=EIRM(model="rasch")), target=1 / 2)
OWN_3PL = Local("our 3PL fit", partial(eirm.fit_irt, model="3pl"), target=1 / 3)
RASCH_FIT = Local("our Rasch fit", rasch_dif, target=1 / 40)
TENTH_OF_BANK = Local(
    "a tenth of the bank and persons",
    lambda _: dif(two_groups_on_bank(1_600, 160, 40)),
    target=1 / 25,
)
BANK = partial(two_groups_on_bank, 50_000, 5_000, 40)
LONG_TEST = partial(two_groups_on_bank, 150, 20_000, 20_000)
FOUR_GB = 4 << 30

CASES = [
    Case("sat, dif", partial(workloads.exam, "sat"), dif, common_variance_llf, [MIRT, RASCH_ONLY]),
    Case("sat-3pl, dif", partial(workloads.exam, "sat-3pl"), dif, peers=[OWN_3PL]),
    Case("million, dif", MILLION, from_frame, peers=[ROW_SUMS]),
    Case(
        "million with guessing, dif", partial(MILLION, model="3pl"), from_frame, peers=[RASCH_FIT]
    ),
    Memory("million, dif, memory", MILLION, from_frame, lambda frame: 5 * frame_size(frame)),
    Case("20 groups x 174, dif", partial(eirm.simulate, 20_000, 174, groups=20, seed=1), pooled),
    Case("200 groups x 40, dif", partial(eirm.simulate, 100_000, 40, groups=200, seed=1), pooled),
    Case(
        "bank of 1,600, dif",
        partial(two_groups_on_bank, 16_000, 1_600, 40),
        dif,
        peers=[TENTH_OF_BANK],
    ),
    Case("bank of 5,000, dif", BANK, dif),
    Case("150 x 20,000, dif", LONG_TEST, dif),
    Memory("bank of 5,000, report, memory", BANK, report, lambda _: FOUR_GB),
    Memory("150 x 20,000, report, memory", LONG_TEST, report, lambda _: FOUR_GB),
]
