"""Error rates of the default DIF test and of the report's flag: python validation/study.py

Prints the tables of docs/validation.md, then every target that is missed, and exits with 1 if
there is one. With --methods it prints the table of other methods, which have no targets.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import eirm
from eirm.differential.overall import overall_flags
from eirm.methods import EIRM
from eirm.planning.rates import rate
from eirm.simulation import replicate

N_ITEMS, N_SCHOOLS, DIF, SEED = 25, 60, -0.7, 1
OTHERS = ["sibtest", "crossing_sibtest", "mh", "std", "logistic"]
MOST_REJECTIONS, MOST_FALSE_FLAGS, MOST_FALSE_REPORTS = 0.07, 0.05, 0.10
LEAST_POWER_UNDER_GUESSING, MOST_POWER_LOST = 0.80, 0.02
# By the gap in ability, for the report's flag under guessing.
LEAST_FLAG_POWER = {-0.5: 0.80, -1.0: 0.65}
# Groups, items and the share of the replications, for exams whose groups are drawn by lot.
ARBITRARY = {
    "Arbitrary groups: 2, with 30 items": (2, 30, 2),
    "Arbitrary groups: 2, with 174 items": (2, 174, 1),
    "Arbitrary groups: 20, with 30 items": (20, 30, 0.5),
    "Arbitrary groups: 20, with 174 items": (20, 174, 0.1),
}

# One test for all conditions. Any run of items from the first spreads over both parameters.
_GROUPS = ["reference", "focal"]
_PLACE = np.arange(N_ITEMS)
EASINESS = np.linspace(-1.5, 1.5, N_ITEMS)[(12 + 9 * _PLACE) % N_ITEMS]
SLOPES = np.exp(0.3 * special.ndtri(((12 + 7 * _PLACE) % N_ITEMS + 0.5) / N_ITEMS))


@dataclass(frozen=True)
class Condition:
    """A population, a test and a sample.

    `school_dif` is the SD of each school's own effect on an item. The last `n_graded` items have
    five categories under the graded response model, and the `n_open` before them no guessing. If
    `crossing`, a biased item has its slope halved in the focal group, about the group's mean.
    """

    n_reference: int = 1500
    n_focal: int = 500
    gap: float = -0.5
    spread: float = 1.0
    n_biased: int = 3
    unequal_slopes: bool = False
    guessing: float = 0.0
    n_open: int = 0
    n_graded: int = 0
    crossing: bool = False
    school_dif: float = 0.0
    cluster: str | None = None

    @property
    def dif(self) -> np.ndarray:
        mixed = 0 < self.n_graded < N_ITEMS
        spacing = N_ITEMS // (self.n_biased - 1) if mixed else 1  # a biased item of each format
        return DIF * np.isin(_PLACE, spacing * np.arange(self.n_biased))

    @property
    def is_rasch(self) -> bool:
        return not (self.unequal_slopes or self.guessing or self.n_graded or self.crossing)

    @property
    def slopes(self) -> np.ndarray:
        return np.ones(N_ITEMS) if self.is_rasch else 1.3 * SLOPES

    def draw(self, n_persons: int, rng: np.random.Generator) -> eirm.Responses:
        items = {"easiness": EASINESS, "discrimination": self.slopes, "guessing": self.guessing}
        if self.school_dif:
            return self._draw_schools(n_persons, items, rng)
        if self.n_graded or self.crossing:
            return self._draw_from_curves(n_persons, rng)
        return eirm.simulate(
            n_persons, N_ITEMS, groups=self.n_focal / n_persons, gap=self.gap, spread=self.spread,
            dif=self.dif, seed=rng, **items,
        )  # fmt: skip

    def _draw_from_curves(self, n_persons: int, rng: np.random.Generator) -> eirm.Responses:
        focal = np.arange(n_persons) >= self.n_reference
        ability = rng.normal(self.gap * focal, np.where(focal, self.spread, 1))[:, None]
        halved = -(self.dif != 0).astype(float) * self.slopes / 2 * (ability - self.gap)
        bias = focal[:, None] * (halved if self.crossing else self.dif)
        latent = self.slopes * ability + EASINESS + bias + rng.logistic(size=bias.shape)
        guessing = self.guessing * (N_ITEMS - self.n_graded - self.n_open > _PLACE)
        right = (latent > 0) | (rng.random(latent.shape) < guessing)
        graded = N_ITEMS - self.n_graded <= _PLACE
        scores = np.where(graded, np.digitize(latent, [-2, -0.5, 0.5, 2]), right)
        return self._exam(scores, {"group": pd.Categorical.from_codes(1 * focal, _GROUPS)})

    def _exam(self, scores: np.ndarray, persons: dict) -> eirm.Responses:
        items = [f"item{k + 1:02}" for k in _PLACE]
        return eirm.Responses.from_wide(
            scores,
            items,
            person_properties=pd.DataFrame(persons),
            item_properties=pd.DataFrame({"dif": self.dif}, items),
        )

    def _draw_schools(self, n_persons: int, items: dict, rng: np.random.Generator):
        """Simulate each school as a group; a school holds reference or focal persons only."""
        focal = np.arange(N_SCHOOLS) >= N_SCHOOLS * self.n_reference / n_persons
        own = rng.normal(0, self.school_dif, (N_SCHOOLS, N_ITEMS)) + np.outer(focal, self.dif)
        means = rng.normal(self.gap * focal, 0.4)
        # The first school is the simulation's reference, so its own effects go into the items.
        first = {"easiness": EASINESS + own[0] + means[0] * self.slopes}
        exam = eirm.simulate(
            n_persons, N_ITEMS, groups=N_SCHOOLS, sd=np.sqrt(1 - 0.4**2), gap=means[1:] - means[0],
            dif=own[1:] - own[0], seed=rng, **items | first,
        )  # fmt: skip
        school = exam.groups("group").codes
        group = pd.Categorical.from_codes(focal[school].astype(int), _GROUPS)
        return self._exam(exam.scores, {"group": group, "school": school})


SMALL, LARGE = {"n_reference": 900, "n_focal": 100}, {"n_reference": 6000, "n_focal": 2000}
GUESSING = {"guessing": 0.2, "gap": -1.0}
CONDITIONS = {
    "Base": Condition(),
    "100 focal, 900 reference": Condition(**SMALL),
    "250 focal, 750 reference": Condition(750, 250),
    "2,000 focal, 6,000 reference": Condition(**LARGE),
    "No gap": Condition(gap=0),
    "Gap 1": Condition(gap=-1),
    "Focal SD 1.5": Condition(spread=1.5),
    "No DIF": Condition(n_biased=0),
    "28% DIF": Condition(n_biased=7),
    "40% DIF": Condition(n_biased=10),
    "Guessing": Condition(guessing=0.2),
    "Schools, `cluster=` given": Condition(school_dif=0.3, cluster="school"),
    "Schools, `cluster=` left out": Condition(school_dif=0.3),
    "100 focal, gap 1, 40% DIF": Condition(**SMALL, gap=-1, n_biased=10),
    "Guessing, gap 1": Condition(**GUESSING),
    "Guessing, gap 1, 100 focal": Condition(**GUESSING, **SMALL),
    "Guessing, gap 1, 2,000 focal": Condition(**GUESSING, **LARGE),
    "Guessing, gap 1, 28% DIF": Condition(**GUESSING, n_biased=7),
    "Guessing, gap 1, schools": Condition(**GUESSING, school_dif=0.3, cluster="school"),
    "Unequal slopes, gap 1": Condition(unequal_slopes=True, gap=-1),
    "Unequal slopes, gap 1, 2,000 focal": Condition(unequal_slopes=True, gap=-1, **LARGE),
    "Graded items, gap 1": Condition(n_graded=N_ITEMS, gap=-1),
    "Mixed formats, gap 1": Condition(**GUESSING, n_open=5, n_graded=5),
    "Crossing DIF": Condition(crossing=True),
    "Crossing DIF, 2,000 focal": Condition(crossing=True, **LARGE),
}
# No method holds its level here: the errors or the anchor cannot be had from the data.
UNSOLVABLE = ("Schools, `cluster=` left out", "100 focal, gap 1, 40% DIF")
RASCH = EIRM(model="rasch")


def run(condition: Condition, methods: list, replications: int, n_jobs: int) -> pd.DataFrame:
    """Return `eirm.power`'s table for one condition, with the coverage of the planted logits."""
    result = eirm.power(
        condition.draw, n_persons=condition.n_reference + condition.n_focal, method=methods,
        cluster=condition.cluster, replications=replications, seed=SEED, n_jobs=n_jobs,
        progress=False,
    )  # fmt: skip
    draws, table = result.draws, result.table.set_index("method")
    biased = draws["dif"] != 0
    if condition.crossing:  # it has no right direction
        flagged = draws["grade"].isin(["B", "C"])
        table[["power", "power_se"]] = rate(draws, flagged, biased, ["method"])
    # Graded items have cumulative logits, and crossing curves no one difference.
    among = biased & draws["ci_low"].notna() & (not (condition.n_graded or condition.crossing))
    covered = (draws["ci_low"] <= DIF) & (draws["ci_high"] >= DIF)
    table[["coverage", "coverage_se"]] = rate(draws, covered, among, ["method"])
    return table


