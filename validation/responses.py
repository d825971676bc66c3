"""Read the FIMS and TIMSS files and check what comes out.

Run as ``python validation/responses.py DATA_FOLDER``.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import eirm


def check_fims(folder: Path) -> None:
    """The raw options and the key give the published scores."""
    responses = eirm.read_responses(
        folder / "fims_raw.csv", person="student", key=folder / "fims_key.csv", omitted=0
    )
    scored = pd.read_csv(folder / "fims_scored.csv", dtype={"student": str}, index_col="student")
    assert responses.scores.shape == (6371, 14)
    assert responses.persons.tolist() == scored.index.tolist()
    assert responses.to_wide().to_dict("list") == scored.to_dict("list")
    print(f"FIMS: all {responses.scores.size:,} scores equal the published ones")


def check_timss(folder: Path) -> None:
    """Booklets, weights and the item table arrive, and fit as the melted file does."""
    path, table = folder / "timss2011_austria.csv", folder / "timss2011_austria_items.csv"
    responses = eirm.read_responses(path, person="student", item_properties=table)
    wide, items = pd.read_csv(path), pd.read_csv(table)
    assert responses.scores.shape == (4668, 174)
    assert np.array_equal(responses.scores, wide[items["item"]].fillna(-1))
    assert np.array_equal(responses.weights("weight"), wide["weight"])
    assert len(responses.groups("booklet").categories) == 14
    assert responses.bundles("content") == items.groupby("content")["item"].agg(list).to_dict()

    long = wide.melt(["student", "female", "weight"], list(items["item"]), "item", "response")
    long = long.dropna().merge(items, on="item")
    formula = "response ~ female*content + cognitive + (1|student)"
    ours, melted = (eirm.fit(formula, data, person_weights="weight") for data in (responses, long))
    assert ours.converged
    assert ours.nobs == melted.nobs == 115_983
    np.testing.assert_allclose(ours.llf, melted.llf, rtol=1e-9)
    pd.testing.assert_series_equal(ours.params, melted.params, rtol=0, atol=1e-6)
    print(f"TIMSS: {ours.nobs:,} responses fit as the long frame does, llf {ours.llf:.3f}")


if __name__ == "__main__":
    check_fims(Path(sys.argv[1]))
    check_timss(Path(sys.argv[1]))
