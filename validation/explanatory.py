"""Check explanatory DIF on real and simulated data: python validation/explanatory.py DATA_FOLDER

The FIMS values are TAM's, with one ability variance and 161 nodes.
"""

import sys
import warnings
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special

import eirm
from eirm.methods import EIRM
from eirm.simulation import replicate

FIMS_DIF = [-0.684, 0.367, 0.083, 0.130, 1.010, 0.328, -0.938,
            -1.204, 0.287, -0.669, 0.772, -0.371, 1.255, -0.368]  # fmt: skip
FIMS_LLF = [-46704.250, -45934.308]
RASCH = EIRM(model="rasch")


def wide(path: Path, **options) -> eirm.Responses:
    frame = pd.read_csv(path)
    return eirm.Responses.from_wide(frame, items=list(frame.filter(regex=r"^M\d")), **options)


def correlation(result) -> float:
    return result.agreement()["pearson"].min()


def fims(folder: Path):
    responses = wide(folder / "fims_scored.csv")
    common = {"method": EIRM(common_variance=True), "anchor": "all"}
    result = eirm.dif(responses, "country", reference="Australia", **common)
    miss = np.abs(result.table.estimate - FIMS_DIF).max()
    yield f"FIMS, mean-centred DIF: within {miss:.1e} of TAM", miss < 6e-4
    test = result.omnibus
    miss = np.abs(test.table.llf - FIMS_LLF).max()
    yield f"FIMS, log-likelihoods: within {miss:.1e} of TAM", miss < 2e-3
    agrees = abs(test.statistic - 1539.88) < 0.01 and test.df == 13
    yield f"FIMS, likelihood ratio {test.statistic:.2f} on {test.df} df", agrees
    one, other = (eirm.dif(responses, "country", reference=r) for r in ("Australia", "Japan"))
    miss = np.abs(one.table.estimate + other.table.estimate).max()
    yield f"FIMS, swapped groups: within {miss:.1e}", miss < 1e-5 and one.anchor == other.anchor
    yield "FIMS by country: the anchor is in doubt", bool(one.doubts)
    by_sex = eirm.dif(responses, "sex", reference=1, method=RASCH)
    yield "FIMS by sex, under the Rasch model: it is not", not by_sex.doubts
    crossed = eirm.dif(responses, ["country", "sex"], reference=("Australia", 1))
    yield "FIMS, country by sex: joint tests on 3 df", (crossed.joint.df == 3).all()


def timss(folder: Path):
    properties = pd.read_csv(folder / "timss2011_austria_items.csv")
    responses = wide(folder / "timss2011_austria.csv", item_properties=properties)
    survey = {"reference": 0, "person_weights": "weight", "cluster": "school"}
    result = eirm.dif(responses, "female", method=["eirm", "mh"], **survey)
    graded, r = result.only("eirm").table.grade.notna().mean(), correlation(result)
    yield f"TIMSS booklets, weighted and clustered: {graded:.1%} graded", graded == 1
    yield f"TIMSS booklets: correlation with Mantel-Haenszel {r:.3f}", r > 0.9
    test = result.omnibus
    yield f"TIMSS, more items than schools: overall p = {test.pvalue:.1e}", test.pvalue < 0.001
    methods = [EIRM(), EIRM(residual_dif=True)]
    table = eirm.dbf(responses, "female", bundles="content", method=methods, anchor="all", **survey)
    fixed, random = table.table.se.to_numpy().reshape(2, -1)
    yield "TIMSS content bundles: residual DIF widens every error", (random > fixed).all()
    share = result.explain(["content", "cognitive"]).variance.share_explained.item()
    yield f"TIMSS: the domains explain {share:.0%} of the DIF", 0 <= share < 0.5


def partial_credit(folder: Path):
    """Maximize the likelihood on an even grid with a general optimizer, and compare."""
    responses = wide(folder / "timss2011_partial_credit.csv")
    result = eirm.dif(responses, "country", reference=36, anchor="all", method=RASCH)
    taiwan, scores = responses.values("country") == 158, responses.scores
    exists = np.arange(1, 3) <= responses.max_scores[:, None]
    grid = np.linspace(-7, 7, 141)
    prior = special.log_softmax(-(grid**2) / 2)

    def llf(steps, ability, scores):
        sums = np.pad(np.where(exists, steps, -1e3), ((0, 0), (1, 0))).cumsum(axis=1)
        norm = special.logsumexp(sums[..., None] + np.outer(np.arange(3), ability), axis=1)
        totals = np.bincount(scores.sum(axis=1))
        by_total = np.outer(np.arange(len(totals)), ability) - norm.sum(axis=0) + prior
        return sums[np.arange(11), scores].sum() + totals @ special.logsumexp(by_total, axis=1)

    def loss(x):
        steps, shifts = x[:22].reshape(11, 2), x[22:33, None]
        first = llf(steps, x[33] * grid, scores[~taiwan])
        return -first - llf(steps + shifts, x[34] * grid, scores[taiwan])

    best = optimize.minimize(loss, np.repeat([0.0, 2.0, 1.5], [22, 11, 2]), options={"gtol": 1e-3})
    shifts = best.x[22:33]
    miss = np.abs(result.table.estimate - shifts + shifts.mean()).max()
    miss = max(miss, abs(result.model.llf + best.fun))
    yield f"TIMSS partial credit: within {miss:.1e} of direct maximization", miss < 1e-3


def crossing(folder: Path):
    """The authors of these data planted uniform DIF in item 1 and non-uniform DIF in item 2."""
    responses = eirm.Responses.from_wide(pd.read_csv(folder / "gmat.csv"), "Item*")
    flagged = eirm.dif(responses, "group", reference=0).table.query("grade != 'A'")
    kinds = dict(zip(flagged["item"], flagged["kind"], strict=True))
    yield f"GMAT: flagged {kinds}", kinds == {"Item1": "uniform", "Item2": "crossing"}


def one_exam(rng: np.random.Generator) -> list[float]:
    """Bias 9 of 30 items one way; return the shares of clean and of biased items with p < .05."""
    dif = np.repeat([-0.6, 0], [9, 21])
    exam = eirm.simulate(2000, 30, gap=-0.5, spread=1.4, dif=dif, seed=rng)
    found = eirm.dif(exam, "group", reference="reference").table.pvalue < 0.05
    return [found[dif == 0].mean(), found[dif != 0].mean()]


def simulation():
    runs = replicate(one_exam, 200, seed=1, n_jobs=1, progress=False)
    false, power = np.mean(runs.values, axis=0)
    yield f"Simulation: {len(runs.failures)} of {runs.n} exams failed", not runs.failures
    yield f"Simulation: {false:.1%} of clean items flagged", false <= 0.065
    yield f"Simulation: {power:.1%} of biased items found", power >= 0.9


def main(folder: Path) -> int:
    warnings.filterwarnings("ignore", "The anchor is in doubt")
    missed = False
    real = (check(folder) for check in (fims, timss, partial_credit, crossing))
    for words, passed in chain(*real, simulation()):
        print("ok  " if passed else "MISS", words, flush=True)
        missed |= not passed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
