"""Coverage of the person SD on short tests: python validation/multilevel.py

Prints the table of docs/multilevel.md, and exits with 1 unless the default's 95% intervals cover
the true SD 93% to 97% of the time in every design. Each design has 2,000 intervals, so a coverage
has a standard error of 0.5%. It takes about eight minutes.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import eirm

PERSON_SD, SEED = 1.5, 1
LEAST_COVERAGE, MOST_COVERAGE = 0.93, 0.97
#: Laplace's approximation is so far off that this share of the exams shows it.
LAPLACE_SHARE = 0.2


class Design(NamedTuple):
    """`effects` draws what adds to the items' easiness, (persons, items)."""

    name: str
    formula: str
    effects: Callable[[np.random.Generator], np.ndarray]
    share_of_replications: float = 1.0


def random_items(rng: np.random.Generator) -> np.ndarray:
    return PERSON_SD * rng.normal(size=(1_000, 1)) + 0.7 * rng.normal(size=5)


def schools(rng: np.random.Generator) -> np.ndarray:
    school = 0.7 * rng.normal(size=50).repeat(20)
    return (school + PERSON_SD * rng.normal(size=1_000))[:, None] + np.linspace(-1, 1, 4)


def schools_and_items(rng: np.random.Generator) -> np.ndarray:
    return schools(rng)[:, :1] + 1 + 0.7 * rng.normal(size=6)


def four_abilities(rng: np.random.Generator) -> np.ndarray:
    correlated = np.sqrt(0.5) * (rng.normal(size=(500, 4)) + rng.normal(size=(500, 1)))
    return np.tile(PERSON_SD * correlated, 4) + np.linspace(-1, 1, 16)


DESIGNS = [
    Design("1,000 persons, 5 random items", "y ~ 1 + (1|id) + (1|item)", random_items),
    Design("50 schools of 20, 4 items", "y ~ 0 + item + (1|id) + (1|school)", schools),
    Design(
        "50 schools of 20, 6 random items",
        "y ~ 1 + (1|id) + (1|school) + (1|item)",
        schools_and_items,
    ),
    Design(
        "500 persons, 4 abilities of 4 items", "y ~ 0 + item + (0 + scale|id)", four_abilities, 0.25
    ),
]


def exam(design: Design, rng: np.random.Generator) -> pd.DataFrame:
    eta = design.effects(rng)
    person, item = np.indices(eta.shape).reshape(2, -1)
    factors = {"id": person, "item": item, "school": person // 20, "scale": item % 4}
    frame = pd.DataFrame({name: pd.Categorical(codes) for name, codes in factors.items()})
    return frame.assign(y=(rng.random(eta.size) < special.expit(eta.ravel())).astype(int))


def person_sds(design: Design, frame: pd.DataFrame, nagq: int | None) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", eirm.EirmWarning)  # five items often give an SD of zero
        table = eirm.fit(design.formula, frame, nagq=nagq).varcorr()
    return table[(table["grp"] == "id") & table["var2"].isna()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=2_000)
    parser.add_argument("--only", default="", help="only designs whose name holds this text")
    arguments, missed = parser.parse_args(), False
    print("| Design | Exams | Mean SD | Coverage | Mean SD, `nagq=1` | Coverage, `nagq=1` |")
    print("|---|---|---|---|---|---|")
    for design in (design for design in DESIGNS if arguments.only in design.name):
        count = int(arguments.replications * design.share_of_replications)
        cells = [design.name, f"{count:,}"]
        for nagq, exams in ((None, count), (1, int(count * LAPLACE_SHARE))):
            rng = np.random.default_rng(SEED)
            sds = pd.concat([person_sds(design, exam(design, rng), nagq) for _ in range(exams)])
            coverage = ((sds["ci_low"] < PERSON_SD) & (sds["ci_high"] > PERSON_SD)).mean()
            cells += [f"{sds['sdcor'].mean():.2f}", f"{coverage:.1%}"]
            missed |= nagq is None and not LEAST_COVERAGE <= coverage <= MOST_COVERAGE
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
