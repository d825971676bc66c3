"""Check models with slopes by formula against R's mirt, on the PROMIS and TIMSS data.

    python validation/slopes.py DATA_FOLDER

mirt's values are in slopes.json, which slopes.R writes.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import eirm
from eirm.glmm import GLMMResult

LIMITS = {"logLik": 1e-3, "estimates": 2e-3, "relative errors": 0.01}


def fits(folder: Path) -> Iterator[tuple[str, GLMMResult]]:
    """Yield each model under its name in slopes.json."""

    def fit(frame: pd.DataFrame, items: str, terms: str, family: str) -> GLMMResult:
        steps = "item" if family == "binomial" else "item:step"
        return eirm.fit(
            f"response ~ 0 + {steps} + {terms} + (1|person)",
            eirm.Responses.from_wide(frame, items),
            family=family,
            discrimination="0 + item",
            spread="group" if terms == "group" else None,
        )

    timss = pd.read_csv(folder / "timss2011_partial_credit.csv")
    timss = timss.assign(taiwan=1 * (timss["country"] == 158), girl=1 * (timss["sex"] == 1))
    timss["group"] = timss["taiwan"].map({0: "a", 1: "b"})
    yield "timss groups gpcm", fit(timss, "M0*", "group", "adjacent")
    yield "timss regression gpcm", fit(timss, "M0*", "taiwan + girl", "adjacent")
    anxiety = pd.read_csv(folder / "anxiety.csv")
    anxiety[anxiety.columns[3:]] -= 1
    anxiety["group"] = anxiety["gender"].map({0: "a", 1: "b"})
    yield "anxiety groups graded", fit(anxiety, "R*", "group", "cumulative")
    yield "anxiety regression graded", fit(anxiety, "R*", "age + gender + education", "cumulative")
    austria = pd.read_csv(folder / "timss2011_austria.csv")
    yield "austria regression 2PL", fit(austria, "M0*", "female", "binomial")


def main(folder: str) -> int:
    references = json.loads(Path(__file__).with_suffix(".json").read_text())["fits"]
    misses = 0
    for name, model in fits(Path(folder)):
        mirt = references[name]
        gaps = {
            "logLik": abs(model.llf - mirt["llf"]),
            "estimates": (model.params - pd.Series(mirt["estimate"])).abs().max(skipna=False),
        }
        if "se" in mirt:
            gaps["relative errors"] = (
                (model.bse / pd.Series(mirt["se"]) - 1).abs().max(skipna=False)
            )
        for what, gap in gaps.items():
            met = gap <= LIMITS[what]
            misses += not met
            print(
                f"{'ok  ' if met else 'MISS'} {name}: {what} {gap:.2g} (at most {LIMITS[what]:g})"
            )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
