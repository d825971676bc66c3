"""Level and power of DIF along a covariate: python validation/along.py"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special

import eirm

PERSONS, ITEMS, BIASED, DIF = 2000, 20, 2, -0.8
#: For each true model: whether slopes differ, the guessing, and the number of exams.
MODELS = {"Rasch": (False, 0.0, 100), "2PL": (True, 0.0, 30), "3PL": (True, 0.2, 30)}


def exam(sloped: bool, guessing: float, seed: int) -> eirm.Responses:
    """Ability rises, bends and spreads with age, and the first items grow harder."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(18, 70, PERSONS)
    spans = (age - 44) / 41.6
    ability = 0.8 * spans - spans**2 + np.exp(0.3 * spans) * rng.normal(size=PERSONS)
    slopes = 1.2 * np.exp(rng.normal(0, 0.35, ITEMS)) if sloped else np.ones(ITEMS)
    logits = slopes * ability[:, None] - rng.permutation(np.linspace(-1.5, 1.5, ITEMS))
    logits[:, :BIASED] += DIF * spans[:, None]
    right = rng.random(logits.shape) < guessing + (1 - guessing) * special.expit(logits)
    return eirm.Responses.from_wide(pd.DataFrame(1 * right).add_prefix("Q").assign(age=age), "Q*")


def main() -> int:
    warnings.filterwarnings("ignore", "The anchor is in doubt")
    missed = False
    for name, (sloped, guessing, count) in MODELS.items():
        exams = (exam(sloped, guessing, seed) for seed in range(count))
        table = pd.concat([eirm.dif(responses, along="age").table for responses in exams])
        fair, biased = table[table.index >= BIASED], table[table.index < BIASED]
        level, power = (fair.pvalue < 0.05).mean(), (biased.pvalue < 0.05).mean()
        print(f"| {name} | {count} | {level:.1%} | {power:.0%} | {biased.estimate.mean():.2f} |")
        missed |= level > 0.07 or power < 0.8
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
