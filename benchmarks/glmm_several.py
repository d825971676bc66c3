"""Crossed and vector random effects."""

from functools import partial

import pandas as pd

from benchmarks._glmm_shared import against_laplace, case, glmer, glmm, tam, verbagg
from benchmarks.harness import workloads

LLTM = "response ~ Anger + Gender + btype + situ + (1|id) + (1|item)"
CROSSED = "response ~ group + ses + (1|id) + (1|item)"
ITEMS = "response ~ g + (1|id) + (1|item)"
DIF = "response ~ g + (1|id) + (1 + g|item)"
SCHOOLS = "response ~ item + g + (1|id) + (1|school)"
TWO = "response ~ 0 + item + (0 + mode|id)"
# glmm takes only a numeric slope that is also a fixed term: the same model, recoded.
RECODED = "response ~ do + item + (1 + do|id)"
TAM = tam(
    "tam.mml(Y, Q = diag(2)[rep(1:2, each = 12), ], verbose = FALSE)", target=3, tolerance=0.5
)


def exam(name: str) -> pd.DataFrame:
    """Give a workload with its group as a number, which glmm needs in a random slope."""
    frame = workloads.long(name)
    return frame.assign(g=(frame["group"] == "focal") * 1.0)


CASES = [
    against_laplace("verbagg-crossed", verbagg, LLTM, [glmm(LLTM, target=2), glmer(LLTM)]),
    against_laplace(
        "crossed",
        partial(workloads.long, "crossed"),
        CROSSED,
        [glmm(CROSSED, target=3), glmer(CROSSED, tolerance=2, slow=True)],
    ),
    case("verbagg-crossed, nagq=1", verbagg, LLTM, [glmm(LLTM, target=2)], nagq=1),
    case(
        "crossed, nagq=1",
        partial(workloads.long, "crossed"),
        CROSSED,
        [glmm(CROSSED, target=3)],
        nagq=1,
    ),
    against_laplace(
        "random items", partial(exam, "random items"), ITEMS, [glmm(ITEMS, target=150, slow=True)]
    ),
    against_laplace(
        "random DIF", partial(exam, "random DIF"), DIF, [glmm(DIF, target=200, slow=True)]
    ),
    against_laplace("schools", partial(exam, "schools"), SCHOOLS, [glmm(SCHOOLS, target=25)]),
    case(
        "verbagg-2d, nagq=1", verbagg, TWO, [glmm(RECODED, target=2), glmer(TWO, slow=True)], nagq=1
    ),
    case("verbagg-2d", verbagg, TWO, [TAM, glmm(RECODED, 11, target=2, slow=True)]),
]
