"""Difficulties and facet measures are contrasts of the coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import eirm

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are duplicates")


@pytest.fixture(scope="module")
def ratings():
    rng = np.random.default_rng(2)
    index = pd.MultiIndex.from_product([range(300), range(5), range(2)])
    frame = index.to_frame(index=False, name=["id", "number", "turn"])
    rater = (rng.integers(4, size=300)[frame["id"]] + frame["turn"]) % 4
    position = (frame["number"] + frame["id"]) % 5
    eta = rng.normal(size=300)[frame["id"]] + frame["number"] / 3 - rater / 2 - position / 10
    return frame.assign(
        item="i" + frame["number"].astype(str),
        rater="R" + rater.astype(str),
        position=position,
        ses=rng.normal(size=300)[frame["id"]],
        y=rng.binomial(1, special.expit(eta)),
        score=rng.binomial(2, special.expit(eta)),
    )


def test_difficulties_are_at_the_average_facet_unless_told(ratings):
    model = eirm.fit("y ~ 0 + item + rater + position + (1|id)", ratings)
    raters = " + ".join(f"0.25 * rater[T.R{k}]" for k in (1, 2, 3))
    for at, rest in [
        (None, f"{raters} + 2 * position"),
        ({"rater": "R2", "position": 4}, "rater[T.R2] + 4 * position"),
    ]:
        easiness = model.contrast(f"item[i3] + {rest}").iloc[0]
        assert_allclose(model.difficulties(at).loc["i3"], [-easiness["estimate"], easiness["se"]])
    both = model.difficulties(at={"position": [0, 4]})["difficulty"].unstack("position")
    assert_allclose(both[0] - both[4], 4 * model.params["position"])
    assert "average of 'rater', 'position'" in model.difficulties().attrs["note"].replace(
        " and", ","
    )
    at_difficulty = model.information([model.difficulties().iloc[0, 0]], by_item=True)
    assert at_difficulty["information"][0] == pytest.approx(0.25)


@pytest.mark.parametrize("at", [{"ratr": "R1"}, {"rater": "R9"}, {"position": "last"}, "R1"])
@pytest.mark.parametrize("term", ["rater", "(1|rater)"])
def test_a_bad_at_is_refused(ratings, at, term):
    with pytest.raises(eirm.OptionError):
        eirm.fit(f"y ~ item + position + {term} + (1|id)", ratings).difficulties(at)


def test_fixed_and_random_raters_have_measures(ratings):
    fixed = eirm.fit("score ~ 0 + item + step + rater + (1|id)", ratings, family="adjacent")
    leniency = fixed.contrast("0.75 * rater[T.R3] - 0.25 * rater[T.R1] - 0.25 * rater[T.R2]").iloc[
        0
    ]
    measures = fixed.facet_measures().loc["rater"]
    assert_allclose(measures.loc["R3"], [-leniency["estimate"], leniency["se"]])
    random = fixed.update(". ~ . - rater + (1|rater)")
    modes = random.ranef()["rater"]["Intercept"]
    assert_allclose(random.facet_measures("rater")["measure"], -modes)
    assert_allclose(random.facet_measures()["se"], random.ranef().cond_var("rater").ravel() ** 0.5)
    assert_allclose(random.difficulties().iloc[:, 0], fixed.difficulties().iloc[:, 0], atol=0.01)
    assert_allclose(
        (random.difficulties({"rater": "R0"}) - random.difficulties()).iloc[:, 0], -modes["R0"]
    )


def test_a_rater_of_top_marks_only_leaves_the_others_finite(ratings):
    frame = ratings.assign(y=ratings["y"].mask(ratings["rater"] == "R1", 1))
    with pytest.warns(eirm.EirmWarning, match="infinite"):
        model = eirm.fit("y ~ 0 + item + rater + (1|id)", frame)
    assert np.isfinite(model.difficulties()).all(axis=None)
    measure = model.facet_measures().loc["rater", "measure"]
    assert measure["R1"] == -np.inf
    assert measure.drop("R1").sum() == pytest.approx(0)


def test_items_with_raters_of_their_own_have_no_difficulty_at_the_average_rater(ratings):
    frame = ratings.assign(rater=ratings["rater"] + np.where(ratings["number"] < 2, "a", "b"))
    with pytest.warns(eirm.EirmWarning):
        model = eirm.fit("y ~ 0 + item + rater + (1|id)", frame)
    assert model.difficulties()["difficulty"].isna().all()
    assert model.difficulties({"rater": "R0a"})["difficulty"].notna().tolist() == [1, 1, 0, 0, 0]
    assert model.facet_measures()["measure"].isna().all()


def test_a_continuous_moderator_gives_bands_or_the_value_asked_for(ratings):
    model = eirm.fit("y ~ item * ses + (1|id)", ratings)
    assert len(model.difficulties()) == 50
    b = model.params
    expected = -(b["Intercept"] + b["item[T.i1]"] + 2 * b["item[T.i1]:ses"])
    assert model.difficulties({"ses": 2}).loc["i1", "difficulty"] == pytest.approx(expected)


def test_information_is_that_of_the_items_of_one_ability():
    frame = eirm.datasets.verbal_aggression().query("btype == 'scold'")
    model = eirm.fit("r2 ~ 0 + item + (0 + mode|id)", frame, nagq=1)
    chance = 1 / (1 + np.exp(-model.params.filter(like="Do") - 0.5))
    information = model.information([0.5], at={"mode": "do"})["information"]
    assert information.tolist() == pytest.approx([(chance * (1 - chance)).sum()])
    with pytest.raises(eirm.OptionError, match="different abilities"):
        model.information()
