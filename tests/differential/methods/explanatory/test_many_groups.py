"""The explanatory method against the pool, on many groups and on item banks."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eirm
from eirm.differential.methods.explanatory import significance
from eirm.differential.methods.explanatory.slopes import choice, item_fits
from eirm.estimation import fit
from eirm.methods import EIRM

RASCH = EIRM(model="rasch")
NUMBERS = ["estimate", "se", "ci_low", "ci_high", "statistic", "expected_score"]


def grouped(scores, groups):
    properties = pd.DataFrame({"group": pd.Categorical(groups)})
    scores = np.where(scores < 0, np.nan, scores)
    return eirm.Responses.from_wide(scores, person_properties=properties)


@cache
def countries(n_groups=4, size=500, n_items=10):
    """The groups are far apart, and the first item is harder in the first."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(n_groups), size)
    ability = rng.normal(np.linspace(-1, 1, n_groups)[group])
    logits = ability[:, None] + np.linspace(-1, 1, n_items)
    logits[group == 0, 0] -= 1.2
    return 1 * (logits + rng.logistic(size=logits.shape) > 0), group


@pytest.mark.parametrize("model", ["auto", "3pl"])
def test_the_pool_of_two_groups_is_the_other_group(model):
    scores, group = countries(size=400)
    coin = np.random.default_rng(1).integers(0, 2, scores.shape)
    scores = np.where((group == 1)[:, None] & (np.arange(10) == 5), coin, scores)
    responses = grouped(scores[group < 2], group[group < 2])
    pooled = eirm.dif(responses, "group", reference="pooled", method=EIRM(model=model))
    named = eirm.dif(responses, "group", reference=0, method=EIRM(model=model))
    own, columns = pooled.table[pooled.table.focal == 1], [*NUMBERS, "unsigned_gap"]
    assert_allclose(own[columns], named.table[columns], atol=1e-6)
    assert_allclose(pooled.table.estimate[::2], -named.table.estimate, atol=1e-6)
    assert pooled.omnibus == named.omnibus
    assert_allclose(pooled.dtf().table.loc[1], named.dtf().table.loc[1], atol=1e-6)


def test_the_pool_is_the_mean_of_the_other_groups_by_their_size():
    scores, group = (values[200:] for values in countries())
    responses, options = grouped(scores, group), {"anchor": "all", "method": RASCH}
    pooled = eirm.dif(responses, "group", reference="pooled", **options)
    named = eirm.dif(responses, "group", reference=3, **options)
    pairs = named.table.estimate.to_numpy().reshape(10, 3)
    expected = -pairs @ np.array([3, 5, 5]) / 13
    assert_allclose(pooled.table.query("focal == 3").estimate, expected, atol=1e-4)
    assert_allclose(pooled.joint[["statistic", "df"]], named.joint[["statistic", "df"]], rtol=1e-3)
    one = eirm.dif(responses, "group", reference="pooled", focal=[0], **options)
    assert one.table.estimate[0] == pytest.approx(pooled.table.estimate[0], abs=0.02)


def test_a_group_that_lacks_an_item_makes_no_dif_in_the_others():
    scores, group = countries(size=4000)
    scores = np.where((group == 3)[:, None] & (np.arange(10) == 4), -1, scores)
    result = eirm.dif(grouped(scores, group), "group", reference="pooled", method=RASCH)
    table = result.table.set_index(["item", "focal"]).loc[result.study.responses.items[4]]
    assert table.status[3] == "not administered"
    assert table.estimate.abs().max() < 0.12
    assert result.table.estimate[0] == pytest.approx(-1.2, abs=0.15)
    gaps = result.impact.xs("anchor", level="items").estimate
    assert_allclose(gaps, np.linspace(-1, 1, 4) * 4 / 3, atol=0.06)


def test_a_group_without_information_leaves_the_pool():
    scores, group = countries()
    perfect = grouped(np.vstack([scores, np.ones((3, 10))]), np.append(group, [9, 9, 9]))
    result = eirm.dif(perfect, "group", reference="pooled")
    expected = eirm.dif(grouped(scores, group), "group", reference="pooled").table
    assert_allclose(result.table.query("focal != 9")[NUMBERS], expected[NUMBERS], atol=1e-6)
    assert result.table.query("focal == 9").estimate.isna().all()
    with pytest.raises(eirm.OptionError, match="named reference"):
        result.difficulties()


@pytest.mark.parametrize("reference", [0, 1, "pooled"])
def test_an_infinite_estimate_has_nearly_the_same_test_without_refits(reference, monkeypatch):
    scores, group = countries(n_groups=3, size=60, n_items=20)
    scores = scores.copy()
    scores[group == 1, 19], scores[group == 1, 12] = 1, 0
    scores[:, 7] = np.where(group == 2, scores[:, 7], group)
    options = {"reference": reference, "anchor": "all", "method": RASCH}
    refitted = eirm.dif(grouped(scores, group), "group", **options).table
    monkeypatch.setattr(significance, "MOST_REFITTED", 0)
    table = eirm.dif(grouped(scores, group), "group", **options).table
    infinite = np.isinf(table.estimate)
    assert infinite.sum() >= 4
    assert_allclose(table.statistic[infinite] ** 0.5, refitted.statistic[infinite] ** 0.5, rtol=0.1)
    limits = ["ci_low", "ci_high"]
    assert_allclose(table[limits][infinite], refitted[limits][infinite], atol=0.2)
    assert table.grade.equals(refitted.grade)


