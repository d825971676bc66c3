"""`eirm.fit` against tight fits by lme4, glmmTMB, TAM, mirt and ordinal."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.glmm.records import FOLDER, assert_matches, data, describe, options, read

import eirm

SECTIONS = ("verbagg", "quadrature", "scalar", "several", "adjacent", "cumulative", "survey")
RECORDS = [record for name in SECTIONS for record in read(FOLDER / f"{name}.json")]
METHODS = read(FOLDER / "methods.json")


UNIDENTIFIED = "r2 ~ -1 + btype + mode + situ + (1|id) + (-1 + mode|item)"
WARNINGS = {
    UNIDENTIFIED: "not identified: any value fits",
    "y ~ testlet + item + (1|id)": "are aliased",
    "y ~ ses + I(2 * ses) + group + (1|id)": "are aliased",
    # Without id, the schools are the persons of these three, and meet each item many times.
    "y ~ testlet/length + I(ses^2) + (1|school)": "duplicates",
    "y ~ group + (0 + ses|school)": "duplicates",
    "cbind(wins, trials - wins) ~ length + (1|item) + (1|school) + (0 + ses|school)": "duplicates",
}


def refit(record):
    """Fit a record's model. Any warning that it is not known to give fails the test."""
    expected = WARNINGS.get(record["formula"])
    if "cluster" in options(record):
        expected = "only 20 clusters"
    with pytest.warns(eirm.EirmWarning, match=expected) if expected else nullcontext():
        return eirm.fit(record["formula"], data(record["data"]), **options(record))


@pytest.mark.parametrize("record", RECORDS, ids=describe)
def test_the_fit_matches(record):
    assert_matches(refit(record), record)


@pytest.mark.parametrize("record", [r for r in RECORDS if r.get("modes")], ids=describe)
def test_the_modes_match_glmmtmb(record):
    ranef = refit(record).ranef()
    assert set(ranef) == set(record["modes"])
    for name, modes in record["modes"].items():
        assert_allclose(ranef[name].loc[modes["levels"]], modes["values"], rtol=0, atol=1e-4)


def test_only_a_variance_on_its_boundary_is_singular():
    for response, singular in (("coin", True), ("y", False)):
        fit = eirm.fit(f"{response} ~ group + length + (1|id)", data("school"))
        assert fit.singular == singular == (fit.varcorr()["sdcor"].item() == 0)


def test_the_covariance_that_no_item_shows_is_named_and_not_counted():
    with pytest.warns(eirm.EirmWarning, match=WARNINGS[UNIDENTIFIED]):
        fit = eirm.fit(UNIDENTIFIED, data("verbagg"))
    assert fit.varcorr()["status"].tolist() == ["ok", "ok", "ok", "not identified"]
    assert fit.aic == pytest.approx(-2 * fit.llf + 2 * (5 + 3))


@pytest.fixture(scope="module", params=METHODS, ids=lambda record: record["formula"])
def pair(request):
    return eirm.fit(request.param["formula"], data("school"), nagq=1), request.param


def test_information_criteria_match_lme4(pair):
    fit, record = pair
    for name in ("aic", "bic", "nobs"):
        assert getattr(fit, name) == pytest.approx(record[name], abs=2e-4)


def test_modes_and_conditional_variances_match_lme4(pair):
    fit, record = pair
    theirs = record["ranef"]
    ours = fit.ranef().to_frame().set_index(["grpvar", "grp"])
    assert len(ours) == len(theirs["level"])
    ours = ours.loc[list(zip(theirs["group"], theirs["level"], strict=True))]
    assert_allclose(ours["condval"], theirs["mode"], rtol=0, atol=1e-4)
    assert_allclose(ours["condsd"], theirs["sd"], rtol=1e-3)


def test_predictions_and_residuals_match_lme4(pair):
    fit, record = pair
    rows = record["rows"]
    new = data("school").iloc[rows].drop(columns="y")
    for ours, name in [
        (fit.predict().iloc[rows], "conditional"),
        (fit.predict(new), "conditional"),
        (fit.predict(new, effects="zero", scale="link"), "fixed"),
        (fit.residuals("pearson").iloc[rows], "pearson"),
    ]:
        assert_allclose(ours, record[name], rtol=0, atol=1e-4, err_msg=name)


def test_anova_matches_lme4():
    record, theirs = METHODS[0], METHODS[0]["anova"]
    fits = [eirm.fit(f, data("school"), nagq=1) for f in (theirs["against"], record["formula"])]
    (test,) = eirm.anova(*fits).tests
    assert test.df == theirs["df"]
    assert test.statistic == pytest.approx(theirs["statistic"], abs=4e-4)
    assert np.log(test.pvalue) == pytest.approx(np.log(theirs["pvalue"]), abs=1e-3)
