"""Each family against scipy.stats, finite differences and its own plain path."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from eirm.errors import OptionError
from eirm.families import ABSENT, Adjacent, Binomial, Cumulative, Family, Poisson, get_family

DISTRIBUTIONS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
FAMILIES = [kind(link) for kind in (Binomial, Poisson, Adjacent, Cumulative) for link in kind.links]
every_family = pytest.mark.parametrize("family", FAMILIES, ids=repr)
every_link = pytest.mark.parametrize("link", DISTRIBUTIONS)


def rows(family, shape=(60,), most_trials=3, seed=0):
    """Fractional responses with padding and, for ordered scores, absent steps."""
    rng = np.random.default_rng(seed)
    steps = 4 if family.ordinal else 1
    eta = rng.normal(1, 1, shape) - rng.uniform(0.2, 1.2, (steps, *shape)).cumsum(axis=0)
    trials = rng.integers(0, most_trials + 1, shape).astype(float)
    y = trials * rng.uniform(0.4, 1, eta.shape).cumprod(axis=0)
    absent = np.less_equal.outer(-np.arange(steps), -rng.integers(1, 6, shape))
    return np.where(absent, ABSENT + rng.normal(size=eta.shape), eta), y * ~absent, trials


def slope(function, eta, direction=1.0, step=1e-5):
    return (function(eta + step * direction) - function(eta - step * direction)) / (2 * step)


def chances(family, eta):
    """Each outcome's probability (outcomes, rows), from scipy.stats."""
    if family.name == "poisson":
        return stats.poisson.pmf(np.arange(150)[:, None], np.exp(eta))
    if family.name == "adjacent":
        return special.softmax(np.vstack([0 * eta[0], eta]).cumsum(axis=0), axis=0)
    return -np.diff(DISTRIBUTIONS[family.link].cdf(eta), axis=0, prepend=1, append=0)


@every_family
def test_loglik_is_the_log_probability(family):
    eta = rows(family)[0]
    for outcome, chance in enumerate(chances(family, eta)[:5]):
        reached = outcome > np.arange(len(eta))[:, None] if family.ordinal else outcome
        y, trials = reached * np.ones_like(eta), np.ones(eta.shape[1])
        value = family.loglik(eta, y, trials) + family.constant(y, trials)
        assert_allclose(np.exp(value), chance, atol=1e-14)


@every_link
def test_binomial_counts(link):
    eta, y, trials = np.array([[-1.0, 0.3, 1.2]]), np.array([[0.0, 4, 7]]), np.array([2.0, 9, 7])
    value = Binomial(link).loglik(eta, y, trials) + Binomial(link).constant(y, trials)
    assert_allclose(value, stats.binom.logpmf(y, trials, DISTRIBUTIONS[link].cdf(eta))[0])


@every_family
def test_derivatives_match_differences(family):
    eta, y, trials = rows(family)
    exact, information = family.derivatives(eta, y, trials), family.information(eta, y, trials)

    def score(eta):
        return family.derivatives(eta, y, trials).score

    for step, direction in enumerate(np.eye(len(eta))[..., None]):
        difference = slope(lambda eta: family.loglik(eta, y, trials), eta, direction)
        assert_allclose(exact.score[step], difference, atol=1e-7)
        assert_allclose(information[step], -slope(score, eta, direction), atol=1e-6)
    assert_allclose(exact.weight, -slope(score, eta), atol=1e-7)
    difference = slope(lambda eta: family.derivatives(eta, y, trials).weight, eta)
    assert_allclose(exact.slope, difference, atol=1e-7)


@every_family
def test_mean_and_fisher_are_sums_over_outcomes(family):
    eta = rows(family)[0]
    chance = chances(family, eta)
    assert_allclose(family.mean(eta).sum(axis=0), np.arange(len(chance)) @ chance)
    first = slope(lambda eta: chances(family, eta), eta, step=1e-4)
    second = slope(
        lambda eta: slope(lambda eta: chances(family, eta), eta, step=1e-4), eta, 1, 1e-4
    )
    ratio = first / np.maximum(chance, 1e-14)
    expected = (ratio * first).sum(axis=0), (ratio * second).sum(axis=0)
    assert_allclose(family.fisher(eta), expected, rtol=1e-5, atol=1e-6)


@every_family
@pytest.mark.parametrize("most_trials", [1, 3])
@pytest.mark.parametrize("shift_rows", [1, 40])
@pytest.mark.parametrize("reach", [2, 40, 700])
def test_at_nodes_matches_the_plain_path(family, most_trials, shift_rows, reach):
    base, y, trials = rows(family, (40, 1, 6), most_trials)
    shift = np.linspace(-reach, reach, 5)[:, None] + np.linspace(0, 1, shift_rows)[:, None, None]
    shift = shift + np.linspace(0, 1, 6)
    plain = Family.at_nodes(family, base, shift, y, trials)
    for fast, expected in zip(family.at_nodes(base, shift, y, trials), plain, strict=True):
        assert fast.shape == expected.shape
        assert np.isfinite(fast).all()
        assert_allclose(fast, expected, rtol=1e-9, atol=1e-9)


