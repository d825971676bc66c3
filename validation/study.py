"""Error rates of every DIF method under its defaults: python validation/study.py

Prints the tables of docs/validation.md, and exits with 1 if the overall flag's false-flag rate
exceeds 5% under any condition with guessing, or if over one report in ten flags anything among
arbitrary groups.
"""

import argparse
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import eirm
from eirm.differential.overall import overall_flags
from eirm.planning.rates import rate
from eirm.simulation import replicate

N_ITEMS, N_SCHOOLS, DIF, SEED = 25, 60, -0.7, 1
QUICK = ["eirm", "sibtest", "crossing_sibtest", "mh", "std", "logistic", "overall"]
MOST_FALSE_FLAGS = 0.05
MOST_FALSE_REPORTS = 0.10
# Groups, items and persons in each group, for exams whose groups are drawn by lot.
ARBITRARY = {
    f"Arbitrary groups: {groups} of 300, {items} items": (groups, items, 300)
    for groups in (2, 20)
    for items in (30, 174)
}

# One test for all conditions. Any run of items from the first spreads over both parameters.
_PLACE = np.arange(N_ITEMS)
EASINESS = np.linspace(-1.5, 1.5, N_ITEMS)[(12 + 9 * _PLACE) % N_ITEMS]
SLOPES = np.exp(0.3 * special.ndtri(((12 + 7 * _PLACE) % N_ITEMS + 0.5) / N_ITEMS))


@dataclass(frozen=True)
class Condition:
    """A population and a sample. `school_dif` is the SD of each school's own effect on an item."""

    n_reference: int = 1500
    n_focal: int = 500
    gap: float = -0.5
    spread: float = 1.0
    n_biased: int = 3
    guessing: float = 0.0
    school_dif: float = 0.0
    cluster: str | None = None

    @property
    def dif(self) -> np.ndarray:
        return DIF * (self.n_biased > _PLACE)

    @property
    def slopes(self) -> np.ndarray:
        return 1.3 * SLOPES if self.guessing else np.ones(N_ITEMS)

    def draw(self, n_persons: int, rng: np.random.Generator) -> eirm.Responses:
        items = {"easiness": EASINESS, "discrimination": self.slopes, "guessing": self.guessing}
        if self.school_dif:
            return self._draw_schools(n_persons, items, rng)
        return eirm.simulate(
            n_persons, N_ITEMS, groups=self.n_focal / n_persons, gap=self.gap, spread=self.spread,
            dif=self.dif, seed=rng, **items,
        )  # fmt: skip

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
        group = pd.Categorical.from_codes(focal[school].astype(int), ["reference", "focal"])
        return eirm.Responses.from_wide(
            exam.scores,
            list(exam.items),
            person_properties=pd.DataFrame({"group": group, "school": school}),
            item_properties=pd.DataFrame({"dif": self.dif}, exam.items),
        )

    def truth(self, method: str) -> np.ndarray:
        """What `method` estimates for each item; NaN if the population has no such number."""
        if method == "irt_lr":
            return self.dif / self.slopes
        if method in ("eirm", "mh", "logistic"):
            return np.where(self.guessing, np.nan, self.dif)
        share = 1 if method == "std" else self.n_focal / (self.n_focal + self.n_reference)
        return share * self._score_gap(self.gap, self.spread) + (1 - share) * self._score_gap(0, 1)

    def _score_gap(self, mean: float, sd: float) -> np.ndarray:
        nodes, weights = special.roots_hermitenorm(41)
        eta = np.outer(mean + sd * nodes, self.slopes) + EASINESS
        gaps = (1 - self.guessing) * (special.expit(eta + self.dif) - special.expit(eta))
        return np.average(gaps, axis=0, weights=weights)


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
}
# An exam costs irt_lr twenty times what all the other methods take together.
WITH_IRT_LR = [
    "Base", "Guessing, gap 1", "100 focal, 900 reference", "40% DIF", "Focal SD 1.5",
    "Schools, `cluster=` given", "Guessing, gap 1, 28% DIF",
]  # fmt: skip
TABLES = {
    "false_flag_rate": "False flags: clean items graded B or C",
    "power": "Power: biased items graded B or C, in the right direction",
    "false_rejection_rate": "Level: clean items with p below 0.05",
    "coverage": "Coverage: 95% intervals of biased items that hold the true value",
}


