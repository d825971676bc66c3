import numpy as np
import pytest

from eirm.estimation.slopes.problem import prepare_sloped
from eirm.families import get_family
from eirm.formula import parse
from eirm.likelihood.adaptive.slopes import objective
from eirm.likelihood.adaptive.slopes.likelihood import SlopedLikelihood
from eirm.likelihood.protocol import Curvature
from eirm.model.binding import bind
from eirm.model.extended.options import read_terms
from eirm.model.spec import ModelSpec
from eirm.responses.sampling import SamplingColumns

MODELS = {
    "moderated": ("y ~ half*ses + (1|id)", "binomial", "logit", None),
    "guessing": ("y ~ half + ses + (1|id)", "binomial", "probit", "1 + third"),
    "two abilities": ("y ~ half + half:ses + (0 + half|id)", "binomial", "logit", "1"),
    "testlets": ("y ~ half + ses + (1|id) + diag(0 + third|id)", "binomial", "logit", "1"),
    "graded testlets": ("score ~ step + (1|id) + diag(0 + half|id)", "cumulative", "logit", None),
    "graded": ("score ~ step + half*ses + (1|id)", "cumulative", "logit", None),
    "partial credit": ("score ~ step*half + time + (1 + time|id)", "adjacent", "logit", None),
    "counts": ("count ~ half + ses + (1|id)", "poisson", "log", None),
    "trials": ("cbind(hits, 3 - hits) ~ half + ses + (1|id)", "binomial", "cloglog", None),
}


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_match_finite_differences(mixed, name, monkeypatch):
    formula, family, link, guessing = MODELS[name]
    spec = ModelSpec(
        parse(formula),
        get_family(family, link),
        discrimination=read_terms("discrimination", "1 + third + ses"),
        guessing=read_terms("guessing", guessing),
        spread=read_terms("spread", "ses"),
    )
    problem = prepare_sloped(bind(spec, mixed, SamplingColumns("w")))
    likelihood = SlopedLikelihood.of(problem, 41 if problem.sd_in_spread else 21)
    start = problem.starts()[0]
    free = start + np.random.default_rng(1).uniform(-0.08, 0.08, len(start))

    def evaluate(point, curvature=Curvature.NONE):
        return problem.restrictions.evaluate(likelihood, curvature, point)

    here = evaluate(free, Curvature.OBSERVED)
    for direction in np.random.default_rng(2).normal(size=(3, len(free))):
        up, down = evaluate(free + 1e-4 * direction), evaluate(free - 1e-4 * direction)
        assert (up.value - down.value) / 2e-4 == pytest.approx(here.gradient @ direction, abs=2e-3)
        change = (down.gradient - up.gradient) / 2e-4
        assert change == pytest.approx(here.information @ direction, abs=5e-3, rel=1e-4)
    monkeypatch.setattr(objective, "_COLUMNS_A_PREDICTOR", 0)  # as if the columns were many
    cell_by_cell = evaluate(free, Curvature.OBSERVED).information
    assert cell_by_cell == pytest.approx(here.information, abs=1e-5)
    x = problem.restrictions.full(free)
    scores = np.vstack(list(likelihood.unit_scores(x, np.arange(60) // 3)))
    assert scores.sum(axis=0) == pytest.approx(likelihood.evaluate(x).gradient, abs=1e-4)
