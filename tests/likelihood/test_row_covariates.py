"""Covariates on each response, and the exact information of Laplace's approximation."""

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.likelihood import AdaptiveLikelihood
from eirm.likelihood.protocol import Curvature


def responses():
    rng = np.random.default_rng(5)
    person, item = np.nonzero(rng.random((60, 6)) < 0.85)
    rt, age = rng.normal(size=len(person)), rng.normal(size=60)[person]
    eta = rng.normal(size=60)[person] + (0.6 * rng.normal(size=60)[person] - 0.3) * rt
    score = rng.binomial(2 + item % 2, 1 / (1 + np.exp(-eta)))
    columns = {"id": person, "item": item.astype(str), "half": (item // 3).astype(str)}
    columns |= {"rt": rt, "age": age, "score": score, "y": score > 1, "w": 1 + person % 3}
    return pd.DataFrame(columns).sample(frac=1, random_state=0)


MODELS = {
    "intercept": ("y ~ item + rt + age + (1|id)", {"person_weights": "w"}),
    "slope": ("y ~ rt + item + (1 + rt|id)", {"link": "probit"}),
    "person slope": ("y ~ item + rt + (1 + age||id)", {"link": "cloglog"}),
    "repeats": ("y ~ half * rt + (0 + half|id)", {}),
    "offset": ("score ~ item + offset(rt / 4) + (1|id)", {"family": "poisson"}),
    "adjacent": ("score ~ item + step * rt + (1 + rt|id)", {"family": "adjacent"}),
    "cumulative": ("score ~ 0 + item:step + rt + age + (1 + rt|id)", {"family": "cumulative"}),
    "three": ("y ~ item + rt + (0 + half + rt|id)", {}),
}


@pytest.fixture(scope="module", params=MODELS)
def problem_and_point(request):
    formula, options = MODELS[request.param]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eirm.glmm.fitting.warn", lambda message: None)
        fit = eirm.fit(formula, responses(), nagq=1, **options)._fit
    return fit.problem, fit.point + 0.1


def test_laplaces_information_is_the_derivative_of_its_gradient(problem_and_point):
    problem, x = problem_and_point
    likelihood = AdaptiveLikelihood.of(problem, Integration("laplace"))
    information = likelihood.evaluate(x, Curvature.OBSERVED).information
    direction = np.random.default_rng(0).normal(size=len(x))
    below, above = (likelihood.evaluate(x + step * direction).gradient for step in (-1e-4, 1e-4))
    np.testing.assert_allclose(information @ direction, (below - above) / 2e-4, atol=2e-4)


@pytest.mark.parametrize(
    "rule", [Integration("laplace"), Integration("adaptive", 5, True)], ids=str
)
def test_covariates_kept_by_slot_change_nothing(monkeypatch, problem_and_point, rule):
    problem, x = problem_and_point
    by_type = AdaptiveLikelihood.of(problem, rule)
    monkeypatch.setattr("eirm.likelihood.adaptive.row_covariates._FEWEST_TYPES", 0)
    by_slot = AdaptiveLikelihood.of(problem, rule)
    assert len(by_slot.quadrature.columns.design.types.offset) < 20
    ours, theirs = (own.evaluate(x, Curvature.OBSERVED) for own in (by_slot, by_type))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-7)
    scores = [np.vstack([*own.unit_scores(x, None)]) for own in (by_slot, by_type)]
    np.testing.assert_allclose(*scores, atol=1e-7)
