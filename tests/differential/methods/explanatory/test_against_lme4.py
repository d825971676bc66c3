"""The explanatory method against lme4, on six items of the verbal aggression data."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eirm
from eirm.methods import EIRM

REFERENCE = Path(__file__).parents[3] / "reference/explanatory"
LME4 = json.loads((REFERENCE / "lme4.json").read_text())
ITEMS = LME4["items"]
COMMON = {"reference": "F", "method": EIRM(common_variance=True)}
pytestmark = pytest.mark.filterwarnings("ignore:The anchor is in doubt")


@pytest.fixture(scope="module")
def responses():
    long = eirm.datasets.verbal_aggression()
    return eirm.Responses.from_long(long, person="id", response="r2").select(items=ITEMS)


def assert_matches(table, expected):
    assert_allclose(table["estimate"], expected["estimate"], atol=1e-4)
    assert_allclose(table["se"], expected["se"], rtol=1e-3)


@pytest.mark.parametrize(("nagq", "name"), [(None, "quadrature"), (1, "laplace")])
def test_a_one_item_anchor_gives_the_interactions(responses, nagq, name):
    method = EIRM(common_variance=True, nagq=nagq)
    result = eirm.dif(responses, "Gender", reference="F", method=method, anchor=ITEMS[:1])
    assert_matches(result.table[1:], LME4[name])
    assert result.table["status"][0] == "is the anchor"


def test_the_overall_test_compares_the_two_models(responses):
    test = eirm.dif(responses, "Gender", anchor="all", **COMMON).omnibus
    for column in ("llf", "aic", "bic"):
        expected = [LME4[name][column] for name in ("null", "quadrature")]
        assert_allclose(test.table[column], expected, atol=2e-4)
    assert test.statistic == pytest.approx(2 * np.diff(test.table["llf"]).item())
    assert test.df == 5


def test_all_items_centre_the_interactions_and_conquest_halves_them(responses):
    result = eirm.dif(responses, "Gender", anchor="all", **COMMON)
    centred = np.array([0, *LME4["quadrature"]["estimate"]])
    centred -= centred.mean()
    assert_allclose(result.table["estimate"], centred, atol=1e-4)
    view = result.conquest()
    assert_allclose(view["estimate"], np.outer(centred, [0.5, -0.5]).ravel(), atol=1e-4)
    assert_allclose(view.xs("M", level="group")["se"], result.table["se"] / 2)
    assert view["group_difficulty"].iloc[0] == pytest.approx(result.impact["estimate"].iloc[0] / 2)
    assert view["item_difficulty"].sum() == pytest.approx(0, abs=1e-9)
    sizes = np.select([abs(centred) >= 0.638, abs(centred) >= 0.426], ["l", "i"], "n")
    assert [size[0] for size in view["size"][::2]] == sizes.tolist()


def test_dif_and_dbf_in_one_model(responses):
    bundles = {"do": ITEMS[3:]}
    result = eirm.dbf(responses, "Gender", bundles=bundles, anchor="all", **COMMON)
    assert_matches(result.together(), LME4["bundle"])
    assert_matches(result.together(items="S2DoCurse", bundles=bundles), LME4["together"])
    gain = LME4["bundle"]["llf"] - LME4["null"]["llf"]
    assert (result.omnibus.statistic, result.omnibus.df) == (pytest.approx(2 * gain, abs=1e-3), 1)
    differences = np.array([0, *LME4["quadrature"]["estimate"]])
    expected = differences[3:].mean() - differences[:3].mean()
    assert result.table["estimate"].item() == pytest.approx(expected, abs=1e-4)


def test_random_weights_match_glmmtmb():
    long = eirm.datasets.verbal_aggression()
    responses = eirm.Responses.from_long(long, person="id", response="r2")
    bundles = {"do": [i for i in responses.items if "Do" in i and "Shout" not in i]}
    method = EIRM(common_variance=True, nagq=1)
    result = eirm.dbf(
        responses, "Gender", reference="M", bundles=bundles, method=method, anchor="all"
    )
    row = result.random_weights().iloc[0]
    assert_allclose([row["estimate"], row["se"]], [-1.0536, 0.1671], atol=2e-4)
    assert row["statistic"] == pytest.approx(2 * (4013.609 - 3978.213), abs=4e-3)


def test_residual_dif_matches_metafor_on_glmer_estimates():
    expected = json.loads((REFERENCE / "metafor.json").read_text())
    long = eirm.datasets.verbal_aggression()
    responses = eirm.Responses.from_long(long, person="id", response="r2")
    result = eirm.dif(responses.select(items=expected["items"]), "Gender", anchor="all", **COMMON)
    found = result.explain("btype")
    for name in ("estimate", "se", "pvalue", "ci_low"):
        assert_allclose(found.table[name], expected[name], atol=1e-4)
    for name in ("sd_total", "sd_residual", "statistic"):
        assert_allclose(found.variance[name], expected[name], rtol=1e-3)
    assert_allclose(found.residuals["residual"], expected["residuals"], atol=1e-4)
