"""The multilevel integrators' derivatives against finite differences."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eirm
from eirm.estimation import optimizer
from eirm.estimation.optimizer import find_maximum
from eirm.estimation.problem import prepare
from eirm.estimation.start import starting_points
from eirm.families import get_family
from eirm.formula import parse
from eirm.likelihood.choice import choose_likelihood, likelihood_under
from eirm.likelihood.multilevel import column_laplace, outer, refinement
from eirm.likelihood.multilevel.crossed_likelihood import CrossedLikelihood
from eirm.likelihood.multilevel.nested_likelihood import NestedLikelihood
from eirm.likelihood.protocol import Curvature
from eirm.model.binding import bind
from eirm.model.spec import ModelSpec
from eirm.numerics.newton import positive_definite

CROSSED = [
    ("y ~ group + (1|id) + (1|item)", "binomial", "logit"),
    ("y ~ ses + time + (1|id) + (1 + ses|item)", "binomial", "probit"),
    ("y ~ half + (1|id) + (1|district) + (1|item)", "binomial", "logit"),
    ("cbind(hits, 3 - hits) ~ half + (0 + half|id) + (1|item)", "binomial", "cloglog"),
    ("count ~ ses + (1|id) + (1|item)", "poisson", "log"),
    ("score ~ 0 + step + group + (1|id) + (1|item)", "adjacent", "logit"),
    ("score ~ 0 + step + ses + (1|id) + (1|item)", "cumulative", "logit"),
    ("y ~ ses + (1|school) + (1|item)", "binomial", "logit"),
]
NESTED = [
    ("y ~ half + group + (1|id) + (1|school)", "binomial", "logit"),
    ("y ~ half + ses + (1|id) + (1|id:third)", "binomial", "probit"),
    ("count ~ group + (1|id) + (0 + half|school)", "poisson", "log"),
    ("score ~ 0 + step + half + (1|id) + diag(0 + third|id)", "adjacent", "logit"),
    ("score ~ 0 + step + (1|id) + diag(0 + half|id:half)", "cumulative", "logit"),
]


def likelihood_and_point(frame, formula, family, link, nodes, grid_nodes=0):
    family = get_family(family, link)
    frame = frame.assign(district=frame["id"] // 12)
    problem = prepare(bind(ModelSpec(parse(formula), family), frame))
    start = starting_points(problem.sample, family, problem.gram, problem.covariances)[-1]
    start[-problem.n_theta :] *= 0.6
    likelihood = choose_likelihood(problem, None)
    finer = replace(likelihood.integration, nodes=nodes, grid_nodes=grid_nodes)
    likelihood = likelihood_under(problem, finer)
    return likelihood, start + np.random.default_rng(0).uniform(-0.1, 0.1, len(start))


def differences(likelihood, point, step=1e-3):
    """Return central differences of the value, and of minus the gradient."""
    pairs = [
        (likelihood.evaluate(point + move), likelihood.evaluate(point - move))
        for move in step * np.eye(len(point))
    ]
    gradient = np.array([up.value - down.value for up, down in pairs]) / (2 * step)
    return gradient, np.array([down.gradient - up.gradient for up, down in pairs]) / (2 * step)


@pytest.mark.parametrize(("formula", "family", "link"), CROSSED)
def test_crossed_derivatives(mixed, monkeypatch, formula, family, link):
    monkeypatch.setattr(refinement, "_NEGLIGIBLE_ERROR", np.inf)  # whose gradient is partial
    likelihood, point = likelihood_and_point(mixed, formula, family, link, 15)
    assert isinstance(likelihood, CrossedLikelihood)
    gradient, information = differences(likelihood, point)
    here = likelihood.evaluate(point, Curvature.OBSERVED)
    assert_allclose(here.gradient, gradient, atol=2e-3)
    assert_allclose(here.information, information, atol=1e-3 * information.max())


def test_the_determinants_curvature_is_negligible_for_large_outer_units(mixed):
    frame = pd.concat([mixed.assign(id=mixed["id"] + 60 * k, school=k) for k in range(3)])
    formula = "y ~ item + ses + time + (1|id) + (1|school) + (1|third)"
    likelihood, point = likelihood_and_point(frame, formula, "binomial", "logit", 15)
    size = len(point) - 3
    expected = differences(likelihood, point)[1][:size, :size]
    information = likelihood.evaluate(point, Curvature.OBSERVED).information[:size, :size]
    errors = [np.sqrt(np.diag(np.linalg.inv(matrix))) for matrix in (information, expected)]
    assert_allclose(*errors, rtol=2e-3)


@pytest.mark.parametrize("sparse_share", [0, 2])
@pytest.mark.parametrize(("formula", "family", "link"), NESTED)
def test_nested_derivatives(mixed, formula, family, link, sparse_share, monkeypatch):
    monkeypatch.setattr("eirm.likelihood.multilevel.nested.SPARSE_SHARE", sparse_share)
    likelihood, point = likelihood_and_point(mixed, formula, family, link, 11, 9)
    assert isinstance(likelihood, NestedLikelihood)
    gradient, information = differences(likelihood, point, 1e-4)
    here = likelihood.evaluate(point, Curvature.OBSERVED)
    assert_allclose(here.gradient, gradient, atol=2e-3)
    assert_allclose(here.information, information, atol=1e-4 * np.abs(information).max())


def test_derivatives_around_two_levels(mixed):
    """There is a probe for each of the 8 items, so the gradient is exact."""
    formula = "y ~ group + (1|id) + (1|id:half) + (1|item)"
    likelihood, point = likelihood_and_point(mixed, formula, "binomial", "logit", 8, 19)
    assert isinstance(likelihood, column_laplace.ColumnLikelihood)
    gradient, information = differences(likelihood, point)
    here = likelihood.evaluate(point, Curvature.OBSERVED)
    error = here.gradient - gradient
    in_standard_errors = np.sqrt(error @ np.linalg.solve(positive_definite(information), error))
    assert in_standard_errors < 0.001
    assert_allclose(here.information[2:], information[2:], atol=3e-3 * information.max())


def test_narrow_places_give_the_same_derivatives(mixed, monkeypatch):
    def evaluated():
        likelihood, point = likelihood_and_point(mixed, *CROSSED[2], 8)
        return likelihood.evaluate(point, Curvature.OBSERVED)

    expected = evaluated()
    monkeypatch.setattr(outer, "_MANY_ROWS", 0)
    np.testing.assert_equal(evaluated(), expected)


@pytest.fixture(scope="module")
def widely_spread():
    """Abilities with an SD of 2.5 on a long test: narrow posteriors, and some perfect scores."""
    rng = np.random.default_rng(160)
    person, item = np.indices((100, 60)).reshape(2, -1)
    school, testlet = person // 10, item % 3
    eta = 2.5 * rng.normal(size=100)[person] + rng.normal(size=60)[item] + 0.4 * (person % 2)
    eta += rng.normal(size=10)[school] + 0.9 * rng.normal(size=(100, 3))[person, testlet]
    labels = {"id": person, "item": item, "school": school, "testlet": testlet}
    labels |= {"group": person % 2, "half": item % 2}
    return pd.DataFrame(labels).astype(str).assign(y=1 * (rng.logistic(size=len(eta)) < eta))


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("outer", ["(1|item)", "(1|item) + (1|school)", "(1|school)"])
def test_errors_are_those_of_a_far_finer_rule(widely_spread, outer, link):
    spec = ModelSpec(parse(f"y ~ group + (1|id) + {outer}"), get_family("binomial", link))
    problem = prepare(bind(spec, widely_spread))
    starts = starting_points(problem.sample, spec.family, problem.gram, problem.covariances)
    solution = find_maximum(choose_likelihood(problem, None), starts)
    used = solution.likelihood.integration
    finer = likelihood_under(problem, replace(used, nodes=61, grid_nodes=3 * used.grid_nodes))
    expected = differences(finer, solution.point)[1]
    errors = [np.sqrt(np.diag(np.linalg.inv(m))) for m in (solution.information, expected)]
    assert_allclose(*errors, rtol=5e-3)


@pytest.mark.parametrize(
    ("terms", "options"),
    [("(1|id:testlet) + (1|school)", {}), ("(1|item)", {"discrimination": "half"})],
)
def test_a_search_does_not_wander_on_too_wide_a_grid(widely_spread, terms, options):
    model = eirm.fit(f"y ~ group + (1|id) + {terms}", widely_spread, **options)
    assert model.converged
    assert model._fit.record.evaluations < 30


def test_slopes_errors_allow_for_the_determinant_of_small_schools(monkeypatch):
    rng = np.random.default_rng(7)
    person, item = np.indices((200, 30)).reshape(2, -1)
    eta = 0.5 * rng.normal(size=200)[person] + rng.normal(size=40)[person // 5]
    labels = {"id": person, "school": person // 5, "half": item % 2}
    frame = pd.DataFrame(labels).astype(str).assign(y=1 * (rng.logistic(size=len(eta)) < eta))
    errors, original = [], optimizer._Search.with_observed_information

    def compared(search, likelihood, optimum):
        optimum = original(search, likelihood, optimum)
        evaluate = partial(search.restrictions.evaluate, likelihood, Curvature.NONE)
        expected = differences(SimpleNamespace(evaluate=evaluate), optimum.point)[1]
        errors.extend(np.sqrt(np.diag(np.linalg.inv(m))) for m in (optimum.information, expected))
        return optimum

    monkeypatch.setattr(optimizer._Search, "with_observed_information", compared)
    eirm.fit("y ~ 1 + (1|id) + (1|school)", frame, discrimination="half")
    assert_allclose(*errors[-2:], rtol=5e-3)


def test_a_search_does_not_rest_in_the_minimum_that_an_sd_has_at_zero():
    rng = np.random.default_rng(618656)
    person, item = np.indices((60, 6)).reshape(2, -1)
    eta = rng.normal(size=60)[person] + rng.normal(size=6)[item] + 0.4 * (person % 2)
    eta += rng.normal(size=12)[person // 5] + 0.9 * rng.normal(size=(60, 3))[person, item % 3]
    columns = {"id": person, "school": person // 5, "testlet": item % 3, "group": person % 2}
    columns["unused"] = rng.normal(size=6)[item]
    frame = pd.DataFrame(columns).assign(y=1 * (rng.logistic(size=len(eta)) < eta))
    model = eirm.fit("y ~ group + (1|id) + (1|id:testlet) + (1|school)", frame)
    assert model.converged
    assert np.isfinite(model.bse).all()
