"""The default `dif`: the explanatory model with group variances and the robust anchor."""

from functools import partial
from typing import Any

import pandas as pd

import eirm
from benchmarks.glmm_scale import MILLION, ROW_SUMS, frame_size
from benchmarks.harness import Case, Memory, Python, workloads


def dif(responses: eirm.Responses) -> Any:
    return eirm.dif(responses, "group", reference="reference")


def from_frame(frame: pd.DataFrame) -> Any:
    return dif(eirm.Responses.from_wide(frame, items=list(frame.columns[:-1])))


def common_variance_llf(result: Any) -> float:
    """Refit, outside the timing, with the one variance that the peer is limited to."""
    method = eirm.methods.EIRM(common_variance=True)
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

CASES = [
    Case("sat, dif", partial(workloads.exam, "sat"), dif, common_variance_llf, [MIRT]),
    Case("million, dif", MILLION, from_frame, peers=[ROW_SUMS]),
    Memory("million, dif, memory", MILLION, from_frame, lambda frame: 5 * frame_size(frame)),
]
