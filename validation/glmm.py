"""Check `eirm.fit` on the FIMS and TIMSS data: python validation/glmm.py DATA_FOLDER.

R's fits are in glmm.json, which glmm.R writes.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import eirm

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from reference.glmm.records import assert_matches, describe, options, read

# Mean-centred DIF in item order, positive in favour of Japan, from TAM on 161 nodes.
FIMS_DIF = [-0.684, 0.367, 0.083, 0.130, 1.010, 0.328, -0.938]
FIMS_DIF += [-1.204, 0.287, -0.669, 0.772, -0.371, 1.255, -0.368]


def melt(wide: pd.DataFrame) -> pd.DataFrame:
    items = [name for name in wide if name.startswith("M")]
    others = [name for name in wide if name not in items]
    long = wide.melt(others, items, "item", "y").dropna(subset="y")
    item = pd.Categorical(long["item"], items).remove_unused_categories()
    return long.assign(id=long["student"], item=item)


def frames(folder: Path) -> dict[str, pd.DataFrame]:
    """Give the frames that glmm.R uses, under its names."""
    items = pd.read_csv(folder / "timss2011_austria_items.csv", index_col="item")
    austria = melt(pd.read_csv(folder / "timss2011_austria.csv"))
    austria[list(items)] = items.loc[austria["item"]].to_numpy()
    credit = melt(pd.read_csv(folder / "timss2011_partial_credit.csv"))
    fims = melt(pd.read_csv(folder / "fims_scored.csv"))
    return {
        "austria": austria,
        "booklet": austria[austria["booklet"] == 1],
        "credit": credit.assign(taiwan=(credit["country"] == 158) * 1),
        "fims": fims.assign(japan=(fims["country"] == "Japan") * 1),
    }


def check_record(record: dict, long: pd.DataFrame) -> None:
    assert_matches(eirm.fit(record["formula"], long, **options(record)), record)


def check_fims_dif(fims: pd.DataFrame) -> None:
    """Hold the values to their last printed digit."""
    fair = eirm.fit("y ~ item + japan + (1|id)", fims)
    free = eirm.fit("y ~ 0 + item + item:japan + (1|id)", fims)
    assert_allclose([fair.llf, free.llf], [-46704.250, -45934.308], rtol=0, atol=1e-3)
    (test,) = eirm.anova(fair, free).tests
    assert_allclose([test.statistic, test.df], [1539.88, 13], rtol=0, atol=1e-2)
    gaps = free.params.filter(like="japan").to_numpy()
    assert_allclose(gaps - np.mean(gaps), FIMS_DIF, rtol=0, atol=1e-3)


def passes(name: str, check: Callable[[], None]) -> bool:
    try:
        check()
    except AssertionError as miss:
        print(f"MISS  {name}\n{miss}")
        return False
    print(f"ok    {name}")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder with the FIMS and TIMSS files")
    data = frames(parser.parse_args().folder)
    results = [passes("FIMS, DIF by country", partial(check_fims_dif, data["fims"]))]
    for record in read(Path(__file__).with_suffix(".json")):
        check = partial(check_record, record, data[record["data"]])
        results.append(passes(describe(record), check))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
