from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

import eirm
from eirm.irt.curves import Curves, _Answers
from eirm.irt.options import specify
from eirm.irt.preparation import build_study, starting_point, usable
from eirm.irt.problem import climb
from eirm.irt.refitting import Baseline
from eirm.irt.sample import draw_up
from eirm.irt.uncertainty import parameters_at, sandwich

CASES = {
    "1pl": ("1pl", {"anchor": "1-3"}),
    "slope free, b shared": ("2pl", {"free": {"item2": "a"}, "fixed": {"b": {"item1": 0.3}}}),
    "all b free": ("3pl", {"free": "b"}),
    "all priors": ("3pl", {"anchor": "1-3", "priors": {"a": (0, 1), "b": (0, 2), "c": (3, 9)}}),
}


def problem_and_point(model, options, weights="weight"):
    rng = np.random.default_rng(0)
    exam = eirm.simulate(120, 5, model="3pl", missing=0.15, seed=3)
    exam = exam.with_properties(persons={"weight": rng.uniform(0.5, 2, 120)})
    sample = draw_up(exam, "group", "reference", weights, None)
    spec = specify(exam, model, **options)
    problem = build_study(sample, spec, usable(sample, spec))
    start = starting_point(sample, problem)
    return sample, problem, start + rng.uniform(0, 0.15, len(start))


@pytest.mark.parametrize("case", CASES)
def test_gradient_and_information_match_differences(case):
    _, problem, point = problem_and_point(*CASES[case])
    here = problem.evaluate(point, "exact")
    for k, move in enumerate(1e-5 * np.eye(len(point))):
        up, down = problem.evaluate(point + move), problem.evaluate(point - move)
        assert here.gradient[k] == pytest.approx((up.value - down.value) / 2e-5, abs=1e-5)
        assert here.information[k] == pytest.approx((down.gradient - up.gradient) / 2e-5, abs=1e-3)


def test_sandwich_matches_the_persons_own_gradients():
    sample, problem, point = problem_and_point("2pl", {})
    gradients = []
    for group, patterns in enumerate(problem.patterns):
        for own in np.diag(patterns.weights):
            alone = [replace(other, weights=0 * other.weights) for other in problem.patterns]
            alone[group] = replace(patterns, weights=own)
            gradients.append(replace(problem, patterns=tuple(alone)).evaluate(point).gradient)
    meat = sandwich(sample, problem, point, np.eye(len(point)))
    assert meat == pytest.approx(120 * np.cov(np.transpose(gradients)))


@pytest.mark.parametrize(("n_items", "model", "sd"), [(300, "2pl", 1.0), (5, "1pl", 6.0)])
@pytest.mark.filterwarnings("ignore::eirm.EirmWarning")
def test_log_likelihood_matches_a_dense_integral(n_items, model, sd):
    exam = eirm.simulate(250, n_items, model=model.replace("1pl", "rasch"), sd=sd, seed=2)
    fit = eirm.fit_irt(exam, model)
    z = np.linspace(-10, 10, 2001)
    eta = (
        np.outer(fit.items.slope, z * fit.groups.sd.iloc[0])
        + fit.items.intercept.to_numpy()[:, None]
    )
    log = exam.scores @ special.log_expit(eta) + (1 - exam.scores) @ special.log_expit(-eta)
    exact = np.log(integrate.simpson(np.exp(log) * stats.norm.pdf(z), x=z)).sum()
    assert fit.converged
    assert fit.llf == pytest.approx(exact, abs=1e-4)


def test_ability_terms_match_differences():
    values = np.array([[0.7, 1.5, -0.4], [0.2, -1, 0.5], [0.2, 0.1, 0]])
    curves = Curves(*values[:, None])
    scores = np.array([[1, 0, 1], [0, 1, -1]])
    points = 0.4 + np.array([-1e-4, 0, 1e-4])
    terms = _Answers(values, scores).terms(np.tile(points[:, None], 2))
    down, here, up = terms.log_likelihood
    assert terms.score[1] == pytest.approx((up - down) / 2e-4)
    assert terms.observed[1] == pytest.approx((2 * here - up - down) / 1e-8, abs=1e-5)
    down, here, up = np.moveaxis(curves(points)[0], 2, 0)
    first, second = (up - down) / 2e-4, (up + down - 2 * here) / 1e-8
    assert terms.expected[1] == pytest.approx((scores >= 0) @ (first**2 / here).sum(axis=1))
    assert terms.warm[1] == pytest.approx((scores >= 0) @ (first * second / here).sum(1), abs=1e-6)


def test_eap_is_the_same_where_the_grid_is_too_coarse_or_narrow():
    scores = eirm.simulate(40, 30, model="3pl", missing=0.1, seed=1).scores
    curves = Curves(np.full((1, 30), 1.5), np.linspace(-2, 2, 30)[None], np.full((1, 30), 0.2))
    fine, *others = (
        curves.score(scores, np.zeros(40), np.array([[0.3, 1.2]]), nodes, "eap")
        for nodes in (np.linspace(-9, 9, 201), np.linspace(-9, 9, 7), np.linspace(-1, 1, 41))
    )
    for other in others:
        assert other.ability == pytest.approx(fine.ability, abs=1e-6)
        assert other.se == pytest.approx(fine.se, abs=1e-6)


@pytest.mark.parametrize(("item", "split"), [(1, [1, 1, 1]), (2, [1, 0, 0]), (35, [0, 0, 0])])
def test_quick_refit_of_a_long_test_is_the_full_one(item, split):
    exam = eirm.simulate(800, 36, model="3pl", gap=-0.5, dif={1: -0.9}, missing=0.02, seed=4)
    sample = draw_up(exam, "group", "reference", None, None)
    quick = Baseline(sample, specify(exam, "3pl", anchor="1-35")).refit(item, np.array(split, bool))
    full = climb(quick.problem, quick.optimum.point, "exact")
    assert quick.optimum.value == pytest.approx(full.value, abs=2e-5)
    errors = []
    for optimum in (quick.optimum, full):
        found = parameters_at(quick.problem, optimum.point, optimum.information)
        errors.append(found.with_error(*found.item_terms("b"))[1][:, item])
    assert errors[0] == pytest.approx(errors[1], rel=5e-3)
