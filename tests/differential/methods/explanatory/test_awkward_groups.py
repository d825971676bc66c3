"""Groups and items that leave the explanatory model little to go on."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import eirm
from eirm.differential.methods.explanatory.models import Models
from eirm.errors import EirmWarning, NotIdentifiedError, OptionError
from eirm.methods import EIRM

ITEMS = list("abcdef")
pytestmark = pytest.mark.filterwarnings("ignore:The anchor is in doubt")


def draw(*sizes):
    rng, group = np.random.default_rng(1), np.repeat(np.arange(len(sizes)), sizes)
    eta = rng.normal(size=(len(group), 1)) + np.linspace(-1, 1, len(ITEMS))
    return (rng.logistic(size=eta.shape) < eta).astype(np.int8), group


def responses(scores, group):
    return eirm.Responses.from_wide(scores, ITEMS, person_properties={"group": group})


def dif(scores, group, **options):
    return eirm.dif(responses(scores, group), "group", **{"reference": 0} | options)


@pytest.mark.parametrize(
    ("values", "status"),
    [(1, "only perfect"), (np.arange(30)[:, None] % 2, "only perfect"), (-1, "not administered")],
)
def test_a_group_without_mixed_scores_leaves_the_others_as_they_are(values, status):
    scores, group = draw(200, 30, 150)
    scores[group == 1] = values
    found, alone = dif(scores, group), dif(scores, group, focal=2)
    blank = found.table[found.table["focal"] == 1]
    assert blank[["estimate", "pvalue", "grade"]].isna().all(axis=None)
    assert blank["status"].str.contains(status).all()
    numbers = ["estimate", "se", "pvalue_adj", "expected_score"]
    assert_allclose(found.table[found.table["focal"] == 2][numbers], alone.table[numbers])
    assert found.omnibus.df == 5
    assert "leaves out group 1" in repr(pickle.loads(pickle.dumps(found)))


@pytest.mark.parametrize("reference", [0, 1])
def test_with_no_model_the_rows_and_views_give_the_reason(reference):
    scores, group = draw(200, 30)
    scores[group == 1] = 0
    found = dif(scores, group, reference=reference, method=["eirm", "mh"])
    assert found.only("eirm").table["grade"].isna().all()
    assert "leaves out group 1" in repr(found)
    with pytest.raises(NotIdentifiedError, match="leaves out group 1"):
        _ = found.omnibus
    assert set(dir(found)) >= set(dir(dif(*draw(200, 30))))


def test_an_unbounded_variance_is_shared_and_the_other_groups_keep_theirs():
    scores, group = draw(200, 25, 150)
    scores[group == 1] = np.sort(scores[group == 1], axis=1)
    with pytest.warns(EirmWarning, match="if group 1 has its own ability variance"):
        found = dif(scores, group, anchor="all")
    sds = found.impact.xs("all", level="items")
    assert sds.loc[1, "sd_focal"] == sds.loc[1, "sd_reference"] != sds.loc[2, "sd_focal"]
    assert found.table["grade"].notna().all()


def test_refits_on_two_groups_equal_those_on_all(monkeypatch):
    scores, group = draw(200, 25, 60)
    scores[group == 1, 2] = 1
    options = {"anchor": "all", "method": EIRM(likelihood_ratio=True)}
    quick = dif(scores, group, **options)
    monkeypatch.setattr(
        "eirm.differential.methods.explanatory.significance.attempt", lambda models: None
    )
    columns = ["statistic", "lr_statistic", "ci_low"]
    assert_allclose(quick.table[columns], dif(scores, group, **options).table[columns], atol=1e-3)
    assert (quick.table["estimate"][4], quick.table["grade"][4]) == (np.inf, "C")
    assert quick.joint["statistic"][2] >= quick.table["statistic"][4]


@pytest.mark.parametrize(
    ("size", "alpha", "grade"), [(2, 0.05, "A"), (30, 1e-9, "B"), (30, 0.05, "C")]
)
def test_an_infinite_estimate_is_graded_by_its_profile_limits(size, alpha, grade):
    scores, group = draw(300, size)
    scores[group == 1, 2] = 1
    scores[group == 1, 3] = np.arange(size) % 2
    scores[group == 1, 4] = 1 - np.arange(size) % 2
    row, wider = (
        dif(scores, group, anchor=["d", "e"], alpha=a).table.loc[2] for a in (alpha, 2 * alpha)
    )
    by_limits = "A" if row["ci_low"] < 0 else "C" if wider["ci_low"] > 0.426 else "B"
    assert row["grade"] == by_limits == grade
    assert row["pvalue"] == pytest.approx(stats.chi2.sf(row["statistic"], 1))


def test_a_bundle_keeps_an_infinite_item_only_if_that_is_significant():
    scores, group = draw(300, 60)
    scores[group == 1, 0] = 1
    options = {"reference": 0, "bundles": {"first": ["a", "b"]}, "anchor": ITEMS[2:]}
    row = eirm.dbf(responses(scores, group), "group", **options).table.loc[0]
    assert (row["estimate"], row["grade"]) == (np.inf, "C")
    scores[:, 0] = np.arange(len(group)) > 1
    row = eirm.dbf(responses(scores, group), "group", **options).table.loc[0]
    assert np.isfinite(row["estimate"])
    assert row["status"].startswith("without its items")


def test_a_split_with_an_item_that_one_group_never_saw_is_one_contrast():
    scores, group = draw(300, 200)
    scores[group == 1, 0] = -1
    halves = {"first": ITEMS[:3], "second": ITEMS[3:]}
    found = eirm.dbf(responses(scores, group), "group", reference=0, bundles=halves, adjust="holm")
    assert found.table["compared_with"].tolist() == ["bundle second", "bundle first"]
    assert_allclose(found.table["pvalue_adj"], found.table["pvalue"])
    assert "one contrast" in repr(found)


def test_a_random_weight_without_a_finite_variance_is_a_status(monkeypatch):
    def unbounded(*args, **options):
        raise NotIdentifiedError("The variance grows without bound.")

    found = dif(*draw(100, 100))
    monkeypatch.setattr(Models, "restricted", unbounded)
    assert found.random_weights(items="a")["status"].item() == "no finite variance"


@pytest.mark.parametrize(
    "options",
    [{"alpha": "5%"}, {"reference": pd.NA}, {"reference": np.arange(2)}, {"person_weights": [1]}],
)
def test_arguments_of_the_wrong_type(options):
    with pytest.raises(OptionError):
        dif(*draw(20, 20), **options)


def test_one_item_has_an_uncorrelated_random_weight():
    scores, group = draw(400, 400)
    noisy = np.flatnonzero(group == 1)[::2]
    scores[noisy, 2] = np.arange(len(noisy)) % 2
    row = dif(scores, group, anchor=["a", "b"]).random_weights(items="c").loc[0]
    assert (row["status"], row["df"], np.isnan(row["correlation"])) == ("ok", 1, True)
    assert row["pvalue"] == pytest.approx(stats.chi2.sf(row["statistic"], 1) / 2)
    assert (row["pvalue"] < 0.05, row["se"] < 0.6) == (True, True)
