from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import sparse, special

import eirm
from eirm.estimation.optimizer import find_maximum
from eirm.families import Adjacent, Binomial, Cumulative
from eirm.formula import parse
from eirm.likelihood.grid import GridLikelihood
from eirm.likelihood.protocol import Curvature
from eirm.model.binding import bind
from eirm.model.predictors import Predictor, Predictors
from eirm.model.sample import absent_steps
from eirm.model.spec import ModelSpec

CDF = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
N_COEFFICIENTS = 6


@dataclass
class Case:
    """Made-up responses, under predictors in which every coefficient moves everything."""

    families: tuple = (Binomial(),)
    top_scores: tuple = (1, 1, 1, 1, 1)
    terms: str = "item"
    guessing: bool = False
    spread: float = 1.0
    long: bool = False

    def build(self):
        rng, n = np.random.default_rng(1), 40
        scores = rng.integers(0, np.add(self.top_scores, 1), (n, len(self.top_scores)))
        scores = np.where(rng.random(scores.shape) < 0.15, np.nan, scores)
        scores[:, 0] = np.nan_to_num(scores[:, 0])
        responses = eirm.Responses.from_wide(scores).with_properties(
            persons={"ses": rng.normal(size=n), "group": rng.choice(list("abc"), n)},
            items={"kind": list("uvuvv")},
        )
        ordinal = max(self.top_scores) > 1
        formula = parse(f"response ~ 0 + {self.terms}{':step' * ordinal} + (1|person)")
        source = responses.to_long() if self.long else responses
        self.observed = bind(
            ModelSpec(formula, Adjacent() if ordinal else Binomial()), source
        ).observed
        design, steps = self.observed.design, self.observed.steps
        types, populations = len(design.types.offset) // steps, len(design.persons.offset)

        def predictor(offset, link="identity", size=0.1):
            matrix = size * rng.normal(size=(len(offset), N_COEFFICIENTS))
            return Predictor(sparse.csr_array(matrix), offset, link)

        self.predictors = Predictors(
            easiness=predictor(np.repeat(0.7 - 1.2 * np.arange(steps), types)),
            shift=predictor(np.zeros(steps * types)),
            discrimination=predictor(rng.uniform(0.6, 1.5, types)),
            guessing=predictor(np.full(types, -1.5), "logit") if self.guessing else None,
            mean=predictor(rng.normal(0, 0.5, populations)),
            spread=predictor(np.zeros(populations), "log")
            if self.spread == 1
            else predictor(np.full(populations, self.spread), size=0.01),
        )
        self.by_type = [self.families[t % len(self.families)] for t in range(types)]
        self.weights = rng.uniform(0.5, 2, n)
        self.x = rng.normal(0, 0.4, N_COEFFICIENTS)
        likelihood = GridLikelihood.build(
            self.observed, self.predictors, self.by_type, self.weights
        )
        return likelihood.adapted(self.x).refined(self.x).refined(self.x)

    def brute_force(self, x):
        """Return each person's log-likelihood, and the posterior mean and variance of u."""
        long, p = self.observed.long(), self.predictors
        design, u = long.design, np.linspace(-9, 9, 361)
        own = design.persons.index
        ability = p.mean.values(x)[own, None] + p.spread.values(x)[own, None] * u
        easiness, shift, present = (
            values.reshape(long.steps, -1)
            for values in (p.easiness.values(x), p.shift.values(x), ~absent_steps(design))
        )
        slope = p.discrimination.values(x)
        guessing = p.guessing.values(x) if p.guessing else 0 * slope
        density = np.tile(special.softmax(-(u**2) / 2), (long.n_persons, 1))
        for person, t, score in zip(design.person, design.types.index, long.response, strict=True):
            family, steps = self.by_type[t], present[:, t].sum()
            eta = easiness[:steps, t, None] + slope[t] * (ability[person] + shift[:steps, t, None])
            if isinstance(family, Adjacent) and steps > 1:
                chances = special.softmax(np.vstack([0 * u, eta.cumsum(axis=0)]), axis=0)
            else:
                floor = guessing[t] if steps == 1 else 0
                reached = floor + (1 - floor) * CDF[family.link](eta)
                chances = -np.diff(np.vstack([1 + 0 * u, reached, 0 * u]), axis=0)
            density[person] *= chances[score]
        total = density.sum(axis=1)
        mean = density @ u / total
        return np.log(total), mean, density @ u**2 / total - mean**2


SCORED = (3, 1, 2, 3, 1)
CASES = {
    "2pl": Case(),
    "3pl by group": Case(terms="group + item:group", guessing=True),
    "3pl probit, long": Case((Binomial("probit"),), terms="group + item", guessing=True, long=True),
    "cloglog, repeated types": Case((Binomial("cloglog"),), terms="kind", guessing=True),
    "repeated types, long": Case(terms="group + kind", long=True),
    "graded": Case((Cumulative(),), SCORED),
    "graded probit, long": Case((Cumulative("probit"),), SCORED, long=True),
    "graded cloglog": Case((Cumulative("cloglog"),), SCORED),
    "mixed": Case((Adjacent(), Cumulative(), Adjacent()), SCORED, "group + item", guessing=True),
    "regression": Case(terms="ses + item", guessing=True),
    "regression with DIF": Case(terms="ses + item:group"),
    "mixed regression": Case((Adjacent(), Cumulative()), SCORED, "ses + item", guessing=True),
    "no spread": Case(spread=0.0),
    "negative spread": Case(terms="ses + item", spread=-0.8),
    "regression without spread": Case(terms="ses + item", spread=0.0),
}


