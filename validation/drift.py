"""Simulate the level and power of `eirm.drift`: ``python validation/drift.py [SAMPLES]``.

Each sample calibrates a bank and then tests a later cohort, which is abler and more spread.
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import eirm
from eirm.errors import collect_warnings
from eirm.simulation import replicate

ITEMS, GAIN, SPREAD, DRIFT = 20, 0.4, 1.2, 0.7
#: The model, the persons behind the bank and in the later cohort, and how many items get easier.
DESIGNS = [
    ("1pl", 300, 3000, 0),
    ("1pl", 1000, 1000, 0),
    ("1pl", 1000, 1000, 6),
    ("2pl", 500, 3000, 0),
    ("2pl", 1000, 1000, 6),
    ("3pl", 2000, 2000, 0),
    ("3pl", 2000, 2000, 6),
]
COLUMNS = ["rejected", "if bank known", "flagged", "power", "flagged if moved", "mean covered"]


def responses(rng, ability, slope, easiness, guessing):
    """Simulate right and wrong answers."""
    chance = guessing + (1 - guessing) / (1 + np.exp(-ability[:, None] * slope - easiness))
    scores = pd.DataFrame((rng.random(chance.shape) < chance) * 1).add_prefix("q")
    return eirm.Responses.from_wide(scores)


def without_errors(bank):
    """Return a bank whose values count as known."""
    estimates = bank.fitted.estimates
    known = replace(estimates, covariance=0 * estimates.covariance)
    return replace(bank, fitted=replace(bank.fitted, estimates=known))


def one_sample(model, n_bank, n_later, n_moved, rng):
    """Return the shares in `COLUMNS`: three of the stable items, and two of the moved."""
    slope = np.ones(ITEMS) if model == "1pl" else rng.lognormal(0.1, 0.25, ITEMS)
    easiness, guessing = rng.uniform(-1.5, 1.5, ITEMS), 0.2 * (model == "3pl")
    moved = np.arange(ITEMS) < n_moved
    first = responses(rng, rng.normal(size=n_bank), slope, easiness, guessing)
    later = responses(
        rng, rng.normal(GAIN, SPREAD, n_later), slope, easiness + DRIFT * moved, guessing
    )
    with collect_warnings():
        bank = eirm.fit_irt(first, model)
        result, naive = eirm.drift(bank, later), eirm.drift(without_errors(bank), later)
    table, ability = result.table, result.ability
    rejected, flagged = table["pvalue"] < 0.05, table["item"].isin(result.flagged)
    stable = [own[~moved].mean() for own in (rejected, naive.table["pvalue"] < 0.05, flagged)]
    covered = abs(ability["mean"] - GAIN) < 1.96 * ability["mean_se"]
    return [*stable, rejected[moved].mean(), flagged[moved].mean(), covered]


def main(samples):
    """Print the means over samples, and return whether the tests hold their level."""
    rows, failures = {}, 0
    for design in DESIGNS:
        runs = replicate(partial(one_sample, *design), samples, seed=1)
        rows[design], failures = np.mean(runs.values, axis=0), failures + len(runs.failures)
    table = pd.DataFrame(rows, COLUMNS).T.rename_axis(["model", "bank", "later", "moved"])
    print(table.round(3).to_string(), f"{failures} samples failed.", sep="\n")
    return not failures and table["rejected"].max() < 0.075


if __name__ == "__main__":
    sys.exit(0 if main(int(sys.argv[1]) if sys.argv[1:] else 100) else 1)
