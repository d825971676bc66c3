"""Check the observed-score DIF methods on real data: python validation/observed.py DATA_FOLDER

observed.json holds R's output for the FIMS data; observed.R writes it.
"""

import json
import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import eirm
from eirm.methods import SIBTEST

HERE = Path(__file__).parent
SHARED = runpy.run_path(str(HERE.parent / "tests/reference/differential/comparisons.py"))
#: Beta of the first eight items by guessing, from DIFSIB, an R port of the SIBTEST program.
DIFSIB = {
    0.0: [-0.020, 0.036, -0.020, 0.035, 0.120, -0.010, -0.008, 0.002],
    0.2: [-0.025, 0.024, -0.014, 0.011, 0.122, -0.019, -0.008, 0.011],
}


def wide(path: Path, **options) -> eirm.Responses:
    frame = pd.read_csv(path)
    return eirm.Responses.from_wide(frame, items=list(frame.filter(regex=r"^M\d")), **options)


def fims(folder: Path):
    responses = wide(folder / "fims_scored.csv")
    from_r = json.loads((HERE / "observed.json").read_text())
    for group, reference in (("country", "Australia"), ("sex", 1)):
        for case in SHARED["METHODS"]:
            table = SHARED["run"](case, responses, group, reference)
            miss = SHARED["largest_difference"](table, from_r[group][case])
            yield f"FIMS by {group}, {case}: within {miss:.1e} of R", miss < 1e-6


def formula_scores(folder: Path):
    key = pd.read_csv(folder / "fims_key.csv").set_index("item")["key"].to_dict()
    responses = wide(folder / "fims_raw.csv", key=key, omitted=[0])
    # With no response left out as not reached, the strata are those of a plain cross-tabulation.
    responses = responses.with_endings_omitted(np.ones(responses.n_persons, dtype=bool))
    table = eirm.dif(responses, "sex", reference=1, method="std", anchor="all").table
    values = responses.formula_scores()
    cells = pd.DataFrame(values).groupby(
        [responses.person_properties["sex"].to_numpy(), np.floor(values.sum(axis=1) + 0.5)]
    )
    difference, focal = (cells.mean().loc[2] - cells.mean().loc[1]).dropna(), cells.size().loc[2]
    weights = focal[difference.index]
    miss = (table.std_fs_dif - weights @ difference / weights.sum()).abs().max()
    yield f"FIMS, STD FS-DIF: within {miss:.1e} of grouped means", miss < 1e-10


def two_segments(folder: Path):
    responses = eirm.Responses.from_wide(pd.read_csv(folder / "sibtest_exam.csv"), "item*")
    for guessing, expected in DIFSIB.items():
        method = SIBTEST(correction="two_segment", guessing=guessing)
        table = eirm.dif(
            responses, "group", reference="reference", method=method, anchor="all"
        ).table
        miss = (table.beta_uni[:8] - expected).abs().max()
        yield f"Two segments, guessing {guessing}: within {miss:.4f} of DIFSIB", miss < 0.006


def timss(folder: Path):
    properties = pd.read_csv(folder / "timss2011_austria_items.csv")
    responses = wide(folder / "timss2011_austria.csv", item_properties=properties)
    survey = {"reference": 0, "person_weights": "weight", "cluster": "school"}
    result = eirm.dif(responses, "female", method=["mh", "std", "logistic"], **survey)
    graded, least = result.table.grade.notna().mean(), result.agreement().pearson.min()
    yield f"TIMSS booklets, weighted and clustered: {graded:.1%} graded", graded > 0.98
    yield f"TIMSS booklets: methods correlate from {least:.2f}", least > 0.8
    bundles = eirm.dbf(responses, "female", bundles="content", method=["mh", "std"], **survey)
    yield "TIMSS content bundles: all estimated", (bundles.table.status == "ok").all()
    responses = wide(folder / "timss2011_partial_credit.csv")
    result = eirm.dif(responses, "country", reference=36, method=["mh", "std", "sibtest"])
    yield "TIMSS partial credit: all graded", result.table.grade.notna().all()


def main(folder: Path) -> int:
    warnings.filterwarnings("ignore", "The anchor is in doubt")
    checks = [*fims(folder), *formula_scores(folder), *two_segments(folder), *timss(folder)]
    for words, passed in checks:
        print("ok  " if passed else "MISS", words)
    return int(not all(passed for _, passed in checks))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
