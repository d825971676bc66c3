"""Random item effects that differ by step, against importance sampling and fixed steps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import eirm

PERSONS, ITEMS, STEPS = 500, 8, 2
NODES = np.linspace(-5, 5, 31)
LOG_WEIGHTS = special.log_softmax(-(NODES**2) / 2)
NESTED = "y ~ 0 + step + (1|id) + (1|item) + (1|item:step)"


def log_probabilities(eta, family):
    """Turn predictors (..., steps) into those of the scores."""
    if family == "adjacent":
        return special.log_softmax(np.insert(eta.cumsum(axis=-1), 0, 0, axis=-1), axis=-1)
    return np.log(-np.diff(special.expit(eta), prepend=1, append=0, axis=-1))


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(3)
    easiness = [1.2, -1.2] + 0.7 * rng.normal(size=(ITEMS, 1))
    easiness = easiness + 0.35 * rng.normal(size=(ITEMS, STEPS))
    chances = np.exp(log_probabilities(rng.normal(size=(PERSONS, 1, 1)) + easiness, "adjacent"))
    scores = (rng.random((PERSONS, ITEMS, 1)) > chances.cumsum(axis=-1)).sum(axis=-1)
    person, item = np.divmod(np.arange(scores.size), ITEMS)
    return pd.DataFrame({"id": person, "item": pd.Categorical(item), "y": scores.ravel()})


@pytest.fixture(scope="module")
def model(frame):
    return eirm.fit(NESTED, frame, family="adjacent")


@pytest.fixture(scope="module")
def free(frame):
    return eirm.fit("y ~ 0 + step + (1|id) + (0 + step|item)", frame, family="adjacent")


def sampled_loglik(frame, family, steps, person_sd, step_covariance):
    """Integrate over the items' effects, whose covariance over the steps is given."""
    chosen = np.eye(STEPS + 1)[frame["y"]].reshape(PERSONS, -1)
    root = np.linalg.cholesky(step_covariance)

    def minus_log_joint(v):
        eta = steps + v.reshape(ITEMS, STEPS) @ root.T + person_sd * NODES[:, None, None]
        by_node = chosen @ log_probabilities(eta, family).reshape(len(NODES), -1).T
        return v @ v / 2 - np.log(np.exp(by_node + LOG_WEIGHTS).sum(axis=1)).sum()

    def gradient(v):
        return optimize.approx_fprime(v, minus_log_joint, 1e-6)

    size = ITEMS * STEPS
    mode = optimize.minimize(minus_log_joint, np.zeros(size), method="BFGS", tol=0.02).x
    curvature = optimize.approx_fprime(mode, gradient, 1e-3)
    scale = np.linalg.cholesky(np.linalg.inv((curvature + curvature.T) / 2))
    z = stats.qmc.MultivariateNormalQMC(np.zeros(size), seed=0).random(64)
    ratios = [u @ u / 2 - minus_log_joint(mode + scale @ u) for u in np.vstack([z, -z])]
    return special.logsumexp(ratios) - np.log(len(ratios)) + np.log(scale.diagonal()).sum()


@pytest.mark.parametrize("family", ["adjacent", "cumulative"])
def test_an_effect_for_each_step_of_each_item_matches_importance_sampling(frame, family):
    model = eirm.fit(NESTED, frame, family=family)
    variance = model.varcorr().set_index("grp")["vcov"]
    covariance = variance["item"] + variance["item:step"] * np.eye(STEPS)
    true = sampled_loglik(frame, family, model.params.to_numpy(), variance["id"] ** 0.5, covariance)
    assert model.llf == pytest.approx(true, abs=0.05)


def test_correlated_steps_match_importance_sampling_in_both_spellings(frame, model, free):
    person, first, second, both = free.varcorr()["vcov"]
    covariance = [[first, both], [both, second]]
    true = sampled_loglik(frame, "adjacent", free.params.to_numpy(), person**0.5, covariance)
    assert free.llf == pytest.approx(true, abs=0.05)
    assert free.llf > model.llf
    shuffled = frame.sample(frac=1, random_state=0)
    other = eirm.fit("y ~ step + (1|id) + (step|item)", shuffled, family="adjacent")
    assert other.llf == pytest.approx(free.llf, abs=1e-3)


def test_difficulties_and_their_errors_are_near_those_of_fixed_steps(frame, model, free):
    fixed = eirm.fit("y ~ 0 + item:step + (1|id)", frame, family="adjacent")
    theirs = fixed.difficulties()
    for ours in (model.difficulties(), free.difficulties()):
        assert (abs(ours["difficulty"] - theirs["difficulty"]) < 2 * theirs["se"]).all()
        assert (ours["se"] / theirs["se"]).between(0.7, 1.02).all()  # shrunken
    assert_allclose(model.abilities()["ability"], fixed.abilities()["ability"], atol=0.05)


def test_predictions_add_each_steps_own_effect(frame, model):
    effects = {name: own["Intercept"] for name, own in model.ranef().items()}
    row = frame.iloc[[21]]  # person 2, item 5
    expected = model.params.to_numpy() + effects["item:step"][["5:1", "5:2"]].to_numpy()
    expected += effects["id"].loc[2] + effects["item"].loc[5]
    assert_allclose(model.predict(row, scale="link").iloc[0], expected)
    with pytest.raises(eirm.EirmError, match="differ by step"):
        model.predict(row, effects="marginal")


def test_the_persons_need_an_effect(frame):
    with pytest.raises(eirm.EirmError, match="need an effect for the persons"):
        eirm.fit("y ~ step + (1|item) + (1|item:step)", frame, family="adjacent", person="id")
