"""Shared nodes for a random intercept are held to adaptive nodes, which R's references hold."""

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.likelihood import AdaptiveLikelihood
from eirm.likelihood.grid.rasch import RaschRegression
from eirm.likelihood.protocol import Curvature

FORMULA = "y ~ 0 + item + ses + group + (1|id)"


@pytest.fixture(autouse=True)
def small_samples_share_nodes(monkeypatch):
    monkeypatch.setattr("eirm.likelihood.grid.rasch._FEWEST_CELLS", 10)
    monkeypatch.setattr("eirm.likelihood.grid.rasch._CELLS_AT_ONCE", 70)


def responses(sd=1.0, highest=(1,) * 6, n=200):
    rng = np.random.default_rng(3)
    person, item = np.nonzero(rng.random((n, len(highest))) < 0.8)
    ses = rng.normal(size=n)
    eta = (0.5 * ses + sd * rng.normal(size=n))[person] + np.linspace(-1, 1, len(highest))[item]
    y = rng.binomial(np.array(highest)[item], 1 / (1 + np.exp(-eta)))
    frame = pd.DataFrame({"id": person, "item": item.astype(str), "y": y, "ses": ses[person]})
    weights = rng.uniform(0.5, 2, n)[person]
    return frame.assign(group=(person % 3).astype(str), school=person // 5, w=weights)


@pytest.mark.parametrize(
    ("formula", "frame", "options"),
    [
        (FORMULA, responses(), {"person_weights": "w"}),
        (FORMULA, responses(sd=3.0), {}),
        ("y ~ 0 + item + (1|id)", responses(), {}),
        ("y ~ 0 + group:ses + offset(ses) + (1|id)", responses(), {}),
        ("y ~ 0 + item:step + ses + (1|id)", responses(1, (1, 2, 3, 2)), {"family": "adjacent"}),
    ],
    ids=["weights", "large SD", "merged", "repeated types", "partial credit"],
)
def test_derivatives_equal_those_on_adaptive_nodes(formula, frame, options):
    fit = eirm.fit(formula, frame, **options)._fit
    assert fit.record.integration.method == "grid"
    x = (fit.point + 0.1) * np.append(np.ones(len(fit.point) - 1), -1)
    shared = RaschRegression.under(fit.problem, fit.record.integration)
    adaptive = AdaptiveLikelihood.of(fit.problem, Integration("adaptive", 95, automatic=True))
    ours, theirs = (own.evaluate(x, Curvature.OBSERVED) for own in (shared, adaptive))
    assert ours.value == pytest.approx(theirs.value, abs=1e-7)
    np.testing.assert_allclose(ours.gradient, theirs.gradient, atol=1e-7)
    scale = np.sqrt(np.abs(np.outer(*[theirs.information.diagonal()] * 2)))
    np.testing.assert_allclose(ours.information / scale, theirs.information / scale, atol=5e-5)
    scores = [np.vstack([*own.unit_scores(x, None)]) for own in (shared, adaptive)]
    np.testing.assert_allclose(*scores, atol=1e-7)


@pytest.mark.parametrize("sd", [0.0, 1.0])
def test_a_fit_and_what_follows_equal_those_on_adaptive_nodes(sd):
    frame = responses(sd)
    ours, theirs = (eirm.fit(FORMULA, frame, nagq=nagq) for nagq in (None, 25))
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-5)
    np.testing.assert_allclose(ours.params, theirs.params, atol=1e-4)
    np.testing.assert_allclose(ours.bse, theirs.bse, rtol=1e-3)
    np.testing.assert_allclose(ours.abilities(), theirs.abilities(), atol=1e-3)
    tests = [model.lr_test("ses = 0.4").statistic for model in (ours, theirs)]
    assert tests[0] == pytest.approx(tests[1], abs=1e-4)
