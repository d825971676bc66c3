"""Partial credit, rating scale and ordinal regression models."""

from functools import partial

import pandas as pd

import eirm
from benchmarks._glmm_shared import against_laplace, case, tam
from benchmarks.harness import R, workloads


def ratings() -> pd.DataFrame:
    long = eirm.datasets.verbal_aggression()
    return long.assign(response=long["resp"].cat.codes)


def clmm(terms: str, nagq: int, **options: bool) -> R:
    call = f"clmm(resp ~ {terms}, data = frame, nAGQ = {nagq})"
    return R("clmm", "library(ordinal)", call, "logLik(fit)", target=5, tolerance=0.01, **options)


PCM = "response ~ 0 + item:step + (1|id)"
RSM = "response ~ item + step + (1|id)"
ONE = "btype + mode + Gender + (1|id)"
CROSSED = "btype + mode + Gender + (1|id) + (1|item)"
TAM_PCM = tam("tam.mml(Y, verbose = FALSE)", target=5, tolerance=0.5)
TAM_RSM = tam("tam.mml(Y, irtmodel = 'RSM', verbose = FALSE)", target=4, tolerance=0.5)
# On this longer test TAM's 21 points miss the log-likelihood by 2.6.
FINE = "control = list(nodes = seq(-6, 6, length.out = 31))"
TAM_FINE = tam(f"tam.mml(Y, {FINE}, verbose = FALSE)", target=5, tolerance=0.5)

CASES = [
    case("verbagg, partial credit", ratings, PCM, [TAM_PCM], family="adjacent"),
    case("verbagg, rating scale", ratings, RSM, [TAM_RSM], family="adjacent"),
    case("pcm", partial(workloads.long, "pcm"), PCM, [TAM_FINE], family="adjacent"),
    case(
        "verbagg, ordinal",
        ratings,
        f"resp ~ 0 + step + {ONE}",
        [clmm(ONE, 11)],
        family="cumulative",
    ),
    against_laplace(
        "verbagg, ordinal, crossed",
        ratings,
        f"resp ~ 0 + step + {CROSSED}",
        [clmm(CROSSED, 1)],
        family="cumulative",
    ),
]
