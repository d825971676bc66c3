"""Crossed and vector random effects."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import eirm
from benchmarks._glmm_shared import against_laplace, case, glmer, glmm, tam, verbagg
from benchmarks.harness import Memory, Python, workloads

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
LONG_TEST = "response ~ 1 + (1|id) + (1|item)"
RATERS = "response ~ item + (1|id) + (1|rater) + (1|day) + (1|rater:item)"
SCALES = "response ~ 0 + item + (0 + scale|id)"
# Its default for crossed effects estimates the determinant from random probes, hence the tolerance.
GPBOOST = Python(
    "gpboost",
    setup="""
from gpboost import GPModel
X = np.c_[np.ones(len(frame)), frame["g"]]
levels = np.c_[frame["id"].cat.codes, frame["item"].cat.codes]
def run():
    model = GPModel(group_data=levels, likelihood="bernoulli_logit")
    model.fit(frame["response"].to_numpy(), X)
    model.get_coef(std_err=True)
    return model
""",
    call="run()",
    answer="-fit.get_current_neg_log_likelihood()",
    target=5,
    tolerance=20,
    slow=True,
)


def exam(name: str) -> pd.DataFrame:
    """Give a workload with its group as a number, which glmm needs in a random slope."""
    frame = workloads.long(name)
    return frame.assign(g=(frame["group"] == "focal") * 1.0)


def answered(eta: np.ndarray, rng: np.random.Generator, **factors: np.ndarray) -> pd.DataFrame:
    """Give the factors as categoricals, with a response drawn for each predictor."""
    frame = pd.DataFrame({name: pd.Categorical(codes) for name, codes in factors.items()})
    return frame.assign(response=(rng.random(len(eta)) < special.expit(eta)) * 1.0)


def bank(persons: int, items: int, length: int) -> pd.DataFrame:
    """Give each person some items of a bank, at random."""
    rng, person = np.random.default_rng(1), np.repeat(np.arange(persons), length)
    item = np.concatenate([rng.choice(items, length, replace=False) for _ in range(persons)])
    eta = rng.normal(0, 1.2, persons)[person] + rng.normal(0, 0.8, items)[item] - 0.4 * (person % 2)
    return answered(eta, rng, id=person, item=item).assign(g=person % 2 * 1.0)


def ratings() -> pd.DataFrame:
    """Let 200 raters mark twelve tasks of 10,000 persons, over 30 days."""
    rng = np.random.default_rng(1)
    person, item = np.divmod(np.arange(120_000), 12)
    rater, day = rng.integers(200, size=len(item)), rng.integers(30, size=len(item))
    eta = rng.normal(0, 1.2, 10_000)[person] + np.linspace(-1, 1, 12)[item]
    eta += rng.normal(0, 0.5, 200)[rater] + rng.normal(0, 0.2, 30)[day]
    eta += rng.normal(0, 0.3, (200, 12))[rater, item]
    return answered(eta, rng, id=person, item=item, rater=rater, day=day)


def thirty_scales() -> pd.DataFrame:
    """Give 300 persons four items on each of 30 correlated abilities."""
    rng = np.random.default_rng(1)
    person, item = np.divmod(np.arange(300 * 120), 120)
    ability = rng.normal(size=(300, 30)) + rng.normal(size=(300, 1))
    eta = ability[person, item % 30] + np.linspace(-1, 1, 120)[item]
    return answered(eta, rng, id=person, item=item, scale=item % 30)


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
    against_laplace("bank, random items", partial(bank, 20_000, 3_000, 30), ITEMS, [GPBOOST]),
    against_laplace(
        "150 x 10,000, random items",
        partial(bank, 150, 10_000, 10_000),
        LONG_TEST,
        [glmm(LONG_TEST, target=30, slow=True)],
    ),
    case("raters by days by rater:item", ratings, RATERS, []),
    case(
        "verbagg-3d, cumulative probit",
        verbagg,
        "resp ~ item + (0 + btype|id)",
        [],
        family="cumulative",
        link="probit",
    ),
    Memory("30 abilities, memory", thirty_scales, partial(eirm.fit, SCALES), lambda _: 1e9),
]