@pytest.fixture(params=CASES, scope="module")
def built(request):
    case = CASES[request.param]
    return case, case.build()


def test_value_and_posterior_match_brute_force(built):
    case, likelihood = built
    log_likelihood, mean, variance = case.brute_force(case.x)
    assert likelihood.evaluate(case.x).value == pytest.approx(
        case.weights @ log_likelihood, abs=2e-6
    )
    (moments,) = likelihood.posterior(case.x)
    assert moments.mean.ravel() == pytest.approx(mean, abs=1e-6)
    assert moments.covariance.ravel() == pytest.approx(variance, abs=1e-6)


def test_gradient_and_information_match_differences(built):
    case, likelihood = built
    here = likelihood.evaluate(case.x, Curvature.OBSERVED)
    assert likelihood.evaluate(case.x).gradient == pytest.approx(here.gradient)
    for k, move in enumerate(1e-4 * np.eye(N_COEFFICIENTS)):
        up, down = likelihood.evaluate(case.x + move), likelihood.evaluate(case.x - move)
        assert here.gradient[k] == pytest.approx((up.value - down.value) / 2e-4, abs=1e-5)
        assert here.information[k] == pytest.approx((down.gradient - up.gradient) / 2e-4, abs=1e-4)


def test_unit_scores_are_the_gradients_of_the_clusters(built):
    case, likelihood = built
    cluster, move = np.arange(40) % 7, np.linspace(-1e-5, 2e-5, N_COEFFICIENTS)
    change = case.brute_force(case.x + move)[0] - case.brute_force(case.x - move)[0]
    scores = np.vstack(list(likelihood.unit_scores(case.x, cluster)))
    assert scores @ move == pytest.approx(np.bincount(cluster, case.weights * change / 2), abs=1e-9)
    persons = np.vstack(list(likelihood.unit_scores(case.x, None)))
    assert np.sort(persons @ move) == pytest.approx(np.sort(case.weights * change / 2), abs=1e-9)


def test_a_large_regressions_information_is_that_of_a_small_one(monkeypatch):
    responses = eirm.simulate(300, 8, model="2pl", covariates={"ses": 0.5}, seed=2)
    formula, options = "response ~ 0 + item + ses + (1|person)", {"discrimination": "0 + item"}
    exact = eirm.fit(formula, responses, spread="ses", **options)
    monkeypatch.setattr("eirm.likelihood.grid.integrals._MANY_PATTERNS", 0)
    by_polynomials = eirm.fit(formula, responses, spread="ses", **options)
    np.testing.assert_allclose(by_polynomials.params, exact.params, atol=1e-5)
    np.testing.assert_allclose(by_polynomials.bse, exact.bse, rtol=2e-4)


def test_thresholds_out_of_order_are_impossible():
    case = Case((Cumulative(),), SCORED)
    likelihood, easiness = case.build(), case.predictors.easiness
    rising = replace(case.predictors, easiness=replace(easiness, offset=-easiness.offset))
    assert likelihood.with_predictors(rising).evaluate(case.x).value == -np.inf


@pytest.mark.parametrize("sd", [1.0, 0.0])
def test_latent_regression_has_the_maximum_of_adaptive_nodes(sd):
    rng = np.random.default_rng(3)
    ses = rng.normal(size=600)
    eta = (0.7 * ses + sd * rng.normal(size=600))[:, None] + np.linspace(-1, 1, 8)
    scores = (rng.random(eta.shape) < special.expit(eta)).astype(int)
    responses = eirm.Responses.from_wide(scores).with_properties(persons={"ses": ses})
    formula = "response ~ 0 + item + ses + (1|person)"
    observed = bind(ModelSpec(parse(formula), Binomial()), responses).observed
    types, persons = observed.design.types, observed.design.persons

    def padded(part):
        return Predictor(sparse.csr_array(part.matrix @ sparse.eye_array(9, 10)), part.offset)

    spread = Predictor(sparse.csr_array(np.tile(np.eye(10)[9], (600, 1))), np.zeros(600))
    zero, one = Predictor.constant(0, 8, 10), Predictor.constant(1, 8, 10)
    predictors = Predictors(padded(types), zero, one, None, padded(persons), spread)
    solution = find_maximum(GridLikelihood.build(observed, predictors, Binomial()), [np.eye(10)[9]])
    with eirm.errors.collect_warnings():
        adaptive = eirm.fit(formula, responses)
    assert solution.record.converged
    assert solution.value == pytest.approx(adaptive.llf, abs=1e-5)
    assert solution.point[:9] == pytest.approx(adaptive.params.to_numpy(), abs=1e-4)
    errors = np.sqrt(np.diag(np.linalg.inv(solution.information)))
    assert errors[:9] == pytest.approx(adaptive.bse.to_numpy(), rel=1e-3)