@every_family
@pytest.mark.parametrize("shift", [-800, -300, -40, 40, 300, 800])
def test_far_tails_are_finite_and_concave(family, shift):
    eta, y, trials = rows(family)
    eta += shift
    derivatives = family.derivatives(eta, y, trials)
    for result in (
        family.loglik(eta, y, trials),
        derivatives,
        family.fisher(eta),
        family.mean(eta),
    ):
        assert np.isfinite(result).all()
    assert derivatives.weight.sum(axis=0).min() > -1e-12
    if abs(shift) < 500:
        difference = slope(lambda eta: family.loglik(eta, y, trials), eta)
        assert_allclose(derivatives.score.sum(axis=0), difference, rtol=1e-6, atol=1e-7)


@every_link
@pytest.mark.parametrize("shift", [-300.0, 300.0])
def test_far_tails_match_scipy(link, shift):
    eta, distribution = shift + np.array([[0.5], [-0.5]]), DISTRIBUTIONS[link]
    tails = distribution.logcdf(eta[:, 0]) if shift < 0 else distribution.logsf(eta[::-1, 0])
    middle = Cumulative(link).loglik(eta, np.array([[1.0], [0.0]]), np.ones(1))
    assert_allclose(middle, special.logsumexp(tails, b=[1, -1]), rtol=1e-12)
    rare = Binomial(link).loglik(eta.T, np.full((1, 2), shift < 0, dtype=float), np.ones(2))
    assert_allclose(np.sort(rare), np.sort(tails), rtol=1e-12)


@every_family
def test_padding_adds_nothing(family):
    eta, y, trials = rows(family, most_trials=0)
    for method in (family.loglik, family.derivatives, family.information):
        assert not np.any(method(eta, y, trials))
    assert not family.constant(y, trials).any()


@every_link
def test_disordered_thresholds_are_impossible(link):
    family = Cumulative(link)
    eta = np.array([[0.0, 0, 0, 0, 0], [1, 1, 0, 0, 1]])
    y, trials = np.array([[1.0, 0, 1, 0, 0], [0, 0, 0, 0, 0]]), np.array([1.0, 1, 1, 1, 0])
    impossible = [True, True, True, False, False]
    assert list(family.loglik(eta, y, trials) == -np.inf) == impossible
    assert np.isfinite(family.derivatives(eta, y, trials)).all()
    loglik, score, information = family.at_nodes(
        eta[:, None, None], np.zeros((1, 1, 5)), y[:, None, None], trials[None, None]
    )
    assert list(loglik[0] == -np.inf) == impossible
    assert np.isfinite(score).all()
    assert np.isfinite(information).all()


@every_family
def test_start_inverts_the_mean_and_stays_finite(family):
    eta = np.array([[0.8], [-0.1], [-1.0]])[: 3 if family.ordinal else 1]
    assert_allclose(family.start(1e7 * family.mean(eta), np.array([1e7])), eta, atol=1e-5)
    y, trials = np.array([0.0, 5, 0]) + 0 * eta, np.array([5.0, 5, 0])
    assert np.isfinite(family.loglik(family.start(y, trials), y, trials)).all()


@every_family
def test_draws_follow_the_distribution(family):
    eta = np.array([[0.8], [-0.1], [ABSENT]])[: 3 if family.ordinal else 1]
    rng, chance = np.random.default_rng(1), chances(family, eta)[:, 0]
    drawn = family.draw(np.repeat(eta, 20_000, axis=1), np.ones(20_000), rng).astype(int)
    assert_allclose(np.bincount(drawn, minlength=len(chance)) / 20_000, chance, atol=0.012)
    assert_allclose(family.draw(eta, np.array([1e6]), rng) / 1e6, family.mean(eta).sum(), rtol=0.01)


def test_get_family():
    assert get_family("binomial") == Binomial("logit")
    assert pickle.loads(pickle.dumps(get_family("cumulative", "probit"))) == Cumulative("probit")
    assert [family.canonical for family in FAMILIES] == [1, 0, 0, 1, 1, 0, 0, 0]
    with pytest.raises(OptionError, match="Did you mean 'binomial'"):
        get_family("Binomal")
    with pytest.raises(OptionError, match=r"poisson link 'logit'.*Choose from 'log'"):
        get_family("poisson", "logit")
