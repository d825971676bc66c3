"""Check the item response models against R's mirt on real data, and their tests by simulation.

    python validation/irt.py DATA_FOLDER [fims] [scored] [level] [difficulty]

With no part named, all run, in a few minutes. mirt's values are in irt.json and irt_scored.json,
which make.R and make_scored.R in tests/reference/irt write.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import eirm
from eirm.irt import IRTResult
from eirm.methods import IRTLR

GROUPS = {"group": "group", "reference": "reference"}
MODELS = {"2pl": ("2pl", None), "3pl": ("3pl", None), "3pl priors": ("3pl", "default")}

# What is checked, its value, and the range that it must lie in.
Check = tuple[str, float, float, float]


def fims(folder: Path) -> Iterator[Check]:
    """Estimates, log-likelihoods and likelihood ratios by sex."""
    mirt = json.loads(Path(__file__).with_suffix(".json").read_text())
    responses = eirm.Responses.from_wide(pd.read_csv(folder / "fims_scored.csv"), "M1PTI*")
    by_sex = {"group": "sex", "reference": 1}
    for name, (model, priors) in MODELS.items():
        for label, options in ((name, {}), (f"{name} groups", by_sex)):
            fit, theirs = eirm.fit_irt(responses, model, priors=priors, **options), mirt[label]
            # Under priors it is the sum that both programs maximize.
            height = fit.llf + fit.likelihood.log_prior - theirs["llf"] - theirs["log_prior"]
            yield f"{label}: maximum less mirt's", height, -1e-3, 1e-3
            gap = max(
                np.abs(fit.items[column].to_numpy() - theirs[column][:14]).max()
                for column in ("slope", "intercept", "c")
            )
            yield f"{label}: largest gap in the estimates", gap, 0, 2e-3
        method = IRTLR(model=model, priors=priors)
        table = eirm.dif(responses, **by_sex, method=method, anchor="all").table.set_index("item")
        free, null = mirt[f"{name} free M1PTI12"], mirt[f"{name} groups"]
        ratio = 2 * (free["llf"] + free["log_prior"] - null["llf"] - null["log_prior"])
        yield (
            f"{name}: likelihood ratio less mirt's",
            table.statistic["M1PTI12"] - ratio,
            -2e-3,
            2e-3,
        )


def scored(folder: Path) -> Iterator[Check]:
    """Graded and partial credit models of the PROMIS anxiety scale and of a mixed TIMSS test."""
    mirt = json.loads(Path(__file__).with_name("irt_scored.json").read_text())
    anxiety = eirm.Responses.from_wide(pd.read_csv(folder / "anxiety.csv"), "R*")
    timss = eirm.Responses.from_wide(pd.read_csv(folder / "timss2011_partial_credit.csv"), "M0*")
    for data, responses, groups, studied in (
        ("anxiety", anxiety, {"group": "age", "reference": 0}, "R23"),
        ("timss", timss, {"group": "country", "reference": 36}, mirt["timss"]["studied"]),
    ):
        for model in ("grm", "gpcm"):
            for name, options in ((model, {}), (f"{model} groups", groups)):
                fit = eirm.fit_irt(responses, model, **options)
                yield from _against_mirt(f"{data}, {name}", fit, mirt[data][name])
            method = IRTLR(model=model, progress=False)
            table = eirm.dif(responses, **groups, method=method, anchor="all").table
            ratio = 2 * (mirt[data][f"{model} free"]["llf"] - mirt[data][f"{model} groups"]["llf"])
            gap = table.set_index("item").statistic[studied] - ratio
            yield f"{data}, {model}: likelihood ratio less mirt's", gap, -2e-3, 2e-3
    booklets = eirm.Responses.from_wide(pd.read_csv(folder / "timss2011_austria.csv"), "M0*")
    yield from _against_mirt("austria, 2pl", eirm.fit_irt(booklets, "gpcm"), mirt["austria"])


def _against_mirt(label: str, fit: IRTResult, theirs: dict[str, Any]) -> Iterator[Check]:
    yield f"{label}: log-likelihood less mirt's", fit.llf - theirs["llf"], -1e-3, 1e-3
    if "a" not in theirs:
        return
    steps = fit.difficulties()
    estimates = np.append(fit.items["a"], steps["difficulty"]) - (theirs["a"] + theirs["b"])
    errors = np.append(fit.items["a_se"], steps["se"]) / (theirs["a_se"] + theirs["b_se"])
    yield f"{label}: largest gap in a and b", np.abs(estimates).max(), 0, 2e-3
    yield f"{label}: largest relative gap in their errors", np.abs(errors - 1).max(), 0, 0.01


def level(_: Path) -> Iterator[Check]:
    """The share of clean items that the default 3PL test rejects at the 5% level."""
    for n_persons, n_items, focal, n_exams in ((7405, 78, 0.12, 10), (2000, 20, 0.5, 50)):
        pvalues = []
        for seed in range(n_exams):
            exam = eirm.simulate(n_persons, n_items, model="3pl", groups=focal, gap=-0.9, seed=seed)
            pvalues.extend(eirm.dif(exam, **GROUPS, method="irt_lr", anchor="all").table.pvalue)
        label = f"{n_persons} persons by {n_items} items"
        yield f"{label}: share without a p-value", np.isnan(pvalues).mean(), 0, 0.005
        yield f"{label}: share rejected", np.less(pvalues, 0.05).mean(), 0.03, 0.07


def difficulty(_: Path) -> Iterator[Check]:
    """How often a relation is called real: from guessing alone, with unrelated DIF, and planted."""
    easiness = np.linspace(-2, 2, 40)
    for name, tilt, scatter, n_exams, low, high in (
        ("guessing alone", 0.0, 0.0, 30, 0, 0.1),
        ("DIF unrelated to difficulty", 0.0, 0.25, 20, 0, 0.15),
        ("planted relation", 0.2, 0.0, 10, 0.9, 1),
    ):
        rows = []
        for seed in range(n_exams):
            dif = np.random.default_rng(seed).normal(-tilt * easiness, scatter)
            exam = eirm.simulate(
                4000, 40, easiness=easiness, guessing=0.2, groups=0.25, gap=-0.9, dif=dif, seed=seed
            )
            found = eirm.dif(exam, **GROUPS, method="eirm", anchor="all")
            rows.append(eirm.difficulty_dif(found, replications=50, seed=seed).table)
        table = pd.concat(rows)
        if not scatter:
            yield f"{name}: mean correlation", table.r.mean(), 0.4, 1
        yield f"{name}: called real", table.verdict.str.startswith("unlike").mean(), low, high


def main(folder: str, *parts: str) -> int:
    warnings.simplefilter("ignore", eirm.EirmWarning)
    checks = {check.__name__: check for check in (fims, scored, level, difficulty)}
    misses = 0
    for part in parts or checks:
        for label, value, low, high in checks[part](Path(folder)):
            met = low <= value <= high
            misses += not met
            print(
                f"{'ok  ' if met else 'MISS'} {label}: {value:.4g} ({low:g} to {high:g})",
                flush=True,
            )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
