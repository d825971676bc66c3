"""The members of a result, each against its definition or another program."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import eirm

FORMULA = "y ~ 0 + item + ses + (1|id)"
GRID = np.linspace(-12, 12, 2401)


@pytest.fixture
def model(mixed):
    return eirm.fit(FORMULA, mixed)


def person_logliks(frame, x, grid=GRID):
    """Each person's log-likelihood on the grid, and log prior, for x = (items, ses, SD)."""
    eta = x[np.searchsorted(list("abcdefgh"), frame["item"].to_numpy(str))][:, None] + grid
    rows = special.log_expit((2 * frame["y"].to_numpy()[:, None] - 1) * eta)
    first = np.searchsorted(frame["id"].to_numpy(), np.arange(60))
    mean = x[8] * frame["ses"].to_numpy()[first, None]
    prior = -(((grid - mean) / x[9]) ** 2) / 2 - np.log(x[9])
    return np.add.reduceat(rows, first), prior


def point(model):
    return np.append(model.params, model.varcorr()["sdcor"])


def test_abilities_match_their_definitions(model, mixed):
    x = point(model)
    loglik, prior = person_logliks(mixed, x)
    posterior = special.softmax(loglik + prior, axis=1)
    eap = posterior @ GRID
    sd = np.sqrt(posterior @ GRID**2 - eap**2)
    found = model.abilities()
    assert_allclose(found, np.c_[eap, sd], atol=1e-6)
    assert found.attrs["reliability"] == pytest.approx(eap.var() / (eap.var() + np.mean(sd**2)))
    assert_allclose(model.abilities("map")["ability"], GRID[posterior.argmax(axis=1)], atol=0.0051)
    chance = special.expit(x[mixed["item"].map("abcdefgh".index).to_numpy()][:, None] + GRID)
    information = pd.DataFrame(chance * (1 - chance)).groupby(mixed["id"]).sum().to_numpy()
    wle = GRID[(loglik + np.log(information) / 2).argmax(axis=1)]
    assert_allclose(model.abilities("wle")["ability"], wle, atol=0.0051)
    explained = model.params["ses"] * mixed.groupby("id")["ses"].first()
    assert_allclose(model.ranef()["id"]["Intercept"] + explained, model.abilities("map")["ability"])


@pytest.mark.parametrize("formula", [FORMULA, "y ~ ses + (1|school/id) + (1|item)"])
def test_new_persons_are_scored_like_fitted_ones(mixed, formula):
    model = eirm.fit(formula, mixed)
    new = mixed[mixed["id"] < 4].assign(id=lambda frame: "new" + frame["id"].astype(str))
    found = model.abilities(data=new)
    assert len(found) == 4
    assert_allclose(found["ability"], model.abilities()["ability"].iloc[:4], atol=1e-7)
    with pytest.raises(eirm.EirmError, match="'z'"):
        eirm.fit(FORMULA, mixed).abilities(data=new.assign(item="z"))


def test_abilities_by_dimension_match_a_grid(mixed):
    model = eirm.fit("y ~ 0 + half + ses + (0 + half|id)", mixed)
    (first, second, between), rows = model.varcorr()["vcov"], mixed[mixed["id"] == 7]
    grid = np.stack(np.meshgrid(*[np.linspace(-8, 8, 321)] * 2), -1).reshape(-1, 2)
    mean, half = model.params["ses"] * rows["ses"].iloc[0], (rows["half"] == "odd").to_numpy(int)
    eta = model.params.to_numpy()[half] + grid[:, half]
    prior = stats.multivariate_normal([mean] * 2, [[first, between], [between, second]])
    weight = special.log_expit((2 * rows["y"].to_numpy() - 1) * eta).sum(axis=1)
    weight = special.softmax(weight + prior.logpdf(grid))
    found = model.abilities().loc[7]
    assert_allclose(found["ability"], weight @ grid, atol=1e-6)
    assert_allclose(found["se"] ** 2, weight @ grid**2 - (weight @ grid) ** 2, atol=1e-6)


def test_ability_errors_allow_for_the_other_factors():
    """The joint curvature, formed densely here, gives the error of school plus person."""
    frame = eirm.simulate(240, 10, schools=40, school_sd=1.0, seed=1).to_long()
    model = eirm.fit("response ~ 0 + item + (1|school/person)", frame, nagq=1)
    z = np.hstack([pd.get_dummies(frame[name]).to_numpy(float) for name in ("person", "school")])
    chance, precision = model.predict().to_numpy(), 1 / model.varcorr()["vcov"].to_numpy()
    curvature = z.T @ (z * (chance * (1 - chance))[:, None]) + np.diag(precision.repeat([240, 40]))
    both = z[::10]
    expected = np.sqrt(np.diag(both @ np.linalg.solve(curvature, both.T)))
    found = model.abilities("map")["se"]
    assert_allclose(np.sort(found), np.sort(expected), rtol=1e-5)


