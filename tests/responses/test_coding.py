import numpy as np
import pandas as pd
import pytest

import eirm
from eirm import DataError, Responses
from eirm.responses import ResponseCoding

LEVELS = ["never", "rarely", "often", "always"]


def ordered(values, levels=None):
    return pd.Categorical(values, levels, ordered=True)


@pytest.fixture(scope="module")
def long():
    frame = eirm.simulate(120, 4, model="pcm", max_scores=3, seed=2).to_long()
    labels = pd.Categorical.from_codes(frame["response"], LEVELS, ordered=True)
    return frame[["person", "item"]].assign(response=labels)


@pytest.mark.parametrize(
    "pair", [("Correct", "Incorrect"), ("right", "wrong"), ("Yes", "No"), ("TRUE", "FALSE"), (1, 0)]
)
def test_labels_outrank_the_order_of_levels(pair):
    answers = ordered([pair[0], pair[1], pair[0]], pair)
    assert Responses.from_wide({"Q1": answers}).scores.ravel().tolist() == [1, 0, 1]
    for family in ("binomial", "cumulative"):
        model = eirm.fit("y ~ 1", {"y": answers}, family=family)
        assert model.params.iloc[0] == pytest.approx(np.log(2), abs=1e-4)


@pytest.mark.parametrize(
    "levels",
    [
        ["Correct", "Incorrect", "Partial"],
        ["1", "10", "2"],
        ["Correct", "Error"],
        ["Full credit", "No credit", "Partial credit"],
    ],
)
def test_an_order_that_contradicts_its_labels(levels):
    frame = {"y": ordered(levels, levels)}
    with pytest.raises(DataError, match="go against"):
        Responses.from_wide(frame)
    with pytest.raises(DataError, match="go against"):
        eirm.fit("y ~ 1", frame, family="adjacent")


@pytest.mark.parametrize(
    "levels",
    [
        "high, low, medium",
        "agree, disagree, neutral, strongly agree",
        "Low, high, medium",
        "élevé, faible, moyen",
        "H, L, M",
        "fail, merit, pass",
        "low, none",
        "never, often, rarely",
        "level1, level10, level2",
        "-1, -2, 0",
    ],
)
def test_an_order_that_may_be_only_the_alphabets(levels):
    levels = levels.split(", ")
    frame = {"y": ordered(levels, levels)}
    with pytest.raises(DataError, match=r"alphabetical.*coding="):
        Responses.from_wide(frame)
    with pytest.raises(DataError, match=r"alphabetical.*levels="):
        eirm.fit("y ~ 1", frame, family="adjacent")
    coding = {level: score for score, level in enumerate(levels)}
    assert Responses.from_wide(frame, coding=coding).scores[:, 0].tolist() == [*coding.values()]
    model = eirm.fit(f"ordered(y, levels={levels}) ~ 1", frame, family="cumulative")
    assert len(model.params) == len(levels) - 1


@pytest.mark.parametrize(
    "levels",
    [
        "A, B, C",
        "level1, level2",
        "Level I, Level II, Level III",
        "no, perhaps, yes",
        "low, mid, top",
        "mild, moderate, severe",
        "fail, pass",
        "-1, 0, 0.25, 0.5",
        "low, medium, high",
    ],
)
def test_an_order_that_was_chosen_or_that_its_labels_bear_out(levels):
    levels = levels.split(", ")
    scores = Responses.from_wide({"y": ordered(levels, levels)}).scores
    assert scores[:, 0].tolist() == list(range(len(levels)))


@pytest.mark.parametrize("fitted_on", [Responses.from_long, pd.DataFrame])
@pytest.mark.parametrize("shape", ["responses", "fewer levels", "reversed", "text"])
def test_new_data_are_read_by_label(long, fitted_on, shape):
    model = eirm.fit("response ~ item + step + (1|person)", fitted_on(long), family="adjacent")
    new = long[long.groupby("person", observed=True)["response"].transform("min") != "never"]
    fewer = new.assign(response=new["response"].cat.remove_unused_categories())
    data = {
        "responses": Responses.from_long(fewer),
        "fewer levels": fewer,
        "reversed": new.assign(response=ordered(new["response"], LEVELS[::-1])),
        "text": new.assign(response=new["response"].astype(str).str.upper()),
    }[shape]
    again = model.abilities(data=data)["ability"]
    assert len(again) > 10
    np.testing.assert_allclose(again, model.abilities().loc[again.index, "ability"])
    with pytest.raises(DataError, match="'seldom' are not among the fitted"):
        model.abilities(data=new.assign(response="seldom"))


def test_an_item_response_model_scores_by_label():
    scores = eirm.simulate(200, 5, seed=1).scores
    words = pd.DataFrame(np.array(["fail", "pass"])[scores]).apply(ordered)
    model = eirm.fit_irt(Responses.from_wide(words), "1pl")
    best = np.flatnonzero(scores.all(axis=1))[0]
    new = Responses.from_wide(pd.DataFrame([["pass"] * 5]).apply(ordered))
    assert model.abilities(data=new).iloc[0, 0] == pytest.approx(model.abilities().iloc[best, 0])


def test_a_stated_coding():
    responses = Responses.from_wide([["Often", "never", None]], coding={"never": 0, "often": 1})
    assert responses.scores.tolist() == [[1, 0, -1]]
    with pytest.raises(DataError, match="Undeclared code '1'"):
        Responses.from_wide([["often", 1]], coding=responses.coding)


def test_omits_stay_omits_under_another_coding():
    batch = Responses.from_wide({"Q1": ordered(["b", "c", "x"])}, omitted="x")
    recoded = batch.with_coding(ResponseCoding.stated({"a": 0, "b": 1, "c": 2}))
    assert recoded.scores.ravel().tolist() == [1, 2, 0]
    assert recoded.max_scores.tolist() == [2]
