"""The one-factor engine against finite differences and brute-force integration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import eirm
from eirm.estimation.optimizer import find_maximum
from eirm.estimation.problem import prepare
from eirm.estimation.start import starting_points
from eirm.families import get_family
from eirm.formula import parse
from eirm.likelihood.adaptive import Quadrature, blocks, posterior
from eirm.likelihood.adaptive.likelihood import AdaptiveLikelihood
from eirm.likelihood.adaptive.posterior import hermite_rule
from eirm.model.binding import bind
from eirm.model.observed import Long
from eirm.model.spec import ModelSpec

MODELS = [
    ("y ~ item + group + (1|id)", "binomial", "logit"),
    ("y ~ half + ses + time + (1|id)", "binomial", "probit"),
    ("cbind(hits, 3 - hits) ~ half * ses + (0 + half|id)", "binomial", "cloglog"),
    ("count ~ third + ses + offset(time / 5) + (1 + time|id)", "poisson", "log"),
    ("y ~ third + group + diag(0 + group|id)", "binomial", "logit"),
    ("score ~ 0 + half:step + ses + (0 + half|id)", "adjacent", "logit"),
    ("score ~ 0 + step + time + group + (1|id)", "cumulative", "logit"),
]


def engine_and_point(formula, frame, family="binomial", link=None):
    family = get_family(family, link)
    problem = prepare(bind(ModelSpec(parse(formula), family), frame))
    start = starting_points(problem.sample, family, problem.gram, problem.covariances)[-1]
    point = start + np.random.default_rng(0).uniform(-0.15, 0.15, len(start))
    return Quadrature(problem.sample, family, *problem.covariances), point


def central(function, point, step=1e-5):
    moves = step * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / 2 / step


@pytest.mark.parametrize("nodes", [1, 2, 5])
@pytest.mark.parametrize(("formula", "family", "link"), MODELS)
def test_gradient_is_exact_however_few_the_nodes(mixed, formula, family, link, nodes):
    engine, point = engine_and_point(formula, mixed, family, link)
    rule = hermite_rule(nodes, engine.covariance.shape[1])
    expected = central(lambda x: engine.with_adaptive_nodes(x, rule).value, point)
    assert_allclose(engine.with_adaptive_nodes(point, rule).gradient, expected, atol=2e-6)


@pytest.mark.parametrize(("formula", "family", "link"), MODELS)
def test_information_is_minus_the_hessian(mixed, formula, family, link):
    engine, point = engine_and_point(formula, mixed, family, link)
    dimensions = engine.covariance.shape[1]
    fine, laplace = hermite_rule(35, dimensions), hermite_rule(1, dimensions)
    expected = -central(lambda x: engine.with_adaptive_nodes(x, fine).gradient, point)
    assert_allclose(
        engine.with_fixed_nodes(point, fine).information, expected, atol=1e-5 * expected.max()
    )
    expected = -central(lambda x: engine.with_adaptive_nodes(x, laplace).gradient, point)
    result = engine.differenced_information(point, laplace)
    assert_allclose(result, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize(("formula", "family", "link"), MODELS)
def test_block_sizes_change_nothing(mixed, monkeypatch, formula, family, link):
    def evaluate():
        engine, point = engine_and_point(formula, mixed, family, link)
        rule = hermite_rule(9, engine.covariance.shape[1])
        exact = engine.with_adaptive_nodes(point, rule)
        return (
            exact.value,
            *exact.gradient,
            *engine.with_fixed_nodes(point, rule).information.ravel(),
        )

    whole = evaluate()
    monkeypatch.setattr(blocks, "_ENTRIES_PER_BLOCK", 100)
    monkeypatch.setattr(posterior, "_NODE_ENTRIES", 1)
    monkeypatch.setattr(posterior, "_MOST_NODE_ENTRIES", 1)
    assert_allclose(evaluate(), whole, atol=1e-7)


def brute_force(frame, eta, effect, covariance, step):
    """Sum the log integrals of a logit model on an even grid."""
    axis = np.arange(-7, 7 + step, step)
    u = np.stack(np.meshgrid(*[axis] * len(covariance)), -1).reshape(-1, len(covariance))
    b, prior = u @ np.linalg.cholesky(covariance).T, stats.norm.logpdf(u).sum(axis=1)
    total = 0
    for rows in frame.groupby("id", observed=True).indices.values():
        sign = 2 * frame["y"].to_numpy()[rows] - 1
        loglik = special.log_expit(sign * (eta[rows] + b[:, effect[rows]])).sum(axis=1)
        total += special.logsumexp(loglik + prior) + len(covariance) * np.log(step)
    return total


@pytest.mark.parametrize(("factor", "step"), [("mode", 0.2), ("btype", 0.4)])
def test_several_dimensions_match_brute_force(verbal, factor, step):
    frame = verbal[verbal["id"].isin(verbal["id"].unique()[:70]) & (verbal["situ"] == "self")]
    frame = frame.assign(y=(frame["r2"] == "Y").astype(int), id=frame["id"].astype(str))
    model = eirm.fit(f"y ~ 0 + {factor} + (0 + {factor}|id)", frame)
    table, effect = model.varcorr(), frame[factor].cat.codes.to_numpy()
    size = effect.max() + 1
    covariance = np.zeros((size, size))
    covariance[np.triu_indices(size, 1)] = table["vcov"][size:]
    covariance += covariance.T + np.diag(table["vcov"][:size] + 1e-12)
    expected = brute_force(frame, model.params.to_numpy()[effect], effect, covariance, step)
    assert model.converged
    assert model.llf == pytest.approx(expected, abs=1e-4)


def test_nodes_are_enough_for_an_sd_of_six_on_five_items():
    exam = eirm.simulate(1500, 5, sd=6.0, seed=2)
    frame = exam.to_long().rename(columns={"person": "id", "response": "y"})
    model = eirm.fit("y ~ 0 + item + (1|id)", frame)
    item, variance = frame["item"].cat.codes.to_numpy(), model.varcorr()["vcov"][0]
    expected = brute_force(frame, model.params.to_numpy()[item], 0 * item, [[variance]], 0.02)
    assert model.converged
    assert model.nagq > 31
    assert 5 < np.sqrt(variance) < 7
    assert model.llf == pytest.approx(expected, abs=1e-4)
    many = eirm.fit("y ~ 0 + item + (1|id)", frame, nagq=300)
    assert many.nagq == 300
    assert_allclose(model.params, many.params, atol=1e-4)
    assert_allclose(model.bse, many.bse, rtol=1e-3)


@pytest.mark.parametrize("nagq", [1, None])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("r2 ~ item * Gender + (1|id)", {}),
        ("r2 ~ btype + Gender + (0 + mode|id)", {}),
        ("r2 ~ btype + (1|id)", {"link": "probit"}),
        ("r2 ~ item + Gender + (1|id)", {"person_weights": "Anger"}),
        ("r2 ~ btype + Gender + (1|id)", {"cluster": "school"}),
        ("resp ~ step * btype + (1|id)", {"family": "adjacent"}),
        ("resp ~ step + btype + (1|id)", {"family": "cumulative"}),
    ],
)
def test_collapsing_changes_no_number(verbal, monkeypatch, formula, options, nagq):
    frame = verbal[verbal["item"].cat.codes % 4 == 0].assign(
        school=lambda f: f["id"].cat.codes % 40
    )
    collapsed = eirm.fit(formula, frame, nagq=nagq, **options)
    monkeypatch.setattr(Long, "cells", lambda self, canonical: self.pattern)
    plain = eirm.fit(formula, frame, nagq=nagq, **options)
    assert len(collapsed._fit.problem.sample.weights) < 0.75 * len(
        plain._fit.problem.sample.weights
    )
    assert collapsed.llf == pytest.approx(plain.llf, abs=1e-6 if nagq else 2e-5)
    assert_allclose(collapsed.params, plain.params, atol=1e-5)
    assert_allclose(collapsed.bse, plain.bse, rtol=1e-4)
    pd.testing.assert_frame_equal(collapsed.abilities(), plain.abilities(), atol=1e-5)


def test_group_variances_cost_one_dimension():
    exam = eirm.simulate(1200, 8, groups=dict.fromkeys("abcdef", 1), seed=3)
    model = eirm.fit("response ~ 0 + item + group + diag(0 + group|person)", exam)
    assert model.likelihood.n_dimensions == 1
    assert model.likelihood.n_variances == 6
    assert model.nagq > 1


@pytest.mark.parametrize(("dimensions", "method"), [(4, "Gauss-Hermite"), (7, "quasi-Monte Carlo")])
def test_many_dimensions_match_the_product_of_their_integrals(dimensions, method):
    """Independent abilities are separate models, which the rule in all dimensions cannot know."""
    rng = np.random.default_rng(0)
    person, scale = np.divmod(np.arange(60 * dimensions), dimensions)
    hits = rng.binomial(5, special.expit(1.5 * rng.normal(size=len(person))))
    frame = pd.DataFrame({"id": person, "scale": scale.astype(str), "hits": hits})
    separate = "cbind(hits, 5 - hits) ~ 0 + scale + diag(0 + scale|id:scale)"
    expected = eirm.fit(separate, frame)._fit
    formula = "cbind(hits, 5 - hits) ~ 0 + scale + diag(0 + scale|id)"
    problem = prepare(bind(ModelSpec(parse(formula), get_family("binomial", None)), frame))
    solution = find_maximum(AdaptiveLikelihood.automatic(problem), [np.ones(2 * dimensions)])
    assert solution.record.converged
    assert method in str(solution.record.integration)
    assert solution.value == pytest.approx(expected.value, abs=0.05)
    errors = np.sqrt(np.diag(expected.covariance))
    assert (np.abs(np.abs(solution.point) - np.abs(expected.point)) < 0.05 * errors).all()


@pytest.mark.parametrize("formula", ["item + (1|person)", "item + time + (1|person)"])
def test_information_where_persons_meet_few_of_many_items(formula):
    frame = eirm.simulate(150, 40, missing=0.88, seed=1).to_long()
    frame = frame[frame.groupby("person", observed=True).cumcount() < 5]
    frame = frame.assign(time=np.random.default_rng(0).normal(size=len(frame)))
    engine, point = engine_and_point(f"response ~ {formula}", frame)
    rule = hermite_rule(21, 1)
    assert not all(block.shared for block in engine.blocks)
    expected = -central(lambda x: engine.with_adaptive_nodes(x, rule).gradient, point)
    assert_allclose(engine.with_fixed_nodes(point, rule).information, expected, atol=1e-5)
