"""How often do item fit, person fit and the factor model reject true models, and false ones?

python validation/fit_tests.py [REPLICATIONS] [PART OF A DESIGN'S NAME]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import eirm

#: The first item's slope in the exams that misfit. The others have 1.
FLAT = 0.4


def answer(rng, eta, guessing=0.0):
    return 1.0 * (rng.random(eta.shape) < guessing + (1 - guessing) * expit(eta))


def slopes(n_items, flat, item=0):
    return np.where(np.arange(n_items) == item, FLAT if flat else 1.0, 1.0)


def two_stage(rng, flat, model="1pl", n=2000, guessing=0.0):
    easiness = np.r_[0, np.linspace(-1, 1, 9), np.linspace(0, 2, 20), np.linspace(-2, 0, 20)]
    scores = answer(rng, rng.normal(size=(n, 1)) * slopes(50, flat) + easiness, guessing)
    up = scores[:, :10].sum(axis=1) > 5
    scores[up, 10:30] = scores[~up, 30:] = np.nan
    return eirm.fit_irt(eirm.Responses.from_wide(scores), model)


def adaptive(rng, flat, n=3000):
    """Each of 15 items is one of the five unseen ones nearest to the running estimate."""
    difficulty, ability = np.r_[0, np.linspace(-2.5, 2.5, 59)], rng.normal(size=(n, 1))
    full = answer(rng, ability * slopes(60, flat) - difficulty)
    scores, estimate, persons = np.full(full.shape, np.nan), np.zeros(n), np.arange(n)
    for turn in range(15):
        distance = np.where(np.isnan(scores), np.abs(estimate[:, None] - difficulty), np.inf)
        item = distance.argsort(axis=1)[persons, rng.integers(5, size=n)]
        scores[persons, item] = full[persons, item]
        estimate += (full[persons, item] - expit(estimate - difficulty[item])) / (1.25 + turn / 4)
    return eirm.fit_irt(eirm.Responses.from_wide(scores), "1pl")


def long_rows(n, n_items, repeats=1):
    index = pd.MultiIndex.from_product([range(n), range(n_items), range(repeats)])
    frame = index.to_frame(index=False, name=["id", "number", "turn"])
    easiness = np.r_[0, np.linspace(-1.5, 1.5, n_items - 1)][frame["number"]]
    return frame.assign(item=frame["number"].map("i{:02}".format)), easiness


def raters(rng, flat, n=600):
    frame, easiness = long_rows(n, 8, 2)
    rater = (rng.integers(6, size=n)[frame["id"]] + frame["turn"]) % 6
    eta = rng.normal(size=n)[frame["id"]] * slopes(8, flat)[frame["number"]] + easiness + rater / 4
    score = np.digitize(eta + rng.logistic(size=len(eta)), [-0.5, 1.5])
    frame = frame.assign(y=score, rater=rater.astype(str))
    return eirm.fit("y ~ 0 + item + step + rater + (1|id)", frame, family="cumulative")


def passages(rng, flat, n=1000):
    frame, easiness = long_rows(n, 20)
    testlet = frame["number"] // 5
    own = rng.normal(size=n)[frame["id"]] + rng.normal(0, 0.8, (n, 4))[frame["id"], testlet]
    frame = frame.assign(y=answer(rng, own * slopes(20, flat)[frame["number"]] + easiness))
    return eirm.fit("y ~ 0 + item + (1|id) + (1|id:testlet)", frame.assign(testlet=testlet))


def occasions(rng, flat, n=600):
    frame, easiness = long_rows(n, 12, 2)
    own = rng.multivariate_normal([0, 0.5], [[1, 0.7], [0.7, 1]], n)[frame["id"], frame["turn"]]
    frame = frame.assign(y=answer(rng, own * slopes(12, flat)[frame["number"]] + easiness))
    return eirm.fit(
        "y ~ 0 + item + time + (0 + time|id)", frame.assign(time=frame["turn"].map(str))
    )


def incomplete(rng, two_factors, n, n_items, categories, missing, loading=0.6, spread=1.0):
    r = 0.7 if two_factors else 1.0
    factors = rng.multivariate_normal([0, 0], [[1, r], [r, 1]], n)[:, np.arange(n_items) % 2]
    latent = loading * factors + np.sqrt(1 - loading**2) * rng.normal(size=factors.shape)
    latent += np.linspace(-1, 1, n_items) * spread
    scores = np.digitize(latent, np.linspace(-1, 1, categories + 1)[1:-1]).astype(float)
    scores[rng.random(scores.shape) < missing] = np.nan
    return eirm.Responses.from_wide(scores, max_score=categories - 1)


ITEM_DESIGNS = {
    "two stages, Rasch": two_stage,
    "two stages, 400 persons": lambda rng, flat: two_stage(rng, flat, n=400),
    "two stages, 2PL": lambda rng, flat: two_stage(rng, flat, "2pl"),
    "two stages, 3PL": lambda rng, flat: two_stage(rng, flat, "3pl", guessing=0.2),
    "adaptive": adaptive,
    "raters": raters,
    "testlets": passages,
    "two occasions": occasions,
}
#: Persons, items, categories, the share of responses missing, and any other loading and spread.
FACTOR_DESIGNS = (
    (1000, 20, 2, 0.5),
    (800, 30, 4, 0.5),
    (1000, 30, 2, 0.7),
    (1000, 30, 2, 0.7, 0.5, 0.6),
)


def main(replications=20, part=""):
    warnings.simplefilter("ignore", eirm.EirmWarning)
    rng, runs = np.random.default_rng(1), range(int(replications))
    for name, design in ITEM_DESIGNS.items():
        if part not in name:
            continue
        models = [design(rng, False) for _ in runs]
        items = pd.concat([eirm.item_fit(model, mean_squares=False).table for model in models])
        persons = pd.concat([eirm.person_fit(model).table for model in models[:3]])
        found = [eirm.item_fit(design(rng, True)).table["pvalue"].iloc[0] < 0.05 for _ in runs]
        p = items["pvalue"].dropna()
        print(
            f"{name}: items with p < .05 {np.mean(p < 0.05):.1%}, with p < .001 "
            f"{np.mean(p < 0.001):.2%}, untested {1 - len(p) / len(items):.0%}; the flat item "
            f"{np.mean(found):.0%}; persons {np.mean(persons['pvalue'].dropna() < 0.05):.1%}",
            flush=True,
        )
    for size in FACTOR_DESIGNS if part in "factor" else ():
        for two in (False, True):
            exams = [incomplete(rng, two, *size) for _ in range(10 * len(runs))]
            rates = [
                np.mean([eirm.cfa(exam, corrected=corrected).pvalue < 0.05 for exam in exams])
                for corrected in (True, False)
            ]
            truth = "two factors" if two else "one factor"
            print(f"{size}, {truth}: {rates[0]:.1%}, uncorrected {rates[1]:.1%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
