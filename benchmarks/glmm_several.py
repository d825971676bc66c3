"""Crossed and vector random effects."""

from functools import partial

from benchmarks._glmm_shared import case, glmer, glmm, tam, verbagg
from benchmarks.harness import workloads

LLTM = "response ~ Anger + Gender + btype + situ + (1|id) + (1|item)"
CROSSED = "response ~ group + ses + (1|id) + (1|item)"
TWO = "response ~ 0 + item + (0 + mode|id)"
# glmm takes only a numeric slope that is also a fixed term: the same model, recoded.
RECODED = "response ~ do + item + (1 + do|id)"
TAM = tam(
    "tam.mml(Y, Q = diag(2)[rep(1:2, each = 12), ], verbose = FALSE)", target=3, tolerance=0.5
)

CASES = [
    case("verbagg-crossed", verbagg, LLTM, [glmm(LLTM, target=2), glmer(LLTM)]),
    case(
        "crossed",
        partial(workloads.long, "crossed"),
        CROSSED,
        [glmm(CROSSED, target=3), glmer(CROSSED, tolerance=2, slow=True)],
    ),
    case(
        "verbagg-2d, nagq=1", verbagg, TWO, [glmm(RECODED, target=2), glmer(TWO, slow=True)], nagq=1
    ),
    case("verbagg-2d", verbagg, TWO, [TAM, glmm(RECODED, 11, target=2, slow=True)]),
]
