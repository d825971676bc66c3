"""The checks before a DIF analysis: the factor model, item fit and classical statistics."""

from functools import cache, partial

import eirm
from benchmarks.harness import Case, Memory, Python, R, workloads

_LAVAAN = """fitMeasures(cfa(paste("f =~", paste(colnames(Y), collapse = "+")), as.data.frame(Y),
                 ordered = TRUE, std.lv = TRUE), c("chisq.scaled", "cfi.scaled", "rmsea.scaled"))"""
_R_MIRT = 'library(mirt); model <- mirt(Y, 1, "{}", verbose = FALSE, TOL = 1e-7)'
_PYTHON_MIRT = "import mirt, numpy as np; model = mirt.fit_mirt(Y, '2PL', n_quadpts=61, tol=1e-7)"


@cache
def _model(responses, model):
    """Fit once, in the warm-up call: the peers' fits are not timed either."""
    return eirm.fit_irt(responses, model, priors=None)


def _s_x2(model, responses):
    return eirm.item_fit(_model(responses, model), mean_squares=False)


def _on_2pl(check, responses):
    return check(_model(responses, "2pl"))


def _cases(name):
    data = partial(workloads.exam, name)
    lavaan = R(
        "lavaan",
        "library(lavaan)",
        _LAVAAN,
        "as.numeric(fit)",
        target=10,
        tolerance=0.01,
        slow=name == "sat",
    )
    yield Case(f"{name}, CFA", data, eirm.cfa, lambda fit: [fit.chi2, fit.cfi, fit.rmsea], [lavaan])
    for model, itemtype in (("1pl", "Rasch"), ("2pl", "2PL")):
        setup = _R_MIRT.format(itemtype)
        peers = [R("R mirt", setup, "itemfit(model)", "fit$S_X2", target=10, tolerance=0.05)]
        if model == "2pl":
            # It merges sparse levels in another way, so only the statistics' sum over their
            # degrees of freedom can be compared.
            peers.append(
                Python(
                    "mirt",
                    _PYTHON_MIRT,
                    "mirt.itemfit(model, Y, ['S_X2'])",
                    "fit['S_X2'].sum() / fit['df'].sum()",
                    ours=lambda fit: fit.table["statistic"].sum() / fit.table["df"].sum(),
                    target=2,
                    tolerance=0.05,
                )
            )
        workload = f"{name}, S-X2 of a {model.upper()}"
        yield Case(workload, data, partial(_s_x2, model), lambda fit: fit.table["statistic"], peers)
    yield Case(
        f"{name}, item analysis",
        data,
        eirm.item_analysis,
        lambda result: result.items["item_rest"],
        [R("R mirt", "library(mirt)", "itemstats(Y)", "fit$itemstats$total.r_if_rm", target=2)],
    )
    yield Case(f"{name}, scree", data, eirm.scree)
    wle = "mirt.fscores(model, Y, method='WLE').theta"
    for check, ours, call, theirs in (
        (
            eirm.item_fit,
            lambda fit: fit.table["infit"],
            f"mirt.itemfit(model, Y, ['S_X2', 'infit', 'outfit'], theta={wle})",
            "fit['infit']",
        ),
        (
            eirm.person_fit,
            lambda fit: fit.table["infit"].median(),
            f"mirt.personfit(model, Y, {wle})",
            "fit['infit'].median()",
        ),
        (
            eirm.q3,
            lambda fit: fit.matrix.iloc[0, 1:],
            # Its own Q3 standardizes the residuals first, which is another statistic.
            f"np.corrcoef((Y - model.model.probability({wle}.reshape(-1, 1))).T)",
            "fit[0, 1:]",
        ),
    ):
        peer = Python("mirt", _PYTHON_MIRT, call, theirs, target=2, tolerance=0.005)
        yield Case(
            f"{name}, {check.__name__} of a 2PL", data, partial(_on_2pl, check), ours, [peer]
        )


CASES = [
    *_cases("ssc"),
    *_cases("sat"),
    Memory(
        "CFA of 7,405 x 100",
        data=lambda: workloads.exam("sat", n_items=100),
        ours=eirm.cfa,
        limit=lambda responses: 150e6,
    ),
]
