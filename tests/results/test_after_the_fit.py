"""Term tests, refits, profiles, explained variance, residuals and tables."""

import pickle

import maketables
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.iolib.summary2 import summary_col

import eirm
from eirm import OptionError

LLTM = "r2 ~ btype * mode + situ + Gender + Anger + (1|id) + (1|item)"
CROSSED = "y ~ length + group + (1|id) + (1|item)"


@pytest.mark.parametrize(
    ("name", "formula"), [("type_2", LLTM), ("dif_type_2", "r2 ~ item * Gender + (1|id)")]
)
def test_term_tests_match_car(laplace, from_r, name, formula):
    table = laplace(formula).wald_test_terms()
    assert table["df"].tolist() == from_r[name]["Df"]
    assert_allclose(table["statistic"], from_r[name]["Chisq"], rtol=1e-3)


@pytest.mark.parametrize(
    "terms",
    [
        "relevel(item, 'd') * relevel(group, 'M') + group:ses + ses",
        "0 + item * group + I(ses + 3) + group:I(ses + 3)",
    ],
)
def test_term_tests_depend_on_no_reference(mixed, terms):
    mixed["group"] = pd.Categorical(mixed["group"], ["M", "F"])
    if "relevel" in terms:
        terms = terms.replace("+ group:ses", "+ relevel(group, 'M'):ses")
    other = eirm.fit(f"y ~ {terms} + (1|id)", mixed).wald_test_terms()
    model = eirm.fit("y ~ item * group + ses * group + (1|id)", mixed.astype({"group": str}))
    assert_allclose(other.iloc[:, :3], model.wald_test_terms().iloc[:, :3], rtol=1e-3)


def test_term_tests_with_an_empty_cell_depend_on_no_reference(mixed):
    rows, tables = mixed[(mixed["item"] != "a") | (mixed["group"] == "F")], []
    for item in ("item", "relevel(item, 'd')"):
        with pytest.warns(eirm.EirmWarning, match="aliased"):
            tables.append(eirm.fit(f"y ~ {item} * group + (1|id)", rows).wald_test_terms())
    assert tables[0]["df"].tolist() == [7, 1, 6]
    assert_allclose(tables[0]["statistic"], tables[1]["statistic"], rtol=1e-3)


def test_tests_by_the_name_of_a_term(mixed):
    model = eirm.fit("y ~ 0 + third * group + (1|id)", mixed)
    assert model.wald_test("group").statistic == model.wald_test_terms().loc["group", "statistic"]
    assert model.wald_test("third:group").df == 2
    expected = eirm.anova(eirm.fit("y ~ group + (1|id)", mixed), model).tests[0]
    test = model.lr_test("third, third:group")
    assert (test.df, test.statistic) == (4, pytest.approx(expected.statistic, abs=1e-4))
    with pytest.raises(OptionError, match="is part of 'third:group'"):
        model.lr_test("group")


def test_constraints_may_have_signs_exponents_and_chains(mixed):
    model = eirm.fit("y ~ ses + time", mixed)
    table = model.contrast("ses = -2, -ses/2 = 1e-1 + -time, ses = time = Intercept")
    constant, ses, time = model.params
    assert_allclose(table["estimate"], [ses + 2, time - ses / 2 - 0.1, ses - time, time - constant])
    for text in ("ses * time", "ses / 0", "ses ** 2", "ses ==", "1e999 * ses", "ses()"):
        with pytest.raises(OptionError, match="Cannot read"):
            model.contrast(text)


def test_drop1_profiles_and_coef_match_lme4(laplace, from_r):
    model = laplace(CROSSED, "school")
    table = model.drop1().table
    assert_allclose(table["aic"], from_r["drop1"]["AIC"], rtol=0, atol=1e-4)
    assert_allclose(table["statistic"].iloc[1:], from_r["drop1"]["LRT"][1:], atol=1e-4)
    assert_allclose(model.coef()["item"]["Intercept"], from_r["coef"], atol=1e-4)
    assert (model.coef()["id"]["length"] == model.params["length"]).all()
    ends = model.varcorr(method="profile")[["ci_low", "ci_high"]]
    assert_allclose(ends, from_r["profile"], atol=1e-4)


def test_profiles_of_a_slope_and_a_correlation_match_lme4(laplace, from_r):
    table = laplace("r2 ~ mode + (1 + mode|id)").varcorr(method="profile")
    assert_allclose(table[["ci_low", "ci_high"]], from_r["profile_slopes"], atol=1e-3)


