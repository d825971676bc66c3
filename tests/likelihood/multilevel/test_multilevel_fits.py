"""Default fits with several grouping factors, against brute-force integration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import eirm
from eirm.likelihood import choice
from eirm.likelihood.multilevel import column_laplace, crossed, outer, refinement

NODES = np.linspace(-6, 6, 41)
LOG_WEIGHTS = special.log_softmax(-(NODES**2) / 2)


def exam(persons, items, person_sd=1.8, school_sd=0.0, school_size=5, testlet_sd=0.0, seed=0):
    """Return a long frame, sorted by person and item, whose testlets hold three items."""
    rng = np.random.default_rng(seed)
    person, item = np.divmod(np.arange(persons * items), items)
    school, testlet = person // school_size, item // 3
    eta = person_sd * rng.normal(size=persons)[person] + np.linspace(-1.2, 1.2, items)[item]
    eta += school_sd * rng.normal(size=persons)[school] + 0.4 * (person % 2)
    eta += testlet_sd * rng.normal(size=(persons, items))[person, testlet]
    factors = {"id": person, "item": item, "school": school, "testlet": testlet}
    frame = pd.DataFrame({name: pd.Categorical(codes) for name, codes in factors.items()})
    return frame.assign(g=person % 2, y=(rng.random(len(eta)) < special.expit(eta)).astype(int))


def table(frame, column):
    return frame[column].to_numpy(int).reshape(frame["id"].nunique(), -1)


def sds(model):
    return dict(zip(model.varcorr()["grp"], model.varcorr()["sdcor"], strict=True))


def over_normal(log_integrand):
    """Integrate over the last axis, which is at NODES."""
    return special.logsumexp(log_integrand + LOG_WEIGHTS, axis=-1)


def bernoulli(y, eta):
    return special.log_expit((2 * y - 1) * eta)


def importance_sampled(log_joint, size, draws=256):
    """Integrate exp(log_joint(v) - v'v / 2) against dv / (2 pi)^(size/2), around its mode."""

    def minus(v):
        return v @ v / 2 - log_joint(v)

    mode, moves = optimize.minimize(minus, np.zeros(size)).x, 1e-2 * np.eye(size)
    sides = np.array([minus(mode + move) for move in moves])
    corners = np.array([[minus(mode + a + b) for a in moves] for b in moves])
    curvature = corners - sides - sides[:, None] + minus(mode)
    root = 1.05 * np.linalg.cholesky(np.linalg.inv(curvature / 1e-4))
    z = stats.norm.ppf(stats.qmc.Sobol(size, seed=0).random(draws // 2))
    ratios = [one @ one / 2 - minus(mode + root @ one) for one in np.vstack([z, -z])]
    return special.logsumexp(ratios) - np.log(draws) + np.log(np.diag(root)).sum()


def random_items(frame, intercept, slope, person_sd, item_sd):
    """Return the log-likelihood given standard item effects, summed over distinct patterns."""
    rows = np.column_stack([table(frame, "g")[:, 0], table(frame, "y")])
    rows, counts = np.unique(rows, axis=0, return_counts=True)
    group, y = rows[:, 0], rows[:, 1:]
    scores = y.sum(axis=1, keepdims=True)

    def log_joint(v):
        easiness, ability = intercept + item_sd * v, slope * np.c_[[0, 1]] + person_sd * NODES
        normalizer = np.logaddexp(0, easiness[:, None, None] + ability).sum(axis=0)
        given = scores * ability[group] + (y @ easiness)[:, None] - normalizer[group]
        return counts @ np.log(np.exp(given + LOG_WEIGHTS).sum(axis=1))

    return log_joint


def test_random_items_match_importance_sampling():
    frame = exam(1000, 5)
    model = eirm.fit("y ~ g + (1|id) + (1|item)", frame)
    point = np.array([*model.params, sds(model)["id"], sds(model)["item"]])

    def loglik(x):
        return importance_sampled(random_items(frame, *x), 5, draws=128)

    assert model.llf == pytest.approx(loglik(point), abs=0.01)
    assert eirm.fit("y ~ g + (1|id) + (1|item)", frame, nagq=1).llf < model.llf - 10
    errors = [*model.bse, 0.08, 0.3]
    for move in np.diag(errors):  # the slope over a standard error is the distance in them
        assert abs(loglik(point + move / 10) - loglik(point - move / 10)) * 5 < 0.05
    assert "id by adaptive Gauss-Hermite" in str(model.summary())
    assert "item by Laplace" in str(model.summary())


def schools(frame, size, easiness, slope, person_sd, school_sd):
    """Return the log joint density (schools, school nodes) without the school's weight."""
    rows = np.column_stack([table(frame, "g")[:, 0], table(frame, "y")])
    rows, pattern = np.unique(rows, axis=0, return_inverse=True)
    eta = (easiness + slope * rows[:, :1])[..., None, None]
    eta = eta + school_sd * NODES[:, None] + person_sd * NODES
    persons = over_normal(bernoulli(rows[:, 1:, None, None], eta).sum(axis=1))[pattern.ravel()]
    return persons.reshape(-1, size, len(NODES)).sum(axis=1)


@pytest.mark.parametrize("size", [2, 10])
def test_schools_match_a_dense_grid(size):
    frame = exam(200, 4, school_sd=1.0, school_size=size)
    model = eirm.fit("y ~ 0 + item + g + (1|id) + (1|school)", frame)
    point = np.array([*model.params, sds(model)["id"], sds(model)["school"]])
    joint = schools(frame, size, point[:4], *point[4:])
    assert model.llf == pytest.approx(over_normal(joint).sum(), abs=2e-3)
    for move in 1e-3 * np.eye(7)[3:]:
        up, down = (schools(frame, size, x[:4], *x[4:]) for x in (point + move, point - move))
        assert abs((over_normal(up) - over_normal(down)).sum()) / 2e-3 < 0.02
    mass = special.softmax(joint + LOG_WEIGHTS, axis=1)
    assert_allclose(model.ranef()["school"].iloc[:, 0], point[6] * mass @ NODES, atol=1e-3)


def test_discriminations_beside_schools_match_a_dense_grid():
    frame = exam(300, 4, person_sd=1.3, school_sd=1.0, school_size=15)
    model = eirm.fit("y ~ 0 + item + g + (1|id) + (1|school)", frame, discrimination="0 + item")
    rows, pattern = np.unique(
        np.column_stack([table(frame, "g")[:, 0], table(frame, "y")]), axis=0, return_inverse=True
    )

    def loglik(x):
        ability = x[4] * rows[:, :1, None, None] + x[9] * NODES[:, None] + NODES
        eta = x[:4, None, None] + x[5:9, None, None] * ability
        persons = over_normal(bernoulli(rows[:, 1:, None, None], eta).sum(axis=1))
        return over_normal(persons[pattern.ravel()].reshape(20, 15, -1).sum(axis=1)).sum()

    point = np.array([*model.params, sds(model)["school"]])
    assert model.llf == pytest.approx(loglik(point), abs=0.002 * 20)
    slopes = [(loglik(point + move) - loglik(point - move)) / 2e-4 for move in 1e-4 * np.eye(10)]
    assert slopes @ model._fit.covariance[np.ix_(*[[*range(9), 10]] * 2)] @ slopes < 0.05**2


def test_the_two_ways_to_take_outer_effects_agree():
    """A discrimination held at 1 is the GLMM, but goes by way of coefficients for the effects."""
    frame = exam(300, 8, school_sd=0.8, school_size=15)
    frame["w"] = 1 + frame["id"].cat.codes % 3
    for terms, options in [("(1|school)", {}), ("(0 + g|item)", {"person_weights": "w"})]:
        formula = f"y ~ g + (1|id) + (1|item) + {terms}"
        plain = eirm.fit(formula, frame, **options)
        held = {"spread:g": 0.0}
        model = eirm.fit(formula, frame, spread="g", fixed=held, **options)
        assert model.llf == pytest.approx(plain.llf, abs=0.01)
        assert_allclose(model.params[:2], plain.params, atol=0.01 * plain.bse.min())
        assert_allclose(model.bse[:2], plain.bse, rtol=5e-3)
        assert_allclose(model.ranef()["item"], plain.ranef()["item"], atol=5e-3)


def test_testlets_beside_random_items_match_importance_sampling():
    frame = exam(300, 6, person_sd=1.2, testlet_sd=1.2)
    model = eirm.fit("y ~ 1 + (1|id) + (1|id:testlet) + (1|item)", frame)
    spread, (rows, counts) = sds(model), np.unique(table(frame, "y"), axis=0, return_counts=True)
    rows, nodes = rows.reshape(-1, 2, 3), NODES[::2]
    weights = special.softmax(-(nodes**2) / 2)
    shift = spread["id"] * nodes[:, None] + spread["id:testlet"] * nodes

    def log_joint(v):
        easiness = (model.params.iloc[0] + spread["item"] * v).reshape(2, 3)
        normalizer = np.logaddexp(0, easiness[..., None, None] + shift).sum(axis=1)
        by_score = np.exp(np.arange(4)[:, None, None, None] * shift - normalizer) @ weights
        testlets = by_score[rows.sum(axis=2), [0, 1]].prod(axis=1)
        return counts @ (np.log(testlets @ weights) + (rows * easiness).sum(axis=(1, 2)))

    assert model.llf == pytest.approx(importance_sampled(log_joint, 6), abs=0.02)


def test_a_few_probes_give_the_estimates_of_all(monkeypatch):
    frame, formula = exam(80, 15, testlet_sd=1.0), "y ~ g + (1|id) + (1|id:testlet) + (1|item)"
    few = eirm.fit(formula, frame)._fit
    monkeypatch.setattr(column_laplace, "_PROBES", 16)
    exact = eirm.fit(formula, frame)._fit
    assert (np.abs(few.point - exact.point) < 0.05 * np.sqrt(np.diag(exact.covariance))).all()


def test_items_with_few_responses_are_refined(monkeypatch):
    frame, formula = exam(30, 16, person_sd=1.2), "y ~ g + (1|id) + (1|item)"
    model = eirm.fit(formula, frame)
    expected = importance_sampled(random_items(frame, *_point(model)), 16, draws=2048)
    assert model.llf == pytest.approx(expected, abs=0.03)
    monkeypatch.setattr(refinement, "_NEGLIGIBLE_ERROR", np.inf)
    assert eirm.fit(formula, frame).llf < expected - 0.05


def test_laplace_over_large_schools_agrees_with_the_grid(monkeypatch):
    frame = exam(600, 5, school_sd=0.8, school_size=20)
    formula = "y ~ 0 + item + g + (1|id) + (1|school)"
    on_grid = eirm.fit(formula, frame)
    monkeypatch.setattr(choice, "CHEAP_GRID", 0)
    model = eirm.fit(formula, frame)
    assert (on_grid.record.integration.grid_factor, model.record.integration.grid_factor) == (
        "school",
        "",
    )
    assert model.llf == pytest.approx(on_grid.llf, abs=0.001 * 30)
    assert_allclose(model.params, on_grid.params, atol=0.01 * on_grid.bse.min())
    assert_allclose(model.bse, on_grid.bse, rtol=5e-3)
    for name in ("id", "school"):
        assert_allclose(model.ranef()[name], on_grid.ranef()[name], atol=0.02)
        assert_allclose(model.ranef().cond_var(name), on_grid.ranef().cond_var(name), rtol=0.03)


def person_logliks_in_testlets(frame, easiness, person_sd, testlet_sd):
    specific = np.repeat(np.broadcast_to(testlet_sd, len(easiness) // 3), 3)[:, None, None] * NODES
    eta = easiness[:, None, None] + person_sd * NODES[:, None] + specific
    y = table(frame, "y").reshape(-1, len(easiness) // 3, 3)
    terms = [log.reshape(-1, 3, 41, 41) for log in (bernoulli(1, eta), bernoulli(0, eta))]
    by_testlet = np.einsum("ptj,tjab->ptab", y, terms[0] - terms[1]) + terms[1].sum(axis=1)
    return over_normal(over_normal(by_testlet).sum(axis=1))


def test_testlets_match_a_dense_grid_in_each_spelling():
    frame = exam(300, 12, person_sd=1.2, testlet_sd=1.0)
    common = eirm.fit("y ~ 0 + item + (1|id) + (1|id:testlet)", frame)
    spread = sds(common)
    expected = person_logliks_in_testlets(
        frame, common.params.to_numpy(), spread["id"], spread["id:testlet"]
    )
    assert common.llf == pytest.approx(expected.sum(), abs=2e-3)
    bifactor = eirm.fit("y ~ 0 + item + (1|id) + diag(0 + testlet|id)", frame)
    general, *specific = bifactor.varcorr()["sdcor"]
    expected = person_logliks_in_testlets(frame, bifactor.params.to_numpy(), general, specific)
    assert bifactor.llf == pytest.approx(expected.sum(), abs=2e-3)
    assert bifactor.record.integration.grid_factor == "id"
    by_level = eirm.fit("y ~ 0 + item + (1|id) + diag(0 + testlet|id:testlet)", frame)
    assert by_level.llf == pytest.approx(bifactor.llf, abs=2e-3)


def test_sandwich_errors_of_a_testlet_model():
    frame = exam(150, 6, person_sd=1.2, testlet_sd=1.2, seed=1)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 150)
    frame["w"] = np.repeat(weights, 6)
    model = eirm.fit("y ~ 0 + item + (1|id) + (1|id:testlet)", frame, person_weights="w")
    point = np.array([*model.params, sds(model)["id"], sds(model)["id:testlet"]])
    moves = 1e-4 * np.eye(8)

    def each(x):
        return weights / weights.mean() * person_logliks_in_testlets(frame, x[:6], *x[6:])

    scores = np.array([each(point + move) - each(point - move) for move in moves]).T / 2e-4
    bread = np.linalg.inv(model._fit.information)
    signs = np.concatenate([np.ones(6), np.sign(model._fit.theta)])
    expected = bread @ (np.cov((scores * signs).T) * 150) @ bread
    assert model.llf == pytest.approx(each(point).sum(), abs=2e-3)
    assert_allclose(model.bse, np.sqrt(np.diag(expected))[:6], rtol=2e-3)


def test_weights_beside_random_items_count_persons():
    frame = exam(400, 6, person_sd=1.0)
    weight = np.where(frame["id"].cat.codes < 100, 2.5, 0.5)
    formula = "y ~ g + (1|id) + (1|item)"
    weighted = eirm.fit(formula, frame.assign(w=weight), person_weights="w")
    given_items = [random_items(frame[weight == w], *_point(weighted)) for w in (2.5, 0.5)]
    expected = importance_sampled(lambda v: 2.5 * given_items[0](v) + 0.5 * given_items[1](v), 6)
    assert weighted.llf == pytest.approx(expected, abs=0.02)
    # The items decide the intercept's error, and the persons that of g.
    fixed_items = eirm.fit("y ~ item + g + (1|id)", frame.assign(w=weight), person_weights="w")
    assert weighted.bse["g"] == pytest.approx(fixed_items.bse["g"], rel=0.01)
    plain, equal = (
        eirm.fit(formula, frame),
        eirm.fit(formula, frame.assign(w=1), person_weights="w"),
    )
    assert_allclose(equal.params, plain.params, atol=1e-4)
    assert_allclose(equal.bse, plain.bse, rtol=0.02)


def _point(model):
    return *model.params, sds(model)["id"], sds(model)["item"]


def test_weights_are_refused_where_persons_are_not_independent():
    frame = exam(50, 6).assign(w=1.0)
    with pytest.raises(eirm.OptionError, match="holds the persons"):
        eirm.fit("y ~ (1|id) + (1|school)", frame, person_weights="w")
    with pytest.raises(eirm.OptionError, match="Leave nagq out"):
        eirm.fit("y ~ (1|id) + (1|item)", frame, person_weights="w", nagq=1)


@pytest.mark.parametrize(
    "random", ["(1|id) + (1|item)", "(1|school/id)", "(1|id) + (1|id:testlet)"]
)
def test_row_order_and_labels_change_nothing(random):
    frame = exam(150, 6, school_sd=1.0, testlet_sd=1.0)
    model = eirm.fit(f"y ~ g + {random}", frame)
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled["id"] = "p" + (997 * shuffled["id"].astype(int) % 151).astype(str)
    again = eirm.fit(f"y ~ g + {random}", shuffled)
    assert again.llf == pytest.approx(model.llf, abs=1e-5)
    assert_allclose(again.bse, model.bse, rtol=1e-4)


def test_the_factor_with_fewest_responses_is_integrated_whoever_the_persons_are():
    frame = exam(400, 6)
    model = eirm.fit("y ~ g + (1|id) + (1|item)", frame)
    swapped = frame.rename(columns={"id": "question", "item": "reader"})
    again = eirm.fit("y ~ g + (1|reader) + (1|question)", swapped, person="reader")
    assert again.record.integration.factor == "question"
    assert again.llf == pytest.approx(model.llf, abs=1e-4)
    assert_allclose(again.bse, model.bse, rtol=1e-3)
    assert_allclose(again.ranef()["question"], model.ranef()["id"], atol=1e-4)


def test_the_lltm_compares_with_and_without_item_residuals(verbal):
    lltm = eirm.fit("r2 ~ btype + mode + situ + (1|id)", verbal)
    residuals = eirm.fit("r2 ~ btype + mode + situ + (1|id) + (1|item)", verbal)
    assert eirm.anova(lltm, residuals).table["statistic"].iloc[-1] == pytest.approx(
        2 * (residuals.llf - lltm.llf)
    )


@pytest.mark.parametrize("terms", ["(1|id) + (1|item)", "item + (1|id) + (1|id:testlet)"])
@pytest.mark.parametrize("log_rate", [6, 8, 12])
def test_large_counts_agree_with_laplace_which_is_then_exact(terms, log_rate):
    frame, rng = exam(100, 6), np.random.default_rng(0)
    person, item, testlet = (frame[name].cat.codes for name in ("id", "item", "testlet"))
    eta = log_rate + rng.normal(size=100)[person] + 0.5 * rng.normal(size=6)[item]
    frame["y"] = rng.poisson(np.exp(eta + 0.02 * rng.normal(size=(100, 2))[person, testlet]))
    model, laplace = (eirm.fit(f"y ~ {terms}", frame, family="poisson", nagq=n) for n in (None, 1))
    assert model.llf == pytest.approx(laplace.llf, abs=0.05)
    assert_allclose(model.bse, laplace.bse, rtol=5e-3)
    assert_allclose(model.varcorr()["se"], laplace.varcorr()["se"], rtol=0.02)


def test_traces_along_probes_give_the_estimates_of_exact_ones(monkeypatch):
    frame = exam(300, 40, person_sd=1.2).sample(frac=0.25, random_state=0)
    exact = eirm.fit("y ~ g + (1|id) + (1|item)", frame)
    monkeypatch.setattr(outer, "_MANY_CROSSED", 0)
    monkeypatch.setattr(outer, "_PROBES", 8)
    probed = eirm.fit("y ~ g + (1|id) + (1|item)", frame)
    errors = np.array([*exact.bse, *exact.varcorr()["se"]])
    assert 0 < np.abs(np.subtract(_point(probed), _point(exact)) / errors).max() < 0.02
    assert_allclose([*probed.bse, *probed.varcorr()["se"]], errors, rtol=5e-3)
    assert probed.llf == pytest.approx(exact.llf, abs=2e-3)


def test_reusing_the_last_factorisation_changes_nothing(monkeypatch):
    frame, formula = exam(300, 8, person_sd=1.0), "y ~ g + (1|id) + (1|item)"
    reused = eirm.fit(formula, frame)
    monkeypatch.setattr(crossed, "_NEGLIGIBLE_CHANGE", 0)
    fresh = eirm.fit(formula, frame)
    assert 0 < abs(reused.llf - fresh.llf) < 1e-4
    assert_allclose(reused.bse, fresh.bse, rtol=2e-3)
    for name in ("id", "item"):
        assert_allclose(reused.ranef()[name], fresh.ranef()[name], atol=1e-3)
        assert_allclose(reused.ranef().cond_var(name), fresh.ranef().cond_var(name), rtol=3e-3)


def test_rows_that_share_an_outer_effect_are_refined_together():
    """Each person answers each item twice, in rows that a covariate without effect tells apart."""
    frame = exam(20, 24, person_sd=1.2)
    frame = frame.assign(item=frame["item"].cat.codes // 2, half=frame["item"].cat.codes % 2)
    frame["item"] = frame["item"].astype("category")
    apart = eirm.fit("y ~ half + (1|id) + (1|item)", frame, fixed={"half": 0.0})
    sums = frame.groupby(["id", "item"], observed=True)["y"].sum().reset_index()
    together = eirm.fit("cbind(y, 2 - y) ~ 1 + (1|id) + (1|item)", sums)
    assert together.llf - np.log(2) * (sums["y"] == 1).sum() == pytest.approx(apart.llf, abs=1e-3)


@pytest.mark.parametrize("fixed", ["0 + item", "item + covariate"])
def test_the_search_for_many_abilities_finds_newtons_maximum(monkeypatch, fixed):
    frame, formula = exam(100, 9, testlet_sd=1.0), f"y ~ {fixed} + (0 + testlet|id)"
    frame["covariate"] = np.sin(np.arange(len(frame)))
    newton = eirm.fit(formula, frame, nagq=1)
    monkeypatch.setattr("eirm.likelihood.adaptive.likelihood._MOST_NEWTON_DIMENSIONS", 0)
    scoring = eirm.fit(formula, frame, nagq=1)
    assert newton.record.evaluations < scoring.record.evaluations < 60
    assert scoring.llf == pytest.approx(newton.llf, abs=1e-4)
    assert_allclose(scoring.bse, newton.bse, rtol=2e-3)


def test_large_schools_on_shared_nodes_agree_with_adaptive_nodes(monkeypatch):
    frame = exam(2_000, 6, person_sd=1.2, school_sd=0.6, school_size=40).sample(
        frac=0.9, random_state=0
    )
    frame["x"] = np.sin(frame["id"].to_numpy(float))
    formula = "y ~ 0 + item + x + (1|id) + (1|school)"
    shared = eirm.fit(formula, frame)
    assert shared.record.integration.method == "grid"
    fit = shared._fit
    rebuilt = choice.likelihood_under(fit.problem, fit.record.integration)
    assert rebuilt.evaluate(fit.point).value == pytest.approx(fit.value, abs=1e-3)
    monkeypatch.setattr(choice, "_around_rasch_regression", lambda compressed: None)
    adaptive = eirm.fit(formula, frame)
    assert adaptive.record.integration.method == "adaptive"
    assert shared.llf == pytest.approx(adaptive.llf, abs=5e-3)
    assert_allclose(shared.params, adaptive.params, atol=5e-4)
    assert_allclose(shared.bse, adaptive.bse, rtol=1e-3)
    for factor in ("id", "school"):
        assert_allclose(shared.ranef()[factor], adaptive.ranef()[factor], atol=2e-3)


def test_the_length_of_a_stretch_of_rows_changes_nothing(monkeypatch):
    frame = exam(200, 6, school_sd=0.6, school_size=20)
    formula = "y ~ 1 + (1|id) + (1|school) + (1|item)"
    whole = eirm.fit(formula, frame)
    monkeypatch.setattr("eirm.likelihood.multilevel.outer._ROWS_AT_ONCE", 97)
    cut = eirm.fit(formula, frame)
    assert cut.llf == pytest.approx(whole.llf, abs=1e-8)
    assert_allclose(cut.varcorr()[["sdcor", "se"]], whole.varcorr()[["sdcor", "se"]], rtol=1e-6)
