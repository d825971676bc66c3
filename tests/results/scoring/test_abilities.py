"""Abilities hold the ability terms and nothing else, and come from the whole integral."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import eirm

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are duplicates")

GRID = np.linspace(-9, 9, 901)
NODES = np.linspace(-7, 7, 57)
WEIGHTS = special.softmax(-(NODES**2) / 2)


@pytest.fixture(scope="module")
def study():
    """300 pupils in 15 schools answer 8 items in 4 testlets twice, each time before one rater."""
    rng = np.random.default_rng(5)
    index = pd.MultiIndex.from_product([range(300), ["a", "b"], range(8)])
    frame = index.to_frame(index=False, name=["id", "time", "number"])
    person, later, number = frame["id"], 1 * (frame["time"] == "b"), frame["number"]
    rater = rng.integers(5, size=(300, 2))[person, later]
    own = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 300)[person, later]
    eta = own + later * (0.5 + 0.7 * (person % 2)) + np.linspace(-1, 1, 8)[number] + (rater - 2) / 3
    eta += rng.normal(0, 0.7, 15)[person // 20] + rng.normal(0, 0.9, (300, 4))[person, number // 2]
    return frame.assign(
        item="i" + number.astype(str),
        testlet="t" + (number // 2).astype(str),
        school=person // 20,
        treat=person % 2,
        arm=np.where(person % 2, "treated", "control"),
        rater=np.char.add("R", rater.astype(str)),
        a=0.6 + number / 8,
        y=rng.binomial(1, special.expit(eta)),
    )


def sds(model):
    return model.varcorr().set_index("grp")["sdcor"]


def chance(rows, eta):
    """The likelihood of some rows at eta (rows, ...)."""
    sign = (2 * rows["y"].to_numpy() - 1).reshape(-1, *[1] * (eta.ndim - 1))
    return special.expit(sign * eta).prod(axis=0)


def easiness(model, rows):
    return model.params[[f"item[{item}]" for item in rows["item"]]].to_numpy()


def moments(likelihood, mean, sd):
    posterior = likelihood * stats.norm.pdf(GRID, mean, sd)
    eap = posterior @ GRID / posterior.sum()
    return eap, np.sqrt(posterior @ (GRID - eap) ** 2 / posterior.sum())


def over_testlets(model, rows, shift=0.0):
    likelihood = 1.0
    for _, own in rows.groupby("testlet"):
        eta = easiness(model, own)[:, None] + GRID + shift
        likelihood *= chance(own, eta[..., None] + sds(model)["id:testlet"] * NODES) @ WEIGHTS
    return likelihood


def test_testlets_are_integrated_out(study):
    study = study[study["id"] < 50]
    model = eirm.fit("y ~ 0 + item + treat + (1|id) + (1|id:testlet)", study)
    rows = study[study["id"] == 7]
    likelihood, prior = over_testlets(model, rows), (model.params["treat"], sds(model)["id"])
    assert_allclose(model.abilities().loc[7], moments(likelihood, *prior), atol=1e-5)
    assert_allclose(model.abilities(data=rows.assign(id=-1)), [moments(likelihood, *prior)], 1e-4)
    mode = GRID[np.argmax(likelihood * stats.norm.pdf(GRID, *prior))]
    assert model.abilities("map").loc[7, "ability"] == pytest.approx(mode, abs=0.011)


def test_the_wle_allows_for_testlets(study):
    plain = eirm.fit("y ~ 0 + item + (1|id)", study).abilities("wle")
    model = eirm.fit("y ~ 0 + item + (1|id) + (1|id:testlet)", study)
    wle = model.abilities("wle")
    assert wle["ability"].corr(plain["ability"]) > 0.995
    # The mean of four testlets' effects is an error that no number of items removes.
    assert (wle["se"] ** 2 - plain["se"] ** 2).median() == pytest.approx(
        sds(model)["id:testlet"] ** 2 / 4, rel=0.25
    )
    assert np.var(wle["ability"]) - np.mean(wle["se"] ** 2) == pytest.approx(
        sds(model)["id"] ** 2, rel=0.2
    )


def test_a_new_school_widens_the_prior_and_a_new_rater_is_integrated_out(study):
    model = eirm.fit("y ~ 0 + item + (1|id) + (1|school) + (1|rater)", study)
    rows, sd = study[study["id"] == 3].assign(school=99, rater="new"), sds(model)
    eta = easiness(model, rows)[:, None, None] + GRID[:, None] + sd["rater"] * NODES
    expected = moments(chance(rows, eta) @ WEIGHTS, 0, np.hypot(sd["id"], sd["school"]))
    assert_allclose(model.abilities(data=rows), [expected], atol=1e-5)


def test_testlets_and_a_new_rater_together(study):
    model = eirm.fit("y ~ 0 + item + (1|id) + (1|id:testlet) + (1|rater)", study, nagq=1)
    rows, sd = study[study["id"] == 3].assign(rater="new"), sds(model)
    likelihood = WEIGHTS @ [over_testlets(model, rows, shift=sd["rater"] * z) for z in NODES]
    assert_allclose(model.abilities(data=rows), [moments(likelihood, 0, sd["id"])], atol=3e-3)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("0 + item + arm + (1|id)", "0 + arm + item + (1|id)"),
        ("0 + item + rater + (1|id)", "rater + item + (1|id)"),
        ("0 + item + time*treat + (0 + time|id)", "0 + time + time:treat + item + (0 + time|id)"),
        ("0 + item + time*arm + (0 + time|id)", "0 + item + time:arm + (0 + time|id)"),
        ("0 + item + arm*late + (0 + late|id)", "0 + item + late:arm + (0 + late|id)"),
    ],
)
def test_two_spellings_give_the_same_abilities_and_difficulties(study, one, other, recwarn):
    frame = study.assign(late=np.where(study["number"] < 4, "no", "yes"))
    first, second = (eirm.fit(f"y ~ {terms}", frame) for terms in (one, other))
    assert_allclose(first.abilities(), second.abilities(), atol=1e-4)
    assert_allclose(first.difficulties(), second.difficulties(), atol=1e-4)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("(1|pupil:rater)", {}),
        ("time + (1|pupil:time)", {}),
        ("(1|pupil:marker)", {"facets": "marker"}),
        ("(1|task)", {"item": "task"}),
    ],
)
def test_what_divides_the_persons_is_not_taken_for_them(study, terms, options, recwarn):
    frame = study.query("id < 6").rename(columns={"id": "pupil", "item": "task"})
    model = eirm.fit(f"y ~ {terms} + (1|pupil)", frame.assign(marker=frame["rater"]), **options)
    assert model.abilities().index.tolist() == list(range(6))


def test_a_bifactor_spelling_has_the_testlet_models_general_ability(study):
    testlets = eirm.fit("y ~ 0 + item + treat + (1|id) + diag(0 + testlet|id:testlet)", study)
    bifactor = eirm.fit("y ~ 0 + item + treat + (1|id) + diag(0 + testlet|id)", study)
    general = bifactor.abilities().xs("Intercept", axis=1, level=1)
    assert_allclose(general, testlets.abilities(), atol=5e-3)


def test_a_person_who_missed_the_second_occasion_gets_its_prediction(study):
    frame = study[(study["id"] > 9) | (study["time"] == "a")]
    model = eirm.fit("y ~ 0 + item + time*treat + (0 + time|id)", frame)
    first, _, between = model.varcorr()["vcov"]
    ability, b = model.abilities()["ability"].loc[1], model.params
    gain = b["time[T.b]"] + b["time[T.b]:treat"]
    expected = b["treat"] + gain + between / first * (ability.iloc[0] - b["treat"])
    assert ability.iloc[1] == pytest.approx(expected, abs=1e-6)
    assert_allclose(model.abilities(data=frame[frame["id"] == 1])["ability"], [ability], atol=1e-6)


def test_growth_and_schools_go_to_the_right_dimension(study):
    by_time = eirm.fit("y ~ 0 + item + time*treat + (0 + time|id) + (1|school)", study)
    by_gain = eirm.fit("y ~ 0 + item + time*treat + (1 + time|id) + (1|school)", study)
    levels, gains = by_time.abilities(), by_gain.abilities()
    assert_allclose(gains["ability"].cumsum(axis=1), levels["ability"], atol=2e-3)
    assert_allclose(gains["se"].iloc[:, 0], levels["se"].iloc[:, 0], atol=2e-3)
    new = study[study["id"] == 3].assign(school=99)
    levels, gains = by_time.abilities(data=new), by_gain.abilities(data=new)
    assert_allclose(gains["ability"].cumsum(axis=1), levels["ability"], atol=2e-3)
    assert (levels["se"] > by_time.abilities()["se"].loc[3]).all(axis=None)


def test_known_slopes_keep_one_scale(study):
    known = eirm.fit("y ~ 0 + item + a:treat + (0 + a|id)", study)
    held = {"discrimination:a": 1.0}
    sloped = eirm.fit("y ~ 0 + item + treat + (1|id)", study, discrimination="0 + a", fixed=held)
    for method in ("eap", "wle"):
        assert_allclose(known.abilities(method), sloped.abilities(method), atol=1e-4)
    assert_allclose(known.difficulties(), sloped.difficulties(), atol=1e-4)


@pytest.mark.parametrize(
    ("terms", "n_anchors"),
    [
        ("offset(-b) + (1|id)", 8),
        ("offset(-b) + new + (1|id)", 5),
        ("0 + a + offset(-a * b) + (0 + a|id)", 8),
    ],
)
def test_anchoring_by_an_offset_keeps_the_banks_scale(study, terms, n_anchors):
    is_anchor = study["number"] < n_anchors
    frame = study.assign(
        b=np.where(is_anchor, 3 - study["number"] / 4, 0), new=study["item"].mask(is_anchor, "a")
    )
    model = eirm.fit(f"y ~ {terms}", frame)
    assert_allclose(model.difficulties()["difficulty"][:n_anchors], 3 - np.arange(n_anchors) / 4)
    assert model.abilities()["ability"].mean() == pytest.approx(model.params.iloc[0], abs=1e-4)


def test_the_summary_and_the_abilities_say_what_ability_is(study):
    model = eirm.fit("y ~ item + treat + rater + (1|id) + (1|school)", study)
    note = model.abilities().attrs["note"]
    assert note.endswith(
        "levels of id. Ability is a person's own effect plus treat, random school."
    )
    assert note in str(model)


@pytest.mark.parametrize("random", ["(1|id)", "(1|school/id)", "(0 + time|id)"])
def test_a_new_person_with_no_complete_row_gets_an_empty_one(random):
    exam = eirm.simulate(60, 6, schools=6, covariates={"ses": 0.5}, seed=1)
    frame = exam.to_long().rename(columns={"person": "id"})
    frame["time"] = np.where(frame["item"].cat.codes < 3, "a", "b")
    model = eirm.fit(f"response ~ 0 + item + ses + {random}", frame, nagq=1)
    whole, (second, fifth) = model.abilities(data=frame), exam.persons[[1, 4]]
    frame["response"] = frame["response"].mask(frame["id"] == second)
    frame["ses"] = frame["ses"].mask(frame["id"] == fifth)
    table = model.abilities(data=frame.sample(frac=1, random_state=1))
    assert table.index.equals(whole.index)
    assert table.index[table.isna().all(axis=1)].tolist() == [second, fifth]
    assert_allclose(table.drop([second, fifth]), whole.drop([second, fifth]), atol=1e-4)
    assert table.attrs["not_scored"] == 2
    assert model.plausible_values(2, seed=1, data=frame).index.equals(whole.index)


def test_a_new_person_with_no_response_gets_an_empty_row():
    exam = eirm.simulate(60, 6, seed=1)
    model = eirm.fit("response ~ 0 + item + (1|person)", exam)
    scores = pd.DataFrame(exam.scores, exam.persons, exam.items).head(3).copy()
    scores.iloc[1] = -1
    new = eirm.Responses.from_wide(scores, list(exam.items), not_presented=-1)
    table = model.abilities(data=new)
    assert table["ability"].isna().tolist() == [False, True, False]
    assert_allclose(table.iloc[[0, 2]], model.abilities().iloc[[0, 2]], atol=1e-4)
