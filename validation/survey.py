"""Check replicate errors and plausible values: ``python validation/survey.py DATA_FOLDER``.

On the Austrian TIMSS data, every jackknife replicate is fitted from scratch, and R's survey
package combines those estimates. Then a simulation compares plausible values and EAPs with the
true abilities. It needs Rscript, with survey and jsonlite.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import eirm
from eirm.simulation import replicate

FORMULA = "response ~ 0 + item + female + (1|person)"
TOLERANCE = 1e-3
SAMPLES, PERSONS, ITEMS = 200, 2_000, 10


def read_students(folder):
    """Return the students whose sex is known, with their zones."""
    students = pd.read_csv(folder / "timss2011_austria.csv")
    students = students.merge(pd.read_csv(folder / "timss2011_austria_zones.csv"))
    return students.dropna(subset="female").reset_index(drop=True)


def fit(students, **options):
    """Fit the weighted Rasch model with a gap between the sexes."""
    responses = eirm.Responses.from_wide(students, items="M0*", person="student")
    return eirm.fit(FORMULA, responses, person_weights="weight", **options)


def refits(students, doubled_half):
    """Return the estimates of each zone's replicate, fitted as a sample of its own."""
    rows = []
    for zone in np.unique(students["zone"]):
        factor = np.where(students["zone"] == zone, 2 * (students["half"] == doubled_half), 1)
        rows.append(fit(students.assign(weight=students["weight"] * factor)).params)
    return rows


def means_by_sex(d):
    """Return the weighted mean ability of each sex."""
    sums = d.assign(total=d["ability"] * d["weight"]).groupby("female")[["total", "weight"]].sum()
    return sums["total"] / sums["weight"]


def against_survey(students):
    """Print and return the largest relative differences from the survey package."""
    whole = fit(students)
    values = whole.plausible_values(5, seed=1)
    persons = students[["student", "female", "weight", "zone", "half"]].set_index("student")
    one_sided = [whole.params, *refits(students, 1)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        persons.join(values.set_axis(persons.index)).to_csv(folder / "students.csv")
        pd.DataFrame(one_sided).to_csv(folder / "one_sided.csv", index=False)
        pd.DataFrame(one_sided + refits(students, 0)).to_csv(folder / "two_sided.csv", index=False)
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
        survey = json.loads((folder / "survey.json").read_text())
    gaps = []
    for name in ("one_sided", "two_sided"):
        replicates = eirm.Replicates.jackknife("zone", "half", two_sided=name == "two_sided")
        errors = fit(students, replicates=replicates).bse
        design = {"person_weights": "weight", "replicates": replicates}
        means = eirm.pool(means_by_sex, values, persons, **design)
        gaps.append(np.abs(errors.to_numpy() / survey[name]["se"] - 1).max())
        gaps.append(np.abs(means["se"].to_numpy() / survey[name]["mean_se"] - 1).max())
        print(
            f"{name}, against survey {survey['version'][0]}: {len(errors)} errors within "
            f"{gaps[-2]:.1e}, pooled means' errors within {gaps[-1]:.1e}"
        )
    return gaps


def describe(ability, group):
    """Return the gap between the groups, their variances, and the share above 2."""
    first, second = ability[group == 0], ability[group == 1]
    return [second.mean() - first.mean(), first.var(), second.var(), (ability > 2).mean()]


def one_sample(rng):
    """Return the statistics of true abilities, plausible values and EAPs, and the coverage."""
    group = np.arange(PERSONS) % 2
    ability = 0.6 * group + (1 + 0.5 * group) * rng.normal(size=PERSONS)
    eta = ability[:, None] + np.linspace(-1.5, 1.5, ITEMS)
    scores = pd.DataFrame((eta + rng.logistic(size=eta.shape) > 0) * 1).add_prefix("q")
    responses = eirm.Responses.from_wide(scores.assign(group=group), items="q*")
    model = eirm.fit("response ~ 0 + item + group + (1|person)", responses, spread="group")
    values = model.plausible_values(10, seed=rng)
    blind = eirm.fit("response ~ 0 + item + (1|person)", responses)
    pooled = eirm.pool(
        lambda d: describe(d["ability"].to_numpy(), d["group"].to_numpy())[:3], values, responses
    )
    population = np.array([0.6, 1, 2.25])
    return [
        describe(ability, group),
        np.mean([describe(column, group) for column in values.to_numpy().T], axis=0),
        describe(model.abilities()["ability"].to_numpy(), group),
        describe(blind.abilities()["ability"].to_numpy(), group),
        [*((pooled["ci_low"] < population) & (population < pooled["ci_high"])), np.nan],
    ]


def recovery():
    """Print the means over samples, and return whether plausible values are unbiased."""
    runs = replicate(one_sample, SAMPLES, seed=1)
    results = np.array(runs.values, dtype=float)
    rows = ["true", "plausible values", "EAP", "EAP without the groups", "95% intervals cover"]
    columns = ["gap", "variance 1", "variance 2", "share above 2"]
    print(pd.DataFrame(results.mean(axis=0), rows, columns).round(3))
    bias = results[:, 1].mean(axis=0) / results[:, 0].mean(axis=0) - 1
    return not runs.failures and np.abs(bias).max() < 0.02


if __name__ == "__main__":
    agrees = max(against_survey(read_students(Path(sys.argv[1])))) < TOLERANCE
    sys.exit(0 if recovery() and agrees else 1)