def test_sums_over_responses_give_the_same_slopes(monkeypatch):
    scores, group = countries(n_groups=2, size=1500)
    rng = np.random.default_rng(1)
    scores = scores + (scores[:, ::-1] * (np.arange(10) < 2))
    scores[:, 5] = np.where(group == 1, rng.integers(0, 2, len(group)), scores[:, 5])
    responses = grouped(np.where(rng.random(scores.shape) < 0.3, -1, scores)[:, :8], group)
    columns, tables = ["unsigned_gap", "slope_pvalue"], []
    for share in 0, 1:
        monkeypatch.setattr(item_fits, "_SPARSE_SHARE", share)
        tables.append(eirm.dif(responses, "group", reference=0, method=EIRM(model="2pl")).table)
    assert tables[0].slope_pvalue[5] < 1e-4
    assert_allclose(tables[1][columns], tables[0][columns], rtol=1e-8)


@pytest.mark.parametrize("model", ["rasch", "2pl"])
def test_the_inverse_by_groups_is_the_whole_inverse(model, monkeypatch):
    scores, group = countries(n_groups=12, size=120, n_items=8)
    monkeypatch.setattr("eirm.likelihood.choice.is_bank", lambda *_: True)
    options = {"reference": "pooled", "anchor": "all", "method": EIRM(model=model)}
    whole = eirm.dif(grouped(scores, group), "group", **options)
    monkeypatch.setattr(fit, "_MOST_WHOLE_COVARIANCE", 0)
    factored = eirm.dif(grouped(scores, group), "group", **options)
    assert factored.model.estimates.covariance.loadings.shape[1] < 30
    assert_allclose(factored.table[NUMBERS], whole.table[NUMBERS], rtol=1e-6, atol=1e-8)
    assert_allclose(factored.joint.statistic, whole.joint.statistic, rtol=1e-6)


def test_each_of_many_groups_has_a_variance_of_its_own():
    scores, group = countries(n_groups=64, size=60, n_items=5)
    options = {"reference": 32, "anchor": ["item2", "item3"], "method": EIRM(model="rasch", nagq=9)}
    result = eirm.dif(grouped(scores, group), "group", **options)
    pair = eirm.dif(grouped(scores, group), "group", focal=63, **options)
    assert_allclose(result.table.query("focal == 63")[NUMBERS], pair.table[NUMBERS], atol=1e-3)


def test_the_evidence_for_guessing_is_the_same_from_a_structured_information(monkeypatch):
    responses = eirm.simulate(500, 8, model="3pl", seed=1)

    def evidence():
        options = {"reference": "reference", "anchor": "all", "method": EIRM(model="3pl")}
        cells = eirm.dif(responses, "group", **options).runs["eirm"].findings.model.cells
        return choice._guessing_evidence(cells, 1.0)[:2]

    whole = evidence()
    monkeypatch.setattr("eirm.likelihood.choice.is_bank", lambda *_: True)
    monkeypatch.setattr(fit, "_MOST_WHOLE_COVARIANCE", 0)
    assert evidence() == pytest.approx(whole, rel=0.01)


def test_groups_of_three_have_the_sign_of_their_unanimous_answers():
    scores, group = countries(n_groups=30, size=3, n_items=30)
    table = eirm.dif(grouped(scores, group), "group", reference="pooled", anchor="all").table
    right = scores.reshape(30, 3, 30).sum(axis=1).T.ravel()
    assert_array_equal(np.isposinf(table.estimate), right == 3)
    assert_array_equal(np.isneginf(table.estimate), right == 0)
    assert (table.pvalue < 0.05).mean() < 0.07


def test_copies_of_a_person_in_one_cluster_leave_the_pooled_errors_as_they_are():
    scores, group = countries(size=150)

    def table(copies):
        persons = np.repeat(np.arange(len(group)), copies)
        responses = grouped(scores[persons], group[persons])
        responses = responses.with_properties(pd.DataFrame({"school": persons}))
        return eirm.dif(
            responses, "group", reference="pooled", anchor="all", cluster="school"
        ).table

    once, thrice = table(1), table(3)
    assert once.grade[0] == "C"
    assert_allclose(thrice[NUMBERS], once[NUMBERS], atol=2e-3, rtol=2e-3)


def test_a_large_inverse_in_single_precision_has_the_same_errors(monkeypatch):
    responses = eirm.simulate(1500, 12, model="2pl", gap=-1, seed=1)
    options = {"reference": "reference", "anchor": "all", "method": EIRM(model="2pl")}
    monkeypatch.setattr("eirm.likelihood.choice.is_bank", lambda *_: True)
    monkeypatch.setattr(fit, "_MOST_WHOLE_COVARIANCE", 0)
    double = eirm.dif(responses, "group", **options)
    monkeypatch.setattr("eirm.numerics.structured.information._MOST_IN_DOUBLE", 0)
    single = eirm.dif(responses, "group", **options)
    assert single.model.estimates.covariance.loadings.dtype == np.float32
    assert_allclose(single.table.se, double.table.se, rtol=1e-4)


def test_a_few_groups_on_too_large_a_bank_are_refused_before_the_fit(monkeypatch):
    scores, group = countries(n_groups=6, size=100, n_items=90)
    monkeypatch.setattr("eirm.numerics.structured.arrow._MOST_ENTRIES", 30_000)
    monkeypatch.setattr("eirm.numerics.structured.information.MOST_LOADINGS", 100_000)
    monkeypatch.delattr(fit, "find_maximum")
    with pytest.raises(eirm.TooLargeError, match="errors of 540 parameters"):
        eirm.dif(grouped(scores, group), "group", reference=0)