@pytest.mark.parametrize("cluster", [None, "school"])
def test_sandwich_errors_match_numerical_scores(mixed, cluster):
    model = eirm.fit(FORMULA, mixed, person_weights="w", cluster=cluster)
    persons = mixed.groupby("id").first()
    weights = (persons["w"] / persons["w"].mean()).to_numpy()

    def each(x):
        return weights * special.logsumexp(sum(person_logliks(mixed, x, GRID[::40])), axis=1)

    def scores(x):
        return np.array([each(x + move) - each(x - move) for move in 1e-4 * np.eye(10)]).T / 2e-4

    x = point(model)
    hessian = [(scores(x + move) - scores(x - move)).sum(axis=0) for move in 1e-3 * np.eye(10)]
    bread, units = np.linalg.inv(np.array(hessian) / 2e-3), scores(x)
    assert_allclose(units.sum(axis=0), 0, atol=1e-5)
    if cluster:
        units = pd.DataFrame(units).groupby(persons["school"]).sum().to_numpy()
    expected = bread @ units.T @ units @ bread * len(units) / (len(units) - 1)
    assert_allclose([*model.bse, *model.varcorr()["se"]], np.sqrt(np.diag(expected)), rtol=1e-4)
    with pytest.raises(eirm.OptionError, match="not chi-square"):
        model.lr_test("ses")


def test_whole_weights_are_copies_of_persons(mixed):
    copies = pd.concat([mixed[mixed["w"] > k].assign(id=mixed["id"] + 100 * k) for k in range(3)])
    weighted = eirm.fit(FORMULA, mixed.assign(w=mixed["w"] * 7.5), person_weights="w")
    assert_allclose(weighted.params, eirm.fit(FORMULA, copies).params, atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        ("y ~ third + ses", sm.families.Binomial(), "logit"),
        ("count ~ third + ses", sm.families.Poisson(), "log"),
    ],
)
def test_a_model_without_random_effects_matches_statsmodels(mixed, formula, family, link):
    ours = eirm.fit(formula, mixed, family=type(family).__name__.lower(), link=link)
    theirs = smf.glm(formula, mixed, family=family).fit(tol=1e-12)
    for name in ("params", "bse", "tvalues", "pvalues", "llf", "aic"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-4, atol=1e-6)
    assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1), atol=1e-5)
    for kind in ("deviance", "pearson", "response"):
        assert_allclose(ours.residuals(kind), getattr(theirs, f"resid_{kind}"), atol=1e-5)
    hypothesis = "third[T.y] = 2 * third[T.z] + 0.1, ses = 0.3"
    expected = theirs.wald_test(hypothesis, scalar=True)
    found = ours.wald_test(hypothesis)
    assert_allclose([found.statistic, found.pvalue], [expected.statistic, expected.pvalue], 1e-4)
    expected = theirs.wald_test_terms(scalar=True).table
    assert_allclose(ours.wald_test_terms("III")["pvalue"], expected["pvalue"], rtol=1e-3)


def test_every_way_to_write_a_hypothesis(model):
    row = np.zeros(9)
    row[[0, 1]] = 1, -1
    ways = [
        "item[a] = item[b]",
        "`item[a]` - item[b]",
        ["item[a] - item[b] = 0", "2*item[b] = 2*item[a]"],
        {"item[a]": 1, "item[b]": -1},
        row,
        (row[None], [0]),
    ]
    expected = (row @ model.params) ** 2 / (row @ model.cov_params() @ row)
    for way in ways:
        test = model.wald_test(way)
        assert (test.statistic, test.df) == (pytest.approx(expected), 1)
        assert test.null == "item[a] - item[b] = 0"


@pytest.mark.parametrize(
    "hypothesis",
    ["item[z] = 0", "ses * ses", "ses =", "", "ses = 1, ses = 2", [1, 2], {"sex": 1}, None, "1/0"],
)
def test_a_bad_hypothesis_is_an_option_error(model, hypothesis):
    with pytest.raises(eirm.OptionError):
        model.wald_test(hypothesis)


@pytest.mark.parametrize("random", ["(1|id)", "(1|id) + (1|item)"])
def test_profile_matches_refits_with_an_offset(mixed, random):
    model = eirm.fit(f"y ~ half + ses + {random}", mixed)

    def loss(value):
        held = mixed.assign(held=value * mixed["ses"])
        return 2 * (model.llf - eirm.fit(f"y ~ half + offset(held) + {random}", held).llf)

    assert model.lr_test("ses").statistic == pytest.approx(loss(0), abs=1e-4)
    for end in model.conf_int(method="profile").loc["ses"]:
        assert loss(end) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_variance_errors_and_intervals(model, mixed):
    x = point(model)

    def loglik(x):
        return special.logsumexp(sum(person_logliks(mixed, x, GRID[::40])), axis=1).sum()

    def profile(sd):
        return -optimize.minimize(lambda b: -loglik(np.append(b, sd)), x[:9], tol=1e-4).fun

    bend = (2 * loglik(x) - profile(x[9] + 0.02) - profile(x[9] - 0.02)) / 0.02**2
    row = model.varcorr().iloc[0]
    assert row["se"] == pytest.approx(bend**-0.5, rel=2e-3)
    reach = 1.959964 * row["se"] / x[9]
    assert_allclose([row["ci_low"], row["ci_high"]], x[9] * np.exp([-reach, reach]))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_predictions(mixed, link):
    model = eirm.fit(FORMULA, mixed, link=link)
    inverse = {"logit": special.expit, "probit": special.ndtr}.get(link, stats.gumbel_l.cdf)
    new = pd.DataFrame({"item": ["c", "a", "a"], "ses": [1, np.nan, -2], "id": 3}, index=[9, 9, 4])
    eta = (
        model.params[["item[c]", "item[a]", "item[a]"]].to_numpy()
        + model.params["ses"] * new["ses"]
    )
    assert_allclose(model.predict(new, effects="zero", scale="link"), eta)
    assert_allclose(model.predict(new), inverse(eta + model.ranef()["id"].loc[3].item()))
    prior = special.softmax(stats.norm.logpdf(GRID, 0, model.varcorr()["sdcor"][0]))
    marginal = model.predict(new.drop(columns="id"), effects="marginal")
    assert_allclose(marginal, inverse(eta.to_numpy()[:, None] + GRID) @ prior, atol=1e-9)
    assert marginal.index.tolist() == [9, 9, 4]
    with pytest.raises(eirm.DataError, match=r"99 of 'id'.*marginal"):
        model.predict(new.assign(id=99))


