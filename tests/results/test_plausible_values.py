"""Plausible values against dense grids, posterior means and simulated truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import eirm

EASINESS = np.linspace(-1.2, 1.2, 6)


def long_frame(ability, rng, easiness=EASINESS, slope=1.0, **persons):
    """Simulate responses; `ability` is (persons,) or (persons, items)."""
    eta = easiness + slope * ability.reshape(len(ability), -1)
    who, item = np.indices(eta.shape).reshape(2, -1)
    y = (eta + rng.logistic(size=eta.shape) > 0).ravel() * 1
    columns = {name: values[who] for name, values in persons.items()}
    return pd.DataFrame({"id": who, "item": pd.Categorical(item), "y": y, **columns})


@pytest.fixture(scope="module")
def verbal():
    long = eirm.datasets.verbal_aggression()
    return long.assign(school=pd.factorize(long["id"])[0] // 8)


def test_they_recover_group_means_and_variances_where_eaps_do_not():
    rng = np.random.default_rng(1)
    group = np.arange(20_000) % 2
    ability = np.where(group, 0.6, 0) + np.where(group, 1.5, 1) * rng.normal(size=len(group))
    long = long_frame(ability, rng, group=group)
    model = eirm.fit("y ~ 0 + item + group + (1|id)", long, spread="group")

    def describe(values):
        by_group = pd.Series(np.asarray(values)).groupby(group)
        return np.array([*by_group.mean(), *by_group.var(), np.mean(values > 2)])

    truth, values = describe(ability), model.plausible_values(20, seed=1)
    drawn = np.array([describe(values[name]) for name in values])
    # The true abilities are one more draw from the same posterior, so each standardized
    # difference follows Student's law. Together the five are held to the 1% level.
    errors = drawn.std(axis=0, ddof=1)
    assert (np.abs(drawn.mean(axis=0) - truth) < stats.t.isf(0.001, 19) * errors).all()
    assert (errors < [0.03, 0.03, 0.06, 0.12, 0.006]).all()
    assert (describe(model.abilities()["ability"])[2:4] < 0.8 * truth[2:4]).all()
    # EAPs from a model without the groups also shrink the gap between them.
    blind = describe(eirm.fit("y ~ 0 + item + (1|id)", long).abilities()["ability"])
    assert blind[1] - blind[0] < 0.7 * (truth[1] - truth[0])


def test_they_recover_them_in_two_dimensions():
    rng = np.random.default_rng(3)
    group = np.arange(4000) % 2
    ability = rng.normal(size=(len(group), 2)) @ [[1, 0.6], [0, 1.1]] + np.outer(group, [0.6, -0.4])
    long = long_frame(ability.repeat(4, axis=1), rng, np.tile(EASINESS[1:5], 2), group=group)
    long["domain"] = np.where(long["item"].astype(int) < 4, "a", "b")
    model = eirm.fit("y ~ 0 + item + domain:group + (0 + domain|id)", long)

    def describe(values):
        by_group = pd.DataFrame(np.asarray(values)).groupby(group)
        return np.ravel([by_group.mean(), by_group.var()])

    truth, values = describe(ability), model.plausible_values(20, seed=1)
    drawn = np.array([describe(values[f"pv{k}"]) for k in range(1, 21)])
    errors = drawn.std(axis=0, ddof=1)
    assert (np.abs(drawn.mean(axis=0) - truth) < stats.t.isf(0.001, 19) * errors).all()
    assert (errors < np.repeat([0.06, 0.2], 4)).all()
    assert (describe(model.abilities()["ability"])[4:] < 0.65 * truth[4:]).all()


def test_the_draws_follow_a_posterior_that_is_far_from_normal():
    """With guessing, one right answer to a hard item gives two modes."""
    easiness, slope = np.array([-5.0, -5, -5]), np.array([4.0, 4, 4])
    held = {f"item[{k}]": easiness[k] for k in range(3)}
    held |= {f"discrimination:item[{k}]": slope[k] for k in range(3)} | {"sd(id)": 1.0}
    rng = np.random.default_rng(2)
    long = long_frame(rng.normal(size=200) + 1, rng, easiness, slope)
    model = eirm.fit(
        "y ~ 0 + item + (1|id)", long, discrimination="0 + item", guessing=0.2, fixed=held
    )
    known = replace(model.fitted, covariance=0 * model.fitted.covariance)
    new = long_frame(np.zeros(10_000), rng, easiness).assign(y=np.tile([1, 1, 0], 10_000))
    values = replace(model, fitted=known).plausible_values(2, seed=2, data=new)
    grid = np.linspace(-8, 8, 4001)
    right = 0.2 + 0.8 * special.expit(-5 + 4 * grid)
    density = right**2 * (1 - right) * stats.norm.pdf(grid)
    cdf = np.cumsum(density) / density.sum()
    for name in values:
        assert stats.kstest(values[name], lambda x: np.interp(x, grid, cdf)).pvalue > 0.01
    assert stats.normaltest(values["pv1"]).pvalue < 1e-20
    assert abs(values.corr().iloc[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("r2 ~ 0 + item + Gender + (1|id)", {}),
        ("r2 ~ 0 + item + Gender + (0 + mode|id)", {}),
        ("r2 ~ 0 + Gender + item + (1|id)", {}),
        ("r2 ~ 0 + item + mode:dummy(Gender, 'M') + (0 + mode|id)", {}),
        ("r2 ~ 1 + Gender + (1|id) + (1|item)", {}),
        ("r2 ~ 0 + item + (1|id) + (1|school)", {}),
        ("r2 ~ 0 + item + (1|id) + (1|id:btype)", {}),
        ("resp ~ 0 + item:step + Gender + (1|id)", {"family": "adjacent"}),
        ("resp ~ 0 + item:step + (1|id)", {"family": "cumulative", "discrimination": "btype"}),
    ],
)
def test_their_moments_are_those_of_the_abilities(verbal, formula, options):
    model, n = eirm.fit(formula, verbal, **options), 40
    values, scores = model.plausible_values(n, seed=3), model.abilities()
    assert values.index.equals(scores.index)
    draws = values.to_numpy().reshape(len(values), n, -1)
    eap, se = (scores[name].to_numpy().reshape(len(values), -1) for name in ("ability", "se"))
    z = (draws.mean(axis=1) - eap) / se * np.sqrt(n)
    assert_allclose(z.mean(axis=0), 0, atol=0.5)
    assert_allclose(z.std(axis=0), 1, atol=0.15)
    assert_allclose((draws.std(axis=1, ddof=1) / se).mean(axis=0), 1, atol=0.05)


def test_a_preset_draws_for_fitted_and_new_persons():
    exam = eirm.simulate(2000, 8, model="3pl", gap=0.5, seed=1)
    model = eirm.fit_irt(exam, "3pl", group="group", reference="reference")
    for data in (None, exam.select(persons=np.arange(300))):
        values, scores = model.plausible_values(20, seed=1, data=data), model.abilities(data=data)
        z = (values.mean(axis=1) - scores["ability"]) / scores["se"] * np.sqrt(20)
        assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.2)


def test_a_group_difference_varies_between_draws_as_its_coefficient_allows(verbal):
    """The draws' variance is the coefficient's less that of a difference of known abilities."""
    model = eirm.fit("r2 ~ 0 + item + Gender + (1|id)", verbal[verbal["item"].str.contains("S1W")])
    values = model.plausible_values(400, seed=4)
    male = verbal.groupby("id", observed=True)["Gender"].first().reindex(values.index) == "M"
    gaps = values[male].mean() - values[~male].mean()
    complete = model.fitted.variances["id"].factor.item() ** 2 * (
        1 / male.sum() + 1 / (~male).sum()
    )
    assert gaps.var() == pytest.approx(model.bse.iloc[-1] ** 2 - complete, rel=0.2)


def test_they_recover_a_latent_correlation_and_the_share_of_schools():
    rng = np.random.default_rng(5)
    ability = rng.multivariate_normal([0, 0], [[1.5, 1.05], [1.05, 1.5]], 3000)
    long = long_frame(ability.repeat(6, axis=1), rng, np.tile(EASINESS, 2))
    long["domain"] = np.where(long["item"].astype(int) < 6, "a", "b")
    values = eirm.fit("y ~ 0 + item + (0 + domain|id)", long).plausible_values(5, seed=5)
    pooled = eirm.pool(lambda d: d["domain[a]"].corr(d["domain[b]"]), values)
    assert pooled["ci_low"].item() < np.corrcoef(ability.T)[0, 1] < pooled["ci_high"].item()

    school = np.arange(3000) // 15
    ability = rng.normal(size=3000) + 0.7 * rng.normal(size=200)[school]
    model = eirm.fit("y ~ 0 + item + (1|id) + (1|school)", long_frame(ability, rng, school=school))
    between = model.plausible_values(10, seed=5).groupby(school).mean().var().mean()
    assert between == pytest.approx(pd.Series(ability).groupby(school).mean().var(), rel=0.12)


def test_a_new_school_adds_its_variance_to_the_prior(verbal):
    model = eirm.fit("r2 ~ 0 + item + (1|id) + (1|school)", verbal.assign(school=verbal["Anger"]))
    item = verbal["item"].iloc[0]
    new = pd.DataFrame({"id": range(4000), "item": item, "r2": "Y", "school": -1})
    sd = np.hypot(*(own.factor.item() for own in model.fitted.variances.values()))
    grid = np.linspace(-9, 9, 901)
    mass = special.expit(model.params[f"item[{item}]"] + grid) * stats.norm.pdf(grid, 0, sd)
    values = model.plausible_values(30, seed=6, data=new).to_numpy()
    assert values.mean() == pytest.approx(grid @ mass / mass.sum(), abs=0.04)
    assert values.var() == pytest.approx(np.cov(grid, aweights=mass, ddof=0), rel=0.06)


def test_a_distant_origin_of_a_covariate_adds_no_noise(verbal):
    def spread_of_draws(data):
        model = eirm.fit("r2 ~ 0 + item + Anger + (1|id)", data, discrimination="0 + item")
        values = model.plausible_values(40, seed=7)
        return (values - values.mean()).std(axis=1).mean()

    distant = spread_of_draws(verbal.assign(Anger=verbal["Anger"] + 2000))
    assert distant == pytest.approx(spread_of_draws(verbal), rel=0.05)


def test_a_seed_repeats_them_and_bad_counts_are_refused(verbal):
    model = eirm.fit("r2 ~ 0 + item + (1|id)", verbal)
    values = model.plausible_values(3, seed=8)
    assert values.equals(model.plausible_values(3, seed=8))
    assert not values.equals(model.plausible_values(3, seed=9))
    for n in (0, 2.5, 10**6):
        with pytest.raises(eirm.EirmError, match="plausible values"):
            model.plausible_values(n)
    with pytest.raises(eirm.OptionError, match="no random effect for persons"):
        eirm.fit("r2 ~ 0 + item", verbal).plausible_values()
