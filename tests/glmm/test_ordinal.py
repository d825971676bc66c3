"""Which steps ordered scores have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eirm

FAMILIES = ["adjacent", "cumulative"]
PCM = "score ~ 0 + item:step + (1|id)"


@pytest.mark.parametrize("family", FAMILIES)
def test_two_categories_are_the_rasch_model(mixed, family):
    model = eirm.fit("y ~ 0 + item:step + (1|id)", mixed, family=family)
    rasch = eirm.fit("y ~ 0 + item + (1|id)", mixed)
    assert_allclose(model.params, rasch.params, atol=1e-5)
    assert_allclose(model.abilities("wle"), rasch.abilities("wle"), atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_from_one_and_categoricals_are_recoded_openly(mixed, family):
    plain = eirm.fit(PCM, mixed, family=family)
    words = pd.Categorical.from_codes(mixed["score"], ["low", "mid", "high", "top"], ordered=True)
    for score, named in ((mixed["score"] + 1, "1, 2, 3"), (words, "'low', 'mid', 'high'")):
        model = eirm.fit(PCM, mixed.assign(score=score), family=family)
        assert_allclose(model.params, plain.params)
        assert named in model.notes[0]
        assert_allclose(model.abilities(data=mixed.assign(score=score)), plain.abilities())


def test_a_stray_code_is_pointed_out(mixed):
    mixed.loc[::7, "score"] = 9
    with pytest.raises(eirm.DataError, match="0, 1, 2, 9, with a gap"):
        eirm.fit("score ~ step + item + (1|id)", mixed, family="adjacent")


@pytest.mark.parametrize("family", FAMILIES)
def test_an_item_with_fewer_categories_has_fewer_steps(mixed, family):
    short = mixed["item"] == "b"
    mixed.loc[short, "score"] = mixed["score"].clip(upper=1)
    model = eirm.fit(PCM, mixed, family=family)
    assert model.warnings == ()
    assert "'b'" in model.notes[0]
    assert model.likelihood.n_params == 16
    assert model.difficulties().loc["b"].index.tolist() == [1]
    assert model.measurement().max_scores.tolist() == [2, 1, 2, 2, 2, 2, 2, 2]
    chances = model.predict(mixed, scale="categories")
    assert_allclose(chances.sum(axis=1), 1)
    assert (chances[2] == 0).tolist() == short.tolist()
    assert model.simulate(5, seed=1)[short].max(axis=None) == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_an_unused_middle_category_is_closed_up(mixed, family):
    short = mixed["item"] == "b"
    closed = mixed.assign(score=mixed["score"].mask(short, mixed["score"].clip(upper=1)))
    gapped = closed.assign(score=closed["score"] * (1 + short))
    with pytest.warns(eirm.EirmWarning, match="On 'b' nobody has a score between"):
        model = eirm.fit(PCM, gapped, family=family)
    assert_allclose(model.params, eirm.fit(PCM, closed, family=family).params)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_unused_bottom_category_is_an_infinite_step(mixed, family):
    mixed.loc[mixed["item"] == "b", "score"] = mixed["score"].clip(lower=1)
    with pytest.warns(eirm.EirmWarning, match="infinite"):
        model = eirm.fit(PCM, mixed, family=family)
    shifted = mixed.assign(score=mixed["score"] - (mixed["item"] == "b"))
    expected = eirm.fit(PCM, shifted, family=family)
    assert model.params["item[b]:step[1]"] == np.inf
    assert model.llf == pytest.approx(expected.llf, abs=1e-5)
    assert model.params["item[b]:step[2]"] == pytest.approx(
        expected.params["item[b]:step[1]"], abs=1e-5
    )
    assert_allclose(model.abilities(), expected.abilities(), atol=1e-5)


def test_a_middle_category_that_one_group_never_used(mixed):
    mixed.loc[(mixed["group"] == "M") & (mixed["score"] == 1), "score"] = 2
    formula = "score ~ 0 + group:step + ses + (1|id)"
    with pytest.warns(eirm.EirmWarning, match="infinite"):
        model = eirm.fit(formula, mixed, family="adjacent")
    assert model.params[["group[M]:step[1]", "group[M]:step[2]"]].tolist() == [-np.inf, np.inf]
    assert np.isfinite(model.contrast("group[M]:step[1] + group[M]:step[2]")["se"]).all()
    with pytest.raises(eirm.NotIdentifiedError, match="never used"):
        eirm.fit(formula, mixed, family="cumulative")


def test_a_short_item_on_which_one_group_has_the_top_score(mixed):
    short = mixed["item"] == "b"
    mixed.loc[short, "score"] = mixed["score"].clip(upper=1).mask(mixed["group"] == "M", 1)
    with pytest.warns(eirm.EirmWarning) as caught:
        model = eirm.fit("score ~ 0 + item * group + item:step + (1|id)", mixed, family="adjacent")
    assert any("infinite" in str(warning.message) for warning in caught)
    assert model.params["item[T.b]:group[T.M]"] == np.inf
    assert model._fit.problem.separation.directions.shape[1] == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda column: column.astype(str),
        lambda column: column.cat.remove_unused_categories(),
        lambda column: column.cat.reorder_categories(["yes", "no", "perhaps"]),
    ],
)
def test_new_responses_are_matched_by_name(verbal, change):
    model = eirm.fit("resp ~ item + step + (1|id)", verbal, family="adjacent")
    new = verbal[verbal["id"] == "124"]
    found = model.abilities(data=new.assign(resp=change(new["resp"])))
    assert_allclose(found.loc["124"], model.abilities().loc["124"])
    with pytest.raises(eirm.DataError, match="'never'"):
        model.abilities(data=new.assign(resp="never"))


def test_simulated_scores_are_on_the_given_scale(mixed, verbal):
    model = eirm.fit(PCM, mixed.assign(score=mixed["score"] + 1), family="adjacent")
    assert set(model.simulate(seed=1)["sim_1"]) == {1, 2, 3}
    model = eirm.fit("resp ~ step + (1|id)", verbal, family="cumulative")
    assert model.simulate(seed=1)["sim_1"].dtype == verbal["resp"].dtype


@pytest.mark.parametrize("nagq", [None, 1])
def test_one_group_skips_the_middle_score_of_one_item(verbal, nagq):
    skipped = (verbal["item"] == "S1DoCurse") & (verbal["Gender"] == "M")
    verbal.loc[skipped & (verbal["resp"] == "perhaps"), "resp"] = "yes"
    with pytest.warns(eirm.EirmWarning, match="infinite"):
        model = eirm.fit(
            "resp ~ 0 + item:step:Gender + (1|id)", verbal, family="adjacent", nagq=nagq
        )
    assert model.difficulties()["difficulty"]["S1DoCurse"]["M"].tolist() == [np.inf, -np.inf]
    assert model.bse.max() < 2


def test_a_group_beside_partial_credit_steps_is_a_contrast(mixed):
    model = eirm.fit("score ~ 0 + item:step + group + (1|id)", mixed, family="adjacent")
    by_number = mixed.assign(male=(mixed["group"] == "M").astype(int))
    expected = eirm.fit("score ~ 0 + item:step + male + (1|id)", by_number, family="adjacent")
    assert model.warnings == ()
    assert model.params["group[T.M]"] == pytest.approx(expected.params["male"])
