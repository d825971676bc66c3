"""Read the reference fits, and hold a fit of ours to one."""

import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import eirm

FOLDER = Path(__file__).parent


def read(path):
    return json.loads(Path(path).read_text())["records"]


def options(record):
    return {name: value for name, value in record["options"].items() if value is not None}


def describe(record):
    given = " ".join(f"{name}={value}" for name, value in options(record).items())
    return f"{record['program']}, {record['data']}: {record['formula']} {given}"


@cache
def data(name):
    """Give the frame that make_references.R calls `name`."""
    if name == "school":
        return pd.read_csv(FOLDER / "school.csv")
    if name == "lsat":
        wide = eirm.datasets.lsat().reset_index(names="id")
        return wide.melt("id", var_name="item", value_name="y")
    long = eirm.datasets.verbal_aggression()
    woman, do = long["Gender"] == "F", long["mode"] == "do"
    return long.assign(
        dif=(woman & do & (long["btype"] != "shout")) * 1,
        # Each do-item's rows stand half the frame below those of its want-item.
        dep=np.roll(long["r2"] == "Y", len(long) // 2) * do * 1,
        M=~woman * 1,
        W=woman * 1,
    )


def as_in_r(label):
    """Turn formulaic's label into R's, without spaces."""
    return re.sub(r"\[T\.|[][ ]", "", label).replace("(Intercept)", "Intercept")


def assert_matches(fit, record):
    """Hold 1e-4 in log-likelihood, coefficients and SDs, and 1e-3 relative in errors."""
    assert fit.converged
    assert_allclose(fit.llf, record["llf"], rtol=0, atol=1e-4, err_msg="log-likelihood")
    params, bse = fit.params.rename(as_in_r), fit.bse.rename(as_in_r)
    names = [as_in_r(label) for label in record["names"]]
    order = sorted if record["program"] in ("TAM", "mirt") else list  # these two take no formula
    assert order(params.index) == order(names), list(params.index)
    assert_allclose(params[names], record["params"], rtol=0, atol=1e-4, err_msg="coefficients")
    if record["bse"] is not None:
        assert_allclose(bse[names], record["bse"], rtol=1e-3, err_msg="errors")
    _assert_variances(fit.varcorr(), record["variances"])


def _assert_variances(table, expected):
    def key(group, term, other):
        other = "" if pd.isna(other) else other
        return tuple(sorted(group.split(":"))), as_in_r(term), as_in_r(other)

    theirs = {key(row["group"], row["term"], row["other"]): row["value"] for row in expected}
    ours = {key(row.grp, row.var1, row.var2): row for row in table.itertuples()}
    assert ours.keys() == theirs.keys(), list(ours)
    for name, row in ours.items():
        if row.status != "not identified" or not row.var2:
            assert_allclose(row.sdcor, theirs[name], rtol=0, atol=1e-4, err_msg=str(name))