def test_profiles_hold_on_a_covariate_far_from_zero():
    rng = np.random.default_rng(2)
    person, wave = np.repeat(np.arange(80), 15), np.tile(np.arange(15) // 3, 80)
    eta = rng.normal(size=80)[person] + rng.normal(0, 0.5, 80)[person] * (wave - 2)
    frame = pd.DataFrame({"id": person, "y": rng.logistic(size=1200) < eta})

    def fitted(origin, **options):
        return eirm.fit("y ~ x + (x|id)", frame.assign(x=wave + origin), nagq=1, **options)

    near, far = (fitted(origin).varcorr(method="profile") for origin in (10, 2000))
    ends = ["ci_low", "ci_high"]
    assert_allclose(far.loc[1, ends].tolist(), near.loc[1, ends].tolist(), atol=1e-4)
    # So far out, the intercept is all but the slope times the distance.
    assert_allclose(far.loc[0, ends].tolist(), (2002 * far.loc[1, ends]).tolist(), rtol=1e-3)
    assert far.loc[2, "ci_low"] < far.loc[2, "sdcor"] < far.loc[2, "ci_high"] < -0.9999
    held = fitted(10, fixed={"sd(Intercept|id)": near.loc[0, "ci_high"]})
    assert 2 * (fitted(10).llf - held.llf) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_a_variance_of_zero_has_a_profile_interval(mixed):
    mixed["y"] = (np.random.default_rng(3).random(len(mixed)) < 0.5).astype(int)
    model = eirm.fit("y ~ 0 + (1|id)", mixed)
    low, high = model.varcorr(method="profile").loc[0, ["ci_low", "ci_high"]]
    nodes, weights = np.polynomial.hermite_e.hermegauss(61)
    p = stats.logistic.cdf(np.outer(2 * mixed["y"] - 1, high * nodes))
    llf = np.log(pd.DataFrame(p).groupby(mixed["id"]).prod() @ weights / weights.sum()).sum()
    assert low == 0
    assert 2 * (model.llf - llf) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "formula", "data", "options"),
    [
        ("explained", LLTM, "verbal", {}),
        ("explained_slopes", "r2 ~ mode + btype + Anger + (1 + mode|id)", "verbal", {}),
        ("explained_probit", "y ~ length + ses + (1|id)", "school", {"link": "probit"}),
        ("explained_trials", "cbind(wins, trials - wins) ~ length + ses + (1|id)", "school", {}),
        ("explained_counts", "count ~ length + group + (1|id)", "school", {"family": "poisson"}),
    ],
)
def test_r_squared_and_icc_match_performance(laplace, from_r, name, formula, data, options):
    model = laplace(formula, data, **options)
    assert {**model.r_squared(), **model.icc()} == pytest.approx(from_r[name], abs=1e-4)


def test_icc_by_factor_matches_performance(laplace, from_r):
    assert_allclose(laplace(LLTM).icc(by_factor=True), from_r["icc_by_factor"], atol=1e-4)


def test_an_infinite_coefficient_leaves_only_the_adjusted_icc(mixed):
    with pytest.warns(eirm.EirmWarning, match="infinite"):
        model = eirm.fit("y ~ item + (1|id)", mixed.assign(y=mixed["y"] | (mixed["item"] == "c")))
    assert model.icc().isna().tolist() == [False, True]
    with pytest.raises(eirm.NotIdentifiedError, match="infinite"):
        model.r_squared()


def test_update_keeps_the_data_and_options(mixed):
    model = eirm.fit("y ~ half + (1|id)", mixed, link="probit", nagq=3)
    expected = eirm.fit("y ~ half + ses + (1|id)", mixed, link="probit", nagq=3)
    mixed["ses"] = 0.0
    assert model.update(". ~ . + ses").llf == expected.llf
    assert (model.update(nagq=1).nagq, model.update(data=mixed[:200]).nobs) == (1, 200)


def test_a_pickle_holds_no_unused_column(mixed):
    stored = pickle.dumps(eirm.fit("y ~ half + (1|id)", mixed.assign(name="Private Person")))
    assert b"Private Person" not in stored
    with pytest.raises(OptionError, match="Give data="):
        pickle.loads(stored).update(". ~ . + ses")
    assert "ses" in pickle.loads(stored).update(". ~ . + ses", mixed).params


@pytest.mark.parametrize("method", ["parametric", "cluster"])
@pytest.mark.parametrize("layout", [lambda exam: exam, lambda exam: exam.to_long()])
def test_the_bootstrap_of_a_statistic(method, layout):
    model = eirm.fit("response ~ group + (1|person)", layout(eirm.simulate(120, 5, seed=1)))

    def statistic(refit):
        return {
            "gap": refit.marginal_means("group").pairs().table["estimate"].item(),
            **refit.icc(),
        }

    draws = model.bootstrap(3, statistic=statistic, method=method, seed=1).draws
    plain = model.bootstrap(3, method=method, seed=1).draws
    assert_allclose(draws["gap"], -plain.iloc[:, 1])
    assert_allclose(draws["adjusted"], 1 / (1 + np.pi**2 / 3 / plain.iloc[:, 2] ** 2))
    with pytest.raises(OptionError, match="must return a number"):
        model.bootstrap(3, statistic=lambda refit: refit.varcorr())


