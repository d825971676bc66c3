"""What follows a fit, for models with discrimination, guessing and spread."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import eirm

FORMULA = "response ~ 0 + item + group + (1|person)"


@pytest.fixture(scope="module")
def long():
    rng = np.random.default_rng(4)
    person, item = np.divmod(np.arange(9000), 6)
    ability = rng.normal(size=1500) * np.tile([1, 1.4], 750) + np.tile([0, 0.5], 750)
    eta = np.linspace(-1, 1, 6)[item] + np.tile([0.9, 1.8], 3)[item] * ability[person]
    return pd.DataFrame(
        {
            "person": person,
            "item": np.array(list("abcdef"))[item],
            "half": np.array(["x", "y"])[item % 2],
            "group": np.array(["F", "M"])[person % 2],
            "noise": rng.normal(size=1500)[person],
            "response": (rng.random(9000) < 0.2 + 0.8 * special.expit(eta)).astype(int),
        }
    )


@pytest.fixture(scope="module")
def model(long):
    options = {"discrimination": "0 + half", "guessing": "1", "spread": "group", "priors": None}
    return eirm.fit(FORMULA, long, **options)


def curve(params, item, group, u):
    half, male = "xy"["abcdef".index(item) % 2], group == "M"
    ability = male * params["group[T.M]"] + np.exp(male * params["spread:group[T.M]"]) * u
    eta = params[f"item[{item}]"] + params[f"discrimination:half[{half}]"] * ability
    guessing = special.expit(params["guessing:Intercept"])
    return guessing + (1 - guessing) * special.expit(eta)


def rates(params):
    nodes, weights = np.polynomial.hermite_e.hermegauss(81)
    by_item = [[curve(params, item, group, nodes) for item in "abcdef"] for group in "FM"]
    return np.mean(by_item, axis=1) @ weights / weights.sum()


def test_rates_and_their_errors_match_the_written_out_model(model):
    steps = 1e-5 * np.eye(len(model.params))
    jacobian = (
        np.transpose([rates(model.params + h) - rates(model.params - h) for h in steps]) / 2e-5
    )
    means = model.marginal_means("group", scale="response", effects="marginal")
    assert_allclose(means.table["estimate"], rates(model.params), atol=1e-7)
    assert_allclose(means.covariance, jacobian @ model.cov_params().to_numpy() @ jacobian.T, 1e-4)
    effect = model.marginal_effects("group").table
    assert_allclose(effect["se"], means.pairs().table["se"], rtol=1e-6)


def test_predictions_at_zero_and_at_the_modes(model, long):
    row = long.iloc[[9]]
    assert model.predict(row, effects="zero").item() == pytest.approx(
        curve(model.params, "d", "M", 0)
    )
    u = model.ranef()["person"].iloc[1, 0] / np.exp(model.params["spread:group[T.M]"])
    table = model.predict(row, interval=0.95)
    assert table["estimate"].item() == pytest.approx(curve(model.params, "d", "M", u))
    assert_allclose(table, model.predict(interval=0.95).iloc[[9]])


def test_simulated_responses_have_the_predicted_rates(model, long):
    cells = [long["item"], long["group"]]
    drawn = model.simulate(20, seed=1).mean(axis=1).groupby(cells).mean()
    assert_allclose(drawn, model.predict(effects="marginal").groupby(cells).mean(), atol=0.015)
    assert stats.kstest(model.residuals("quantile", seed=1), "norm").pvalue > 0.01


def test_terms_of_every_predictor_are_tested(model):
    table = model.wald_test_terms()
    assert table["df"].to_dict() == {
        "item": 5,
        "group": 1,
        "discrimination:half": 1,
        "spread:group": 1,
    }
    equal = model.wald_test("discrimination:half[x] = discrimination:half[y]")
    assert table.loc["discrimination:half", "statistic"] == pytest.approx(equal.statistic)
    test = eirm.anova(model.update(discrimination=None), model).tests[0]
    dropped = model.drop1("discrimination:half").table["statistic"].iloc[1]
    assert (test.df, test.statistic) == (1, pytest.approx(dropped, abs=1e-3))


def test_two_spellings_of_a_spread_agree(long):
    by_spread = eirm.fit(FORMULA, long, spread="group")
    by_terms = eirm.fit("response ~ 0 + item + group + diag(0 + group|person)", long)
    assert_allclose(by_spread.r_squared(), by_terms.r_squared(), atol=1e-4)
    assert_allclose(
        *(m.predict(interval=0.9).iloc[:12, 0] for m in (by_spread, by_terms)), atol=1e-4
    )
    ends = [
        m.varcorr(method="profile").loc[0, ["ci_low", "ci_high"]].tolist()
        for m in (by_spread, by_terms)
    ]
    assert_allclose(*ends, atol=1e-3)
    assert by_spread.spaces.outside(by_terms.spaces) == []
    assert by_terms.spaces.outside(by_spread.spaces) == []


@pytest.mark.parametrize(
    ("small", "large", "lacking"),
    [
        ({}, {"discrimination": "0 + item"}, []),
        ({"discrimination": "half"}, {"discrimination": "0 + item"}, []),
        ({"discrimination": "0 + item"}, {"discrimination": "half"}, ["discrimination"]),
        ({"guessing": 0.2}, {"guessing": "1", "priors": None}, []),
        ({}, {"guessing": 0.2}, ["guessing"]),
        ({"guessing": 0.2}, {"discrimination": "half"}, ["guessing"]),
        ({"spread": "group"}, {"discrimination": "half"}, ["random effects"]),
        ({"spread": "noise"}, {"spread": "noise + group"}, []),
        ({"spread": "noise"}, {}, ["spread by a covariate"]),
        ({"fixed": {"group[T.M]": 0.3}}, {}, []),
        ({}, {"fixed": {"group[T.M]": 0.3}}, ["fixed effects"]),
    ],
)
def test_nesting(long, small, large, lacking):
    inner, outer = (eirm.fit(FORMULA, long[:3000], **options).spaces for options in (small, large))
    assert inner.outside(outer) == lacking


def test_a_held_term_has_no_test(long):
    model = eirm.fit(FORMULA, long, fixed={"group[T.M]": 0.3})
    assert model.wald_test_terms()["status"].tolist() == ["ok", "fixed"]
    assert model.drop1().table.index.tolist() == ["<none>", "item"]


@pytest.mark.parametrize("method", ["parametric", "cluster"])
def test_the_bootstrap_refits_the_same_model(long, method):
    model = eirm.fit(FORMULA, long, discrimination="0 + half")
    draws = model.bootstrap(4, method=method, seed=1).draws[model.params.index]
    assert ((draws - model.params).abs() < 4.5 * model.bse).all(axis=None)
    assert (draws.std() > 0).all()


def test_a_comparison_allows_for_the_priors_as_in_fit_irt():
    exam = eirm.simulate(400, 6, model="3pl", seed=1)
    formula, slopes = "response ~ 0 + item + (1|person)", {"discrimination": "0 + item"}
    plain = eirm.fit(formula, exam, **slopes)
    guessed = eirm.fit(formula, exam, guessing="0 + item", **slopes)
    preset = eirm.fit_irt(exam, "3pl").likelihood
    assert guessed.likelihood.priors == preset.priors
    assert guessed.likelihood.log_prior == pytest.approx(preset.log_prior, abs=1e-2)
    comparison = eirm.anova(plain, guessed)
    assert comparison.tests == (None,)
    assert "different priors" in comparison.notes[0]


def test_the_profile_of_an_sd_allows_for_the_priors():
    exam, formula = eirm.simulate(300, 6, seed=1), "response ~ 0 + item + (1|person)"
    model = eirm.fit(formula, exam, priors={"b": (0, 0.2)})
    for end in model.varcorr(method="profile").loc[0, ["ci_low", "ci_high"]]:
        held = model.update(fixed={"sd(person)": end}).likelihood
        loss = model.llf + model.likelihood.log_prior - held.llf - held.log_prior
        assert 2 * loss == pytest.approx(3.8415, abs=0.01)
