"""Check the factor model, classical statistics and item fit against lavaan and mirt on real data.

Usage: python validation/diagnostics.py DATA_FOLDER

diagnostics.R wrote the reference values in diagnostics.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import eirm

EXPECTED = json.loads(Path(__file__).with_suffix(".json").read_text())


def gap(ours, theirs, relative=False):
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    return np.max(np.abs(ours - theirs) / (np.abs(theirs) if relative else 1))


def read(folder, name, first_item):
    frame = pd.read_csv(folder / f"{name}.csv")
    return eirm.Responses.from_wide(frame, list(frame.columns[first_item:]), person="student")


def factor_model(responses, theirs):
    fit = eirm.cfa(responses, corrected=False)
    yield "CFA chi-square, relative", gap(fit.chi2, theirs["chi2"], relative=True), 1e-5
    ours = [fit.df, fit.cfi, fit.tli, fit.rmsea, *fit.rmsea_interval, fit.srmr]
    names = ("df", "cfi", "tli", "rmsea", "low", "high", "srmr")
    yield "CFA indices", gap(ours, [theirs[name] for name in names]), 1e-5
    yield (
        "loadings and errors",
        gap(fit.loadings[["loading", "se"]].T, [theirs["loading"], theirs["se"]]),
        1e-5,
    )
    yield "eigenvalues", gap(eirm.scree(responses).table["eigenvalue"], theirs["eigenvalues"]), 1e-5


def classical(responses, theirs):
    result = eirm.item_analysis(responses)
    ours = result.table[["mean", "sd", "alpha", "sem"]].iloc[0]
    names = ("mean_total.score", "sd_total.score", "alpha", "SEM.alpha")
    yield "test statistics", gap(ours, [theirs[name] for name in names]), 1e-7
    ours = result.items[["mean", "sd", "item_total", "item_rest", "alpha_if_deleted"]].T
    names = ("mean", "sd", "total.r", "total.r_if_rm", "alpha_if_rm")
    yield "item statistics", gap(ours, [theirs["items"][name] for name in names]), 1e-7


def item_fit(label, model, theirs, shared_slope):
    """Compare our fit of our model with mirt's of its own, which charges a shared slope a df."""
    table, items = eirm.item_fit(model).table, theirs["items"]
    yield f"{label} S-X2, relative", gap(table["statistic"], items["S_X2"], relative=True), 1e-3
    yield f"{label} S-X2 df", gap(table["df"] - shared_slope, items["df.S_X2"]), 0
    pairs = np.triu_indices(len(table), 1)
    q3 = eirm.q3(model).matrix.to_numpy()
    yield f"{label} Q3", gap(q3[pairs], np.array(theirs["q3"])[pairs]), 1e-3


def fims(folder):
    responses, theirs = read(folder, "fims_scored", 3), EXPECTED["fims_scored"]
    yield from factor_model(responses, theirs["cfa"])
    yield from classical(responses, theirs["classical"])
    rasch = eirm.fit("response ~ 0 + item + (1|person)", responses)
    yield from item_fit("Rasch by fit", rasch, theirs["Rasch"], 1)
    for model, name in (("1pl", "Rasch"), ("2pl", "2PL")):
        fit = eirm.fit_irt(responses, model, priors=None)
        yield from item_fit(f"{name} by fit_irt", fit, theirs[name], int(model == "1pl"))


def keys(folder):
    """The true key raises no alarm, and a wrong one is corrected unless the item is weak."""
    frame = pd.read_csv(folder / "fims_raw.csv").iloc[:, 3:]
    key = pd.read_csv(folder / "fims_key.csv", index_col="item")["key"].to_dict()

    def items(**changes):
        return eirm.item_analysis(
            eirm.Responses.from_wide(frame, key=key | changes, omitted=0)
        ).items

    true = items()
    yield "false alarms", (true["probable_key"] != "").sum(), 0
    sound = true.index[true["item_rest"] > 0.2]
    named = [items(**{item: key[item] % 5 + 1}).loc[item, "probable_key"] for item in sound]
    yield (
        f"wrong keys missed of {len(sound)}",
        np.sum(np.array(named) != [str(key[item]) for item in sound]),
        0,
    )


def partial_credit(folder):
    name = "timss2011_partial_credit"
    responses, theirs = read(folder, name, 3), EXPECTED[name]
    yield from factor_model(responses, theirs["cfa"])
    yield from classical(responses, theirs["classical"])
    model = eirm.fit("response ~ 0 + item:step + (1|person)", responses, family="adjacent")
    yield from item_fit("partial credit", model, theirs["Rasch"], 1)


def booklets(folder):
    """Neither peer takes these data, so check the design's arithmetic and that all is tested."""
    responses = read(folder, "timss2011_austria", 6)
    answered = (responses.scores >= 0).astype(float)
    meet = np.count_nonzero(np.triu(answered.T @ answered, 1))
    yield "CFA df", gap(eirm.cfa(responses).df, meet - responses.n_items), 0
    table = eirm.item_fit(eirm.fit_irt(responses, "2pl", person_weights="weight")).table
    yield "respondents per item", gap(table["n"], answered.sum(axis=0)), 0
    yield "items without a test", table["pvalue"].isna().sum(), 0


def main(folder):
    misses = 0
    for data in (fims, keys, partial_credit, booklets):
        for name, difference, allowed in data(folder):
            met = difference <= allowed
            misses += not met
            verdict = "ok" if met else "MISS"
            print(
                f"{verdict:4} {data.__name__}: {name}: off by {difference:.1e}, within {allowed:g}"
            )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
