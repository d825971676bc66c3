"""Rows of docs/coming-from-r.md, called as the page writes them, against R's output.

The rows on mirt's other fits, several grouping factors, lavaan, performance, survey and the
observed-score statistics are held to R by the tests of their own packages.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import false_discovery_control

import eirm
from eirm.methods import EIRM, IRTLR

R = json.loads((Path(__file__).parents[1] / "reference" / "manual" / "r.json").read_text())
LONG = eirm.datasets.verbal_aggression()
OTHER = LONG.query("situ == 'other'").assign(anger=lambda rows: rows["Anger"] - 20)


def assert_same(ours, theirs):
    assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def like_glmer():
    return eirm.fit("r2 ~ btype * mode + (1|id)", LONG, nagq=1)


@pytest.fixture(scope="module")
def responses():
    return eirm.Responses.from_long(OTHER, person="id", item="item", response="r2")


def test_glmer(like_glmer):
    m, r = like_glmer, R["glmer"]
    new = LONG.iloc[r["rows"]]
    smaller = eirm.fit("r2 ~ btype + mode + (1|id)", LONG, nagq=1)
    assert_same(m.params, r["fixef"])
    assert_allclose(m.bse, r["se"], rtol=1e-3)
    assert_same(m.llf, r["logLik"])
    assert_same(m.varcorr()["sdcor"], r["sd"])
    assert_same(m.ranef()["id"].iloc[:6, 0], r["ranef"])
    assert_same(eirm.anova(smaller, m).table["statistic"].iloc[1], r["chisq"])
    assert_same(m.predict(new, scale="link"), r["link"])
    assert_same(m.predict(new, effects="zero"), r["zero"])
    assert_same(m.residuals().iloc[r["rows"]], r["residuals"])


def test_profile_interval():
    m = eirm.fit("r2 ~ btype + mode + (1|id)", LONG, nagq=1)
    assert_same(m.conf_int(method="profile").loc["mode[T.do]"], R["profile"])


def test_car(like_glmer):
    terms = like_glmer.wald_test_terms(type="III")["statistic"]
    assert_allclose(terms[["btype", "mode", "btype:mode"]], R["car"]["type_3"], rtol=2e-3)
    equal = like_glmer.wald_test("btype[T.scold] = btype[T.shout]")
    assert_allclose(equal.statistic, R["car"]["equal"], rtol=2e-3)


def test_emmeans(like_glmer):
    r = {name: pd.DataFrame(rows) for name, rows in R["emmeans"].items()}
    means = like_glmer.marginal_means("btype")
    assert_same(means.table, r["link"][["emmean", "SE", "asymp.LCL", "asymp.UCL"]])
    table = like_glmer.marginal_means("mode", by="btype", scale="response").table
    assert_same(table, r["response"][["prob", "SE", "asymp.LCL", "asymp.UCL"]])
    pairs = means.pairs(adjust="holm").table
    assert_same(pairs[["estimate", "se"]], r["pairs"][["estimate", "SE"]])
    assert_allclose(np.log(pairs["pvalue"]), np.log(r["pairs"]["p.value"]), rtol=1e-3)


def test_clmm():
    m = eirm.fit("resp ~ 0 + step + btype + (1|id)", LONG, family="cumulative", nagq=1)
    r = R["clmm"]
    assert_same(m.params, [*np.negative(r["thresholds"]), *r["beta"]])
    assert_same(m.llf, r["logLik"])


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("rasch", "r2 ~ 0 + item + (1|id)", {}),
        ("regression", "r2 ~ 0 + item + anger + (1|id)", {}),
        ("group", "r2 ~ 0 + item + Gender + diag(0 + Gender|id)", {}),
        ("weights", "r2 ~ 0 + item + (1|id)", {"person_weights": "Anger"}),
    ],
)
def test_tam_rasch_models(name, formula, options):
    m = eirm.fit(formula, OTHER, **options)
    assert_same(m.difficulties()["difficulty"], R["tam"][name]["xsi"])


def test_tam_partial_credit_and_rating_scale():
    credit = eirm.fit("resp ~ 0 + item:step + (1|id)", OTHER, family="adjacent")
    assert_same(-credit.params.to_numpy().reshape(2, 12).T.ravel(), R["tam"]["pcm"]["xsi"])
    rating = eirm.fit("resp ~ item + step + (1|id)", OTHER, family="adjacent")
    assert_allclose(rating.llf, R["tam"]["rsm"]["logLik"], rtol=0, atol=1e-3)


def test_tam_abilities():
    m = eirm.fit("r2 ~ 0 + item + (1|id)", OTHER)
    for method in ("eap", "wle"):
        assert_same(m.abilities(method)["ability"].iloc[R["tam"]["persons"]], R["tam"][method])


def test_tam_facets_and_their_centring(responses):
    method = EIRM(common_variance=True)
    table = eirm.dif(responses, "Gender", reference="F", anchor="all", method=method).conquest()
    women = table.xs("F", level="group")
    centred, default = (pd.Series(R["tam"][name]["xsi"]) for name in ("facets_centred", "facets"))
    assert_same(women["item_difficulty"], centred[women.index])
    assert_same(women["group_difficulty"], centred["gF"])
    assert_same(women["estimate"], centred[[f"{item}:gF" for item in women.index]])
    shift = default[women.index] - women["item_difficulty"]
    assert abs(shift.mean()) > 0.1
    assert_same(shift, shift.mean())


def test_tam_with_slopes():
    m = eirm.fit_irt(OTHER, "gpcm", person="id", response="resp")
    assert_same(m.llf, R["tam"]["gpcm"]["logLik"])
    assert_same(m.items["a"], R["tam"]["gpcm"]["a"])


def test_tam_known_items():
    known = {"item[S1WantCurse]": 1, "item[S1WantScold]": 0.5, "item[S1WantShout]": 0}
    m = eirm.fit("r2 ~ 0 + item + (1|id)", OTHER, fixed=known)
    assert_same(m.difficulties()["difficulty"], R["tam"]["known"]["xsi"])
    assert_same(m.params["mean(id)"], R["tam"]["known"]["mean"])


def test_tam_raters():
    rows = OTHER.assign(rater=OTHER["item"].str[:2], item=OTHER["item"].str[2:])
    m = eirm.fit("resp ~ item + rater + step + (1|id)", rows, family="adjacent")
    assert_same(m.llf, R["tam"]["raters"]["logLik"])
    assert_same(m.facet_measures()["measure"], R["tam"]["raters"]["xsi"])


def test_mirt_testlets():
    formula = "r2 ~ 0 + item + (1|id) + diag(0 + mode|id)"
    m, r = eirm.fit(formula, OTHER, discrimination="0 + item"), R["mirt_testlet"]
    assert_allclose(m.llf, r["logLik"], rtol=0, atol=1e-3)

    # With two testlets, only the slope times the SD of general plus specific ability is identified.
    def loadings(slopes, variances):
        return np.multiply(slopes, np.sqrt(1 + np.repeat(variances[1:], 6)))

    ours = loadings(m.params.filter(like="discrimination"), m.varcorr()["sdcor"].to_numpy() ** 2)
    assert_allclose(ours, loadings(r["a"], r["variances"]), rtol=0, atol=1e-3)


def test_mirt_dif(responses):
    method = IRTLR(model="2pl", priors=None, progress=False)
    table = eirm.dif(responses, "Gender", reference="F", anchor="all", method=method).table
    ours = table.set_index("item").loc[R["mirt_dif"]["item"], "statistic"]
    assert_allclose(ours, R["mirt_dif"]["X2"], rtol=0, atol=2e-3)


def test_mantel_haenszel_with_an_anchor(responses):
    r = R["mh_anchor"]
    table = eirm.dif(responses, "Gender", reference="F", method="mh", anchor=r["anchor"]).table
    pvalues = table.set_index("item").loc[r["item"], "pvalue"]
    assert_allclose(pvalues, r["pvalue"], rtol=1e-4)
    assert_allclose(false_discovery_control(pvalues), r["adjusted"], rtol=1e-4)


def test_lordif_regressions():
    rows = OTHER.assign(y=OTHER["resp"].cat.codes)
    rows["theta"] = rows.groupby("id", observed=True)["y"].transform("sum")
    rows = rows.query("item == 'S2DoScold'")
    fits = [
        eirm.fit(f"y ~ 0 + step + {terms}", rows, family="cumulative")
        for terms in ("theta", "theta + Gender", "theta + Gender + theta:Gender")
    ]
    assert_same(eirm.anova(*fits).table["statistic"].iloc[1:], R["proportional_odds"])
