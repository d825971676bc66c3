"""Models with one grouping factor: a random intercept, or also a slope on response time."""

from functools import partial

from benchmarks._glmm_shared import against_laplace, case, glmer, glmm, tam, verbagg
from benchmarks.harness import Python, workloads

RASCH = "response ~ 0 + item + Gender + (1|id)"
DIF = "response ~ item*group + (1|id)"
LATREG = "response ~ 0 + item + group + ses + age + (1|id)"
RT = "response ~ item + rt + (1|id)"
RT_SLOPE = "response ~ item + rt + (1 + rt|id)"
SLOPE_DATA = partial(workloads.timed, 5_000, 20, slope_sd=0.3)

GPBOOST = Python(
    "gpboost",
    setup="""
from gpboost import GPModel
X = np.c_[np.ones(len(frame)), pd.get_dummies(frame[["item", "Gender"]], drop_first=True)]
def run():
    model = GPModel(group_data=frame["id"].cat.codes.to_numpy(), likelihood="bernoulli_logit")
    model.fit(frame["response"].to_numpy(), X, params={"delta_rel_conv": 1e-9})
    model.get_coef(std_err=True)
    return model
""",
    call="run()",
    answer="-fit.get_current_neg_log_likelihood()",
    target=4,
)

# Programs without groups fit item*group when each item-by-group cell is made an item.
RECODE = """
cell = frame["item"].cat.codes.to_numpy(int) * 2 + frame["group"].cat.codes.to_numpy()
S = np.full((frame["id"].nunique(), cell.max() + 1), np.nan)
S[frame["id"].cat.codes, cell] = frame["response"]
"""
THETA = Python(
    "theta-irt",
    setup=f"import theta{RECODE}",
    call="(model := theta.fit(S, '1PL', n_points=31), model.standard_errors(S))",
    answer="fit[0].loglik",
    target=10,
    tolerance=0.5,
)
MIRT = Python(
    "Python mirt",
    setup=f"import mirt{RECODE}S = np.nan_to_num(S, nan=-1).astype(int)",
    call="mirt.fit_mirt(S, '2PL', n_quadpts=61, accelerate='squarem',"
    " constraints=[('discrimination', list(range(S.shape[1])))])",
    answer="fit.log_likelihood",
    target=75,
    tolerance=0.5,
)
TAM = tam("tam.mml(Y, formulaY = ~ group + ses + age, dataY = persons, verbose = FALSE)",
          target=25, tolerance=0.5)  # fmt: skip

CASES = [
    case("verbagg", verbagg, RASCH, [glmm(RASCH, 11, target=20), glmer(RASCH, 11, slow=True)]),
    case(
        "verbagg, nagq=1", verbagg, RASCH, [GPBOOST, glmm(RASCH, target=10), glmer(RASCH)], nagq=1
    ),
    case("ssc", partial(workloads.long, "ssc"), DIF, [THETA, glmm(DIF, 11, target=300)]),
    case("sat", partial(workloads.long, "sat"), DIF, [MIRT]),
    case("latreg", partial(workloads.long, "latreg"), LATREG, [TAM]),
    case(
        "latreg, nagq=1",
        partial(workloads.long, "latreg"),
        LATREG,
        [glmm(LATREG, target=2, slow=True)],
        nagq=1,
    ),
    against_laplace(
        "response times", partial(workloads.timed, 10_000, 30), RT, [glmm(RT, target=40)]
    ),
    case("random slope, nagq=1", SLOPE_DATA, RT_SLOPE, [glmm(RT_SLOPE, target=3)], nagq=1),
    against_laplace("random slope", SLOPE_DATA, RT_SLOPE, [glmm(RT_SLOPE, target=3)]),
]