def run_default(condition: Condition, replications: int, n_jobs: int) -> pd.DataFrame:
    """Return rows for the ``default``, the report's ``flag`` and the ``rasch`` model."""
    table = run(condition, [EIRM(), RASCH, "overall"], replications, n_jobs)
    return table.set_axis(["default", "rasch", "flag"])


def misses(name: str, condition: Condition, table: pd.DataFrame) -> Iterator[str]:
    """Yield the targets that one condition misses."""
    default, flag = table.loc["default"], table.loc["flag"]
    lost = table.loc["rasch", "power"] - default["power"]
    checks = {f"{default['failed']:.0f} exams failed": default["failed"] == 0}
    if name not in UNSOLVABLE:
        level, false_flags = default["false_rejection_rate"], flag["false_flag_rate"]
        checks[f"{level:.1%} of fair items have p < 0.05"] = level <= MOST_REJECTIONS
        checks[f"the flag marks {false_flags:.1%} of fair items"] = false_flags <= MOST_FALSE_FLAGS
    if condition.is_rasch and condition.n_biased:
        checks[f"{lost:.1%} of power is lost"] = lost <= MOST_POWER_LOST
    if condition.guessing and condition.n_focal >= 500:
        checks[f"the power is {default['power']:.1%}"] = (
            default["power"] >= LEAST_POWER_UNDER_GUESSING
        )
        checks[f"the flag's power is {flag['power']:.1%}"] = (
            flag["power"] >= LEAST_FLAG_POWER[condition.gap]
        )
    yield from (f"{name}: {words}" for words, met in checks.items() if not met)