def test_difficulties_are_minus_easiness_by_group(verbal):
    model = eirm.fit("r2 ~ item * Gender + (1|id)", verbal)
    table = model.difficulties()
    sums = model.contrast("Intercept + item[T.S2DoCurse] + item[T.S2DoCurse]:Gender[T.M]").iloc[0]
    assert_allclose(table.loc[("S2DoCurse", "M")], [-sums["estimate"], sums["se"]])
    assert "minus easiness" in table.attrs["note"]
    renamed = eirm.fit("r2 ~ task * Gender + (1|id)", verbal.rename(columns={"item": "task"}))
    assert_allclose(renamed.difficulties(), table)


def test_random_items_have_errors_like_fixed_ones(verbal):
    fixed = eirm.fit("r2 ~ 0 + item + (1|id)", verbal).difficulties()
    random = eirm.fit("r2 ~ btype + (1|id) + (1|item)", verbal).difficulties()
    assert_allclose(random["se"], fixed["se"], rtol=0.15)


def test_simulated_responses_have_the_marginal_rates(model):
    draws = model.simulate(400, seed=1)
    z = (draws.mean(axis=1) - model.predict(effects="marginal")) / (draws.std(axis=1) / 20)
    assert 0.85 < z.std() < 1.15
    assert abs(z.mean()) < 0.3
    assert draws.iloc[:, :2].equals(model.simulate(2, seed=1))


@pytest.mark.parametrize("method", ["parametric", "cluster"])
def test_bootstrap_errors_are_near_the_analytic_ones(method):
    model = eirm.fit("response ~ item + group + (1|person)", eirm.simulate(600, 5, seed=2))
    found = model.bootstrap(60, method=method, seed=1)
    assert_allclose(found.table["se"], [*model.bse, *model.varcorr()["se"]], rtol=0.3)
    assert found.table.index[-1] == "sd(Intercept|person)"
    assert "60 of 60 succeeded" in str(found)


def test_cluster_bootstrap_resamples_schools():
    exam = eirm.simulate(600, 4, schools=30, school_sd=1.5, seed=3)
    for formula, options in [("(1|person)", {"cluster": "school"}), ("(1|school/person)", {})]:
        model = eirm.fit(f"response ~ 1 + {formula}", exam.to_long(), **options)
        found = model.bootstrap(30, method="cluster", seed=1).table["se"]
        assert found["Intercept"] == pytest.approx(model.bse["Intercept"], rel=0.3)


def test_results_pickle_and_do_not_change(model):
    copy = pickle.loads(pickle.dumps(model))
    assert str(copy) == str(model)
    assert_allclose(copy.abilities(), model.abilities())
    before = model.params.tolist()
    params, covariance = model.params, model.cov_params()
    params.iloc[0] = covariance.iloc[0, 0] = 99
    assert (model.params.tolist(), model.bse.iloc[0]) == (before, copy.bse.iloc[0])
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.llf = 0


def test_summary_reads_like_lme4_and_escapes_labels(mixed):
    model = eirm.fit(FORMULA, mixed.replace({"item": {"a": "<script>"}}))
    text, html = str(model.summary()), model._repr_html_()
    for part in (
        "Random effects:",
        "Std.Dev.",
        "groups: id, 60",
        "Pr(>|z|)",
        f"nagq = {model.nagq}",
    ):
        assert part in text
    assert "<script>" not in html
    assert "item[&lt;script&gt;]" in html
    assert model.bic - model.bic_persons == pytest.approx(10 * np.log(len(mixed) / 60))


def test_a_simulated_exam_keeps_the_persons_properties(mixed):
    exam = eirm.simulate(eirm.fit("y ~ item + group + ses + (1|id)", mixed), seed=1)
    assert exam.person_properties.columns.tolist() == ["group", "ses", "ability"]
    assert exam.groups("group").tolist() == ["F", "M"] * 30