@pytest.mark.parametrize(
    ("response", "family"),
    [("y", "binomial"), ("cbind(y, 4 - y)", "binomial"), ("y", "poisson"), ("y", "cumulative")],
)
def test_quantile_residuals_are_normal_under_the_model(response, family):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"id": np.arange(6000) // 6, "x": rng.normal(size=6000)})
    eta = 0.7 * frame["x"].to_numpy() + 0.8 * rng.normal(size=1000)[frame["id"]]
    frame["y"] = {
        "binomial": rng.binomial(1 if response == "y" else 4, stats.logistic.cdf(eta)),
        "poisson": rng.poisson(np.exp(eta + 1)),
        "cumulative": np.digitize(eta + rng.logistic(size=6000), [-1, 0, 1.5]),
    }[family]
    model = eirm.fit(f"{response} ~ x + (1|id)", frame, family=family)
    residuals = model.residuals("quantile", seed=1)
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert residuals.std() == pytest.approx(1, abs=0.025)
    assert residuals.equals(model.residuals("quantile", seed=1))
    if family == "poisson":
        assert model.update(". ~ . - x").residuals("quantile", seed=1).std() > 1.3


def test_statsmodels_names_give_statsmodels_values(mixed):
    ours = eirm.fit("count ~ half + ses", mixed, family=sm.families.Poisson())
    theirs = smf.glm("count ~ half + ses", mixed, family=sm.families.Poisson()).fit(tol=1e-12)
    assert_allclose(ours.fittedvalues, theirs.fittedvalues, atol=1e-6)
    assert_allclose(ours.resid, theirs.resid_response, atol=1e-6)
    frames = [model.t_test("ses = 0.5, Intercept").summary_frame() for model in (ours, theirs)]
    assert_allclose(*frames, atol=1e-4)
    cells = summary_col([ours, theirs], stars=True, include_r2=False).tables[0]
    assert cells.iloc[:, 0].tolist() == cells.iloc[:, 1].tolist()
    with pytest.raises(OptionError, match="'gaussian'"):
        ours.update(family=sm.families.Gaussian())
    with pytest.raises(OptionError, match="Give one"):
        ours.update(family=sm.families.Binomial(), link="probit")


def test_maketables_reads_a_result(mixed):
    model = eirm.fit("y ~ ses + (1|id)", mixed)
    text = maketables.ETable([model], model_stats=["N", "ll"]).df.to_string()
    for words in (f"{model.params['ses']:.3f}", f"({model.bse['ses']:.3f})", f"{model.llf:.3f}"):
        assert words in text


def test_the_model_table_keeps_text_as_text(mixed):
    mixed["group"] = mixed["group"].replace("M", "<b>50%_$")
    small = eirm.fit("y ~ group + (1|id)", mixed)
    large = small.update(". ~ . + ses")
    table = eirm.model_table({"A & B": small, "<i>": large})
    rows = ["Intercept", "group[T.F]", "ses", "sd(Intercept|id)"]
    assert table.table.index[:8:2].tolist() == rows
    assert table.table.iloc[5].tolist() == ["", f"({large.bse['ses']:.3f})"]
    assert table.table.loc["AIC", "<i>"] == f"{large.aic:,.1f}"
    both = eirm.model_table(small.update("y ~ 0 + group"), large, names=["A & B", "<i>"])
    assert "<i>" not in both.to_html()
    assert r"group[\textless{}b\textgreater{}50\%\_\$]" in both.to_latex()
    assert r"A \& B" in both.to_latex()
    assert "Intercept" not in eirm.model_table([small, large], terms="ses").table.index


@pytest.mark.parametrize(
    ("argument", "ours"),
    [("nAGQ", "nagq="), ("weights", "cbind"), ("offset", r"offset\("), ("contrasts", r"C\(")],
)
def test_lme4_arguments_show_our_spelling(mixed, argument, ours):
    with pytest.raises(OptionError, match=ours):
        eirm.fit("y ~ half + (1|id)", mixed, **{argument: 1})


def test_quantile_residuals_draw_nested_effects_jointly():
    rng = np.random.default_rng(1)
    rows = np.arange(6000)
    frame = pd.DataFrame({"id": rows // 6, "testlet": rows // 3 % 2})
    eta = 2 + rng.normal(size=1000)[rows // 6] + rng.normal(size=2000)[rows // 3]
    frame["y"] = rng.poisson(np.exp(eta))
    model = eirm.fit("y ~ 1 + (1|id/testlet)", frame, family="poisson", nagq=1)
    assert model.residuals("quantile", seed=1).std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("terms", "rest", "options"),
    [
        ("0 + item:step", "step", {"family": "cumulative", "discrimination": "1"}),
        ("0 + step:item", "step", {"family": "adjacent"}),
        ("item + item:step", "item + step", {"family": "cumulative"}),
    ],
)
def test_a_model_without_a_term_keeps_its_steps(mixed, terms, rest, options):
    whole, smaller = (eirm.fit(f"score ~ {t} + (1|id)", mixed, **options) for t in (terms, rest))
    row, by_refit = whole.drop1().table.iloc[-1], eirm.anova(smaller, whole).table.iloc[-1]
    assert row["statistic"] == pytest.approx(by_refit["statistic"], abs=1e-3)
    assert row["df"] == by_refit["df"] == whole.wald_test_terms().loc[row.name, "df"]
    assert np.isfinite(smaller.drop1().table["aic"]).all()
