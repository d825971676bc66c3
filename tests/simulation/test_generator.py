import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import eirm
from eirm.simulation import draw_scores


def assert_calibrated(happened, probability):
    """Each item's counts, and their sums weighted by the probability, are within chance."""
    for weight in (1, probability - probability.mean(axis=0)):
        excess = (weight * (happened - probability)).sum(axis=0)
        variance = (weight**2 * probability * (1 - probability)).sum(axis=0)
        assert np.abs(excess / np.sqrt(variance)).max() < 4


def linear_part(exam):
    persons, items = exam.person_properties, exam.item_properties
    focal = (persons["group"] == "focal").to_numpy()
    return np.outer(persons["ability"], items["discrimination"]) + np.outer(focal, items["dif"])


@pytest.mark.parametrize(("model", "guessing"), [("rasch", 0), ("2pl", 0), ("3pl", 0.2)])
def test_right_answers_follow_the_stated_curves(model, guessing):
    exam = eirm.simulate(20_000, 6, model=model, gap=-0.5, dif={1: 0.8, "item4": -0.5}, seed=1)
    items = exam.item_properties
    assert items["dif"].tolist() == [0, 0.8, 0, -0.5, 0, 0]
    assert (items["discrimination"] == 1).all() == (model == "rasch")
    curve = special.expit(linear_part(exam) + items["easiness"].to_numpy())
    assert_calibrated(exam.scores, guessing + (1 - guessing) * curve)


def test_partial_credit_steps_are_adjacent_log_odds():
    exam = eirm.simulate(20_000, 3, model="pcm", max_scores=[1, 2, 3], dif=[0, 0.5, 0], seed=2)
    assert exam.scores.max(axis=0).tolist() == exam.max_scores.tolist() == [1, 2, 3]
    for item, step in [(0, 1), (1, 1), (1, 2), (2, 1), (2, 2), (2, 3)]:
        either = np.isin(exam.scores[:, item], [step - 1, step])
        eta = linear_part(exam)[either, item] + exam.item_properties[f"step{step}"].iloc[item]
        assert_calibrated(exam.scores[either, item] == step, special.expit(eta))


def test_given_item_parameters_are_kept():
    given = {"easiness": [1.0, -1.0], "discrimination": [0.5, 2.0], "guessing": [0.0, 0.3]}
    items = eirm.simulate(10, 2, model="3pl", **given).item_properties
    assert items[list(given)].to_dict("list") == given
    steps = [[1.0, 0.0, -1.0], [0.5, 0.5, 0.0]]
    items = eirm.simulate(10, 2, model="pcm", easiness=steps).item_properties
    assert items.filter(like="step").to_numpy().tolist() == steps


def test_groups_have_their_sizes_means_and_spreads():
    exam = eirm.simulate(
        40_000, 2, groups={"x": 2, "b": 1, "a": 1}, gap=[-0.5, 1], sd=2, spread=[1, 0.5],
        dif={0: [0.1, 0.2]}, seed=3,
    )  # fmt: skip
    ability = exam.person_properties.groupby("group", observed=True)["ability"]
    assert list(ability.size().items()) == [("x", 20_000), ("b", 10_000), ("a", 10_000)]
    np.testing.assert_allclose(ability.mean(), [0, -0.5, 1], atol=0.06)
    np.testing.assert_allclose(ability.std(), [2, 2, 1], rtol=0.03)
    assert exam.item_properties[["dif_b", "dif_a"]].iloc[0].tolist() == [0.1, 0.2]
    assert (eirm.simulate(100, 2, groups=0.12).groups("group") == "focal").sum() == 12


def test_covariates_and_schools_explain_ability():
    exam = eirm.simulate(40_000, 1, covariates={"ses": 0.4}, schools=800, school_sd=0.7, seed=4)
    persons = exam.person_properties
    assert stats.linregress(persons["ses"], persons["ability"]).slope == pytest.approx(
        0.4, abs=0.02
    )
    by_school = (persons["ability"] - 0.4 * persons["ses"]).groupby(
        persons["school"], observed=True
    )
    assert by_school.var().mean() == pytest.approx(1, abs=0.03)
    assert by_school.mean().var() - 1 / 50 == pytest.approx(0.49, abs=0.08)