def run(condition: Condition, methods: list[str], replications: int, n_jobs: int) -> pd.DataFrame:
    """Return `eirm.power`'s table for one condition, with the coverage."""
    found = eirm.power(
        condition.draw, n_persons=condition.n_reference + condition.n_focal, method=methods,
        cluster=condition.cluster, replications=replications, seed=SEED, n_jobs=n_jobs,
    )  # fmt: skip
    draws = found.draws
    truths = np.array([condition.truth(method) for method in draws["method"].cat.categories])
    truth = truths[draws["method"].cat.codes, draws["item"].cat.codes]
    covered = (draws["ci_low"] <= truth) & (truth <= draws["ci_high"])
    among = (draws["dif"] != 0) & draws["ci_low"].notna() & np.isfinite(truth)
    table = found.table.set_index("method")
    table[["coverage", "coverage_se"]] = rate(draws, covered, among, ["method"])
    return table


def flags_anything(groups: int, items: int, persons: int, rng: np.random.Generator) -> list[bool]:
    """Tell whether the report's flag, and whether a plain B or C, marks any item of a fair exam."""
    exam = eirm.simulate(groups * persons, items, groups=groups, seed=rng)
    result = eirm.dif(exam, "group", reference="reference")
    return [overall_flags(result)["grade"].isin(["B", "C"]).any(), bool(result.flagged)]


def arbitrary_groups(names: list[str], replications: int, n_jobs: int) -> bool:
    """Print the share of reports that flag anything, and tell whether it is within bounds."""
    print("### Arbitrary groups: exams in which anything is flagged\n")
    print("| Condition | Exams | `overall` | Any B or C by `eirm` |\n| --- | --: | --: | --: |")
    within_bounds = True
    for name in names:
        task = partial(flags_anything, *ARBITRARY[name])
        run = replicate(task, n=replications, seed=SEED, n_jobs=n_jobs)
        shares = np.mean(run.values, axis=0)
        errors = np.sqrt(shares * (1 - shares) / len(run.values))
        cells = [f"{100 * p:.0f} ({100 * se:.0f})" for p, se in zip(shares, errors, strict=True)]
        print(f"| {name} | {len(run.values)} | {' | '.join(cells)} |", flush=True)
        within_bounds &= shares[0] <= MOST_FALSE_REPORTS and not run.failures
    print()
    return within_bounds


def markdown(results: pd.DataFrame, measure: str) -> str:
    """Lay out one measure in percent, with its Monte Carlo error in brackets."""
    cells = results.dropna(subset=measure).apply(
        lambda row: f"{100 * row[measure]:.1f} ({100 * row[f'{measure}_se']:.1f})", axis=1
    )
    rows, columns = (cells.index.unique(level) for level in (0, 1))
    columns = sorted(columns, key=lambda method: method == "overall")
    lines = [["Condition", *(f"`{name}`" for name in columns)], ["---", *["--:"] * len(columns)]]
    lines += [[row, *(cells.get((row, name), "") for name in columns)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=50)
    parser.add_argument("--irt-lr", type=int, default=4, help="its replications; 0 leaves it out")
    parser.add_argument("--only", default="", help="the conditions whose name holds this text")
    parser.add_argument("--jobs", type=int, default=1, help="workers; the numbers stay the same")
    options = parser.parse_args()
    chosen = {name: one for name, one in CONDITIONS.items() if options.only in name}
    status = 0
    arbitrary = [name for name in ARBITRARY if options.only in name]
    if not chosen and not arbitrary:
        parser.error(f"no condition's name holds {options.only!r}")
    if arbitrary and not arbitrary_groups(arbitrary, options.replications, options.jobs):
        status = 1
    if not chosen:
        return status
    tables = {}
    for name, condition in chosen.items():
        print(name, file=sys.stderr)
        parts = [run(condition, QUICK, options.replications, options.jobs)]
        if options.irt_lr and name in WITH_IRT_LR:
            parts.append(run(condition, ["irt_lr"], options.irt_lr, options.jobs))
        tables[name] = pd.concat(parts)
    results = pd.concat(tables)
    show(results)
    rates = [
        results["false_flag_rate"][name, "overall"] for name in chosen if chosen[name].guessing
    ]
    return status or int(not all(share <= MOST_FALSE_FLAGS for share in rates))


def show(results: pd.DataFrame) -> None:
    """Print a table for each measure, and what could not be counted."""
    for measure, title in TABLES.items():
        if results[measure].notna().any():
            print(f"### {title}\n\n{markdown(results, measure)}\n")
    failed = results["failed"][results.index.isin(["overall", "irt_lr"], level=1)].sum()
    ungraded = results["ungraded"].max()
    print(f"Failed replications: {failed}. Most items without a grade in a cell: {ungraded:.1%}.")


if __name__ == "__main__":
    sys.exit(main())
