import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from eirm import OptionError
from eirm.inference.scoring import AbilityTerms, ability_table, score_persons


def rasch(difficulties, scores):
    seen, right = scores >= 0, scores == 1

    def log_likelihood(abilities):
        eta = abilities[..., None] - difficulties
        return (special.log_expit(np.where(right, eta, -eta)) * seen).sum(axis=-1)

    def terms(abilities):
        eta = abilities[..., None] - difficulties
        p, q = special.expit(eta), special.expit(-eta)
        parts = right - p, p * q, p * q, p * q * (q - p)
        return AbilityTerms(*((part * seen).sum(axis=-1) for part in parts))

    return log_likelihood, terms


def patterns(n_items):
    totals = np.unique(np.linspace(0, n_items, 6).astype(int))
    return (np.arange(n_items) < totals[:, None]).astype(int)


@pytest.mark.parametrize(("n_items", "sd"), [(5, 6.0), (1, 15.0), (20, 1.0), (300, 2), (8, 0.01)])
def test_eap_and_map_match_a_dense_grid(n_items, sd):
    scores = patterns(n_items)
    log_likelihood, terms = rasch(np.linspace(-2, 2, n_items), scores)
    mean, sds = np.full(len(scores), 0.3), np.full(len(scores), sd)
    grid = 0.3 + sd * np.linspace(-9, 9, 801)[:, None]
    log = log_likelihood(grid) - 0.5 * ((grid - 0.3) / sd) ** 2
    weights = special.softmax(log, axis=0)
    expected = (weights * grid).sum(axis=0)
    eap = score_persons(log_likelihood, terms, mean, sds)
    assert eap.ability == pytest.approx(expected, abs=1e-6)
    assert eap.se**2 == pytest.approx((weights * (grid - expected) ** 2).sum(axis=0), rel=1e-6)
    mode = score_persons(log_likelihood, terms, mean, sds, "MAP").ability
    assert terms(mode[None]).score[0] == pytest.approx((mode - 0.3) / sd**2, abs=1e-7)


def test_wle_of_equal_items_adds_a_half_to_each_count():
    scores = patterns(5)
    wle = score_persons(*rasch(np.zeros(5), scores), np.zeros(6), np.zeros(6), "wle")
    p = (scores.sum(axis=1) + 0.5) / 6
    assert wle.ability == pytest.approx(special.logit(p), abs=1e-8)
    assert wle.se == pytest.approx((5 * p * (1 - p)) ** -0.5)


def test_wle_maximizes_the_weighted_likelihood():
    log_likelihood, terms = rasch(np.linspace(4, 9, 7), np.ones((1, 7)))

    def loss(ability):
        at = np.array([[ability]])
        return -(log_likelihood(at) + np.log(terms(at).expected) / 2).item()

    best = optimize.minimize_scalar(loss, bracket=(5, 12)).x
    assert score_persons(
        log_likelihood, terms, np.zeros(1), np.ones(1), "wle"
    ).ability == pytest.approx(best)


@pytest.mark.parametrize("method", ["eap", "map"])
def test_no_responses_or_no_variance_gives_the_prior(method):
    log_likelihood, terms = rasch(np.zeros(2), np.array([[-1, -1], [1, 1]]))
    scores = score_persons(
        log_likelihood, terms, np.array([0.5, -1.0]), np.array([2.0, 0.0]), method
    )
    assert (list(scores.ability), list(scores.se)) == ([0.5, -1.0], [2.0, 0.0])


def test_wle_is_missing_without_responses():
    log_likelihood, terms = rasch(np.zeros(2), np.array([[-1, -1], [1, 1]]))
    scores = score_persons(log_likelihood, terms, np.zeros(2), np.ones(2), "wle")
    assert list(np.isnan(scores.ability)) == list(np.isnan(scores.se)) == [True, False]
    with pytest.raises(OptionError, match="'eap'"):
        score_persons(log_likelihood, terms, np.zeros(2), np.ones(2), "mle")


@pytest.mark.parametrize("method", ["eap", "wle"])
def test_cells_and_weights_give_the_same_reliability(method):
    scores = score_persons(*rasch(np.zeros(5), patterns(5)), np.zeros(6), np.ones(6), method)
    counts = np.array([1, 2, 3, 4, 2, 5])
    table = ability_table(scores, pd.RangeIndex(17), cell=np.repeat(np.arange(6), counts))
    weighted = ability_table(scores, pd.RangeIndex(6), weights=counts)
    variance, error = table.ability.var(ddof=0), (table.se**2).mean()
    expected = 1 - error / variance if method == "wle" else variance / (variance + error)
    assert table.attrs["reliability"] == pytest.approx(expected)
    assert weighted.attrs["reliability"] == pytest.approx(expected)