def flags_anything(groups: int, items: int, rng: np.random.Generator) -> list[bool]:
    """Tell whether the report's flag, and whether a plain B or C, marks any item of a fair exam."""
    exam = eirm.simulate(300 * groups, items, groups=groups, seed=rng)
    result = eirm.dif(exam, "group", reference="reference")
    return [overall_flags(result)["grade"].isin(["B", "C"]).any(), bool(result.flagged)]


def arbitrary_groups(names: list[str], replications: int, n_jobs: int) -> list[str]:
    """Print the share of exams in which anything is flagged, and return the misses."""
    print_header(["Condition", "Exams", "The report's flag", "Any B or C"])
    missed = []
    for name in names:
        groups, items, share = ARBITRARY[name]
        task, n = partial(flags_anything, groups, items), max(int(share * replications), 2)
        runs = replicate(task, n, seed=SEED, n_jobs=n_jobs, progress=False)
        shares = np.mean(runs.values, axis=0)
        errors = np.sqrt(shares * (1 - shares) / len(runs.values))
        print_row([name, str(len(runs.values)), *map(percent, shares, errors)])
        if shares[0] > MOST_FALSE_REPORTS or runs.failures:
            missed.append(f"{name}: {shares[0]:.0%} flag something, {len(runs.failures)} failed")
    print()
    return missed


def default_method(chosen: dict[str, Condition], replications: int, n_jobs: int) -> list[str]:
    """Print the default's table, and return the misses."""
    columns = {
        "Level": ("default", "false_rejection_rate"),
        "False flags": ("default", "false_flag_rate"),
        "Power": ("default", "power"),
        "Coverage": ("default", "coverage"),
        "Rasch: level": ("rasch", "false_rejection_rate"),
        "Rasch: power": ("rasch", "power"),
        "Report: false flags": ("flag", "false_flag_rate"),
        "Report: power": ("flag", "power"),
    }
    print_header(["Condition", *columns])
    missed: list[str] = []
    for name, condition in chosen.items():
        table = run_default(condition, replications, n_jobs)
        cells = [table.loc[row, [column, f"{column}_se"]] for row, column in columns.values()]
        print_row([name, *(percent(*cell) for cell in cells)])
        missed += misses(name, condition, table)
    print()
    return missed


def other_methods(
    chosen: dict[str, Condition], methods: list[str], replications: int, n_jobs: int
) -> None:
    """Print each method's level, false flags and power."""
    print_header(["Condition", *(f"`{name}`" for name in methods)])
    for name, condition in chosen.items():
        table = run(condition, methods, replications, n_jobs)
        rates = table[["false_rejection_rate", "false_flag_rate", "power"]].to_numpy()
        cells = [" / ".join(f"{100 * one:.0f}" for one in row[np.isfinite(row)]) for row in rates]
        print_row([name, *cells])


def percent(share: float, error: float) -> str:
    return "" if np.isnan(share) else f"{100 * share:.1f} ({100 * error:.1f})"


def print_header(names: list[str]) -> None:
    print_row(names)
    print_row(["---", *["--:"] * (len(names) - 1)])


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--methods", nargs="*", help=f"other methods; by default {OTHERS}")
    parser.add_argument("--only", default="", help="the conditions whose name holds this text")
    parser.add_argument("--jobs", type=int, default=1, help="workers; the numbers stay the same")
    options = parser.parse_args()
    chosen = {name: one for name, one in CONDITIONS.items() if options.only in name}
    arbitrary = [name for name in ARBITRARY if options.only in name]
    if not chosen and not arbitrary:
        parser.error(f"no condition's name holds {options.only!r}")
    size = options.replications, options.jobs
    if options.methods is not None:
        other_methods(chosen, options.methods or OTHERS, *size)
        return 0
    missed = default_method(chosen, *size) if chosen else []
    missed += arbitrary_groups(arbitrary, *size) if arbitrary else []
    print("\n".join(f"MISS {words}" for words in missed) or "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
