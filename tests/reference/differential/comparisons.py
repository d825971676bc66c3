"""The eirm calls that mean the same as those of observed.R, for the tests and the validation."""

import warnings

import numpy as np

import eirm
from eirm.methods import MH, SIBTEST, CrossingSIBTEST, Logistic

LIKE_MIRT = {"min_per_level": 6, "drop_constant": True, "errors": "published", "min_persons": 1}
METHODS = {
    "mh": MH(),
    "mh_anchored": MH(),
    "logistic": Logistic(),
    "sibtest": SIBTEST(**LIKE_MIRT),
    "sibtest_anchored": SIBTEST(**LIKE_MIRT),
    "sibtest_focal": SIBTEST(weights="focal", **LIKE_MIRT),
    "sibtest_uncorrected": SIBTEST(correction="none", **LIKE_MIRT),
    "sibtest_guessing": SIBTEST(guessing=0.2, **LIKE_MIRT),
    "sibtest_bundle": SIBTEST(**LIKE_MIRT),
}


def run(case, responses, group, reference, method=None):
    """Return eirm's table for one of the cases in `METHODS`."""
    items = list(responses.items)
    anchor = [item for k, item in enumerate(items, 1) if k % 3] if "anchored" in case else "all"
    options = {"reference": reference, "method": method or METHODS[case], "anchor": anchor}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The anchor is in doubt")
        if "bundle" in case:
            bundles = {"first": items[:3], "next": items[3:8]}
            return eirm.dbf(responses, group, bundles=bundles, **options).table
        return eirm.dif(responses, group, **options).table


def largest_difference(table, expected):
    """Compare the columns that R and eirm both have; the crossing test is compared apart."""
    shared = [name for name in expected if name in table and name != "df"]
    assert len(shared) >= 2
    return np.abs(table[shared].to_numpy().T - np.array([expected[name] for name in shared])).max()


def same_crossing(responses, group, reference, expected):
    """Mark the items whose crossing test equals mirt's, which splits at a rounded score."""
    table = run("sibtest", responses, group, reference, CrossingSIBTEST(**LIKE_MIRT))
    close = (
        np.abs(
            table[["statistic", "beta_cross", "df"]].to_numpy().T
            - [expected[name] for name in ("crossing", "beta_cross", "df")]
        )
        < 1e-6
    )
    return close.all(axis=0)