def test_bundles_share_dif_and_a_person_effect():
    exam = eirm.simulate(9, 4, bundles=list("baba"), bundle_dif={"a": 0.5}, dif={1: 0.25})
    assert exam.item_properties["dif"].tolist() == [0, 0.75, 0, 0.5]
    exam = eirm.simulate(20_000, 4, easiness=0, sd=0, bundles=2, bundle_sd=2, seed=5)
    assert exam.bundles("bundle") == {"bundle1": ["item1", "item2"], "bundle2": ["item3", "item4"]}
    within = 4 * stats.norm(scale=2).expect(lambda effect: special.expit(effect) ** 2) - 1
    np.testing.assert_allclose(np.corrcoef(exam.scores.T)[0, 1:], [within, 0, 0], atol=0.025)


def test_booklets_are_linked_and_missing_only_hides_responses():
    exam = eirm.simulate(8, 8, booklets=4, seed=6)
    seen = ["".join(map(str, row)) for row in (exam.scores >= 0).astype(int)]
    assert seen == ["11110000", "00111100", "00001111", "11000011"] * 2
    assert exam.person_properties["booklet"].iloc[5] == "booklet2"
    full, holed = (eirm.simulate(9000, 10, missing=share, seed=6).scores for share in (0, 0.3))
    assert (holed < 0).mean() == pytest.approx(0.3, abs=0.01)
    assert (holed == full)[holed >= 0].all()


def test_the_seed_fixes_the_exam_and_its_items():
    first, again, other = (eirm.simulate(50, 9, model="2pl", seed=seed) for seed in (7, 7, 8))
    assert (first.scores == again.scores).all()
    assert (first.scores != other.scores).any()
    larger = eirm.simulate(80, 9, model="2pl", gap=1, seed=7)
    pd.testing.assert_frame_equal(first.item_properties, larger.item_properties)
    rng = np.random.default_rng(7)
    assert (eirm.simulate(50, 9, seed=rng).scores != eirm.simulate(50, 9, seed=rng).scores).any()


def test_drawn_scores_have_the_given_probabilities():
    probabilities = np.array([0.1, 0.0, 0.6, 0.3, 0.0])
    scores = draw_scores(np.tile(probabilities[:, None], 50_000), np.random.default_rng(9))
    assert set(scores) == {0, 2, 3}
    np.testing.assert_allclose(np.bincount(scores, minlength=5) / 50_000, probabilities, atol=0.008)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_persons": 0}, "n_persons must be a whole number"),
        ({"n_items": None}, "n_items must be a whole number"),
        ({"model": "4pl"}, "Unknown model '4pl'"),
        ({"easiness": [0, 1]}, "easiness must be one number or 5 numbers"),
        ({"guessing": 1}, "guessing must be finite, at least 0, below 1"),
        ({"model": "pcm", "guessing": 0.2}, "no guessing"),
        ({"model": "pcm", "max_scores": 1.5}, "whole numbers"),
        ({"max_scores": 3}, "use model='pcm'"),
        ({"groups": 1.5}, "groups must be a number of groups"),
        ({"groups": 0.001}, "Nobody would be in group 'focal'"),
        ({"groups": 1, "dif": {0: 1}}, "needs a focal group"),
        ({"dif": 0.6}, "must say which items"),
        ({"dif": {5: 0.6}}, "Unknown item 5"),
        ({"bundle_sd": 1}, "need bundles"),
        ({"bundles": ["a", "b"]}, "a label for each of 5 items"),
        ({"covariates": ["ses"]}, "name: slope"),
        ({"covariates": {"group": 1}}, "'group' is taken"),
        ({"booklets": 6}, "from 3 to 5"),
        ({"missing": 30}, "missing must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(eirm.OptionError, match=message):
        eirm.simulate(**{"n_persons": 20, "n_items": 5} | options)


def test_an_oversized_exam_is_refused_at_once():
    with pytest.raises(eirm.TooLargeError):
        eirm.simulate(10**10, 60)


def test_a_large_exam_is_held_once():
    eirm.simulate(10, 5)
    tracemalloc.start()
    try:
        exam = eirm.simulate(400_000, 100, seed=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * exam.scores.nbytes
