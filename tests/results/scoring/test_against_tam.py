"""Abilities and raters' measures against TAM's (tests/reference/abilities/make.R)."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eirm

FOLDER = Path(__file__).parents[2] / "reference" / "abilities"
TAM = json.loads((FOLDER / "tam.json").read_text())


def assert_near(ours, theirs):
    assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def test_a_regression_on_each_of_two_dimensions():
    frame = eirm.datasets.verbal_aggression()
    frame = frame.assign(male=1 * (frame["Gender"] == "M"), anger=(frame["Anger"] - 20) / 5)
    model = eirm.fit("r2 ~ 0 + item + mode:male + mode:anger + (0 + mode|id)", frame)
    abilities, tam = model.abilities(), TAM["dimensions"]
    assert_near(abilities["ability"], tam["eap"])
    assert_near(abilities["se"], tam["se"])
    assert model.llf == pytest.approx(tam["llf"], abs=0.01)


@pytest.mark.parametrize(
    ("name", "terms"), [("rating_scale", "item + step"), ("partial_credit", "item:step + girl")]
)
def test_many_facet_models(name, terms):
    essays = pd.read_csv(FOLDER / "essays.csv").melt(["id", "rater", "girl"], var_name="item")
    model = eirm.fit(f"value ~ 0 + {terms} + rater + (1|id)", essays, family="adjacent")
    tam = TAM[name]
    assert_near(model.abilities().T, [tam["eap"], tam["se"]])
    assert_near(model.abilities("wle").T, [tam["wle"], tam["wle_se"]])
    assert_near(model.facet_measures()["measure"], tam["raters"])
    assert model.llf == pytest.approx(tam["llf"], abs=1e-3)
