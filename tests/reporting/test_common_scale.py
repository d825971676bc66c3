"""Figures for persons who took different items, against the full data they were cut from."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import eirm
from eirm.numerics.cells import SparseCells
from eirm.reporting.common_scale import complete_scores, scale_consequences
from eirm.reporting.privacy import GROUP

GROUPS = {"group": "group", "reference": "reference"}


def report_on(scores, focal, **options):
    frame = pd.DataFrame(scores).add_prefix("Q")
    frame["group"] = np.where(focal, "focal", "reference")
    return eirm.report(eirm.Responses.from_wide(frame, "Q*"), **GROUPS, **options)


@pytest.mark.parametrize("model", ["rasch", "pcm"])
def test_forms_give_the_means_gaps_and_pass_rates_of_the_whole_test(model):
    easiness = np.repeat([1.0, 0.0, -1.0], 8)
    exam = eirm.simulate(6000, 24, model=model, easiness=easiness, gap=-0.4, dif={9: -1.5}, seed=1)
    focal, scores = np.asarray(exam.groups("group") == "focal"), exam.scores.astype(float)
    whole = report_on(scores, focal, cut=0.5).tables["consequences"]
    hard = np.random.default_rng(1).random(6000) < np.where(focal, 0.8, 0.2)
    scores[hard, :8] = scores[~hard, 16:] = np.nan
    forms = report_on(scores, focal, cut=0.5).tables["consequences"]
    shares = ["mean", "mean_after", "pass_rate", "pass_rate_after", "pass_rate_equated"]
    np.testing.assert_allclose(forms[shares], whole[shares], atol=0.025)
    np.testing.assert_allclose(forms[["gap", "gap_after"]], whole[["gap", "gap_after"]], atol=0.05)


def test_with_no_response_missing_the_figures_are_those_of_the_raw_scores():
    exam = eirm.simulate(2000, 12, gap=-0.4, dif={3: -1.2}, seed=1)
    result = eirm.dif(exam, **GROUPS, method="mh")
    flagged, dropped = result.table.query("grade != 'A'"), exam.items == "item04"
    before = complete_scores(result.study, flagged)
    after = complete_scores(result.study, flagged, dropped)
    completed = scale_consequences(result.study, before, after, 0.5)
    raw = result.consequences(0.5, ["item04"])
    np.testing.assert_allclose(completed, raw[completed.columns], atol=1e-8)


def test_an_adaptive_test_is_reliable_and_only_its_reversed_item_is_named():
    rng, persons = np.random.default_rng(1), np.arange(3000)
    ability, difficulty = rng.normal(size=3000), np.linspace(-2.5, 2.5, 50)
    slope = np.where(np.arange(50) == 25, -1, 1)
    scores, estimate = np.full((3000, 50), np.nan), np.zeros(3000)
    for step in range(1, 21):
        distance = np.abs(estimate[:, None] - difficulty) + rng.random(scores.shape)
        item = np.where(np.isnan(scores), distance, np.inf).argmin(axis=1)
        right = rng.random(3000) < expit(slope[item] * (ability - difficulty[item]))
        scores[persons, item] = right
        estimate += (right - expit(estimate - difficulty[item])) / (1 + step / 4)
    checks = report_on(scores, persons % 2).tables["checks"]
    reliability = float(checks["finding"][0].split(" is ")[1][:4])
    assert reliability == pytest.approx(np.corrcoef(estimate, ability)[0, 1] ** 2, abs=0.05)
    assert checks["finding"][1].endswith("stronger ones: Q25.")
    assert checks["answer"].tolist() == ["Yes", "Needs a look", *["Not checked"] * 4]


def test_items_that_one_group_never_took_are_predicted_for_it():
    exam = eirm.simulate(4000, 14, dif={0: -1.5}, seed=1)
    focal, scores = np.asarray(exam.groups("group") == "focal"), exam.scores.astype(float)
    means = [scores[~focal].mean(), scores[focal].mean()]
    scores[focal, -2:] = scores[~focal, -4:-2] = np.nan
    assert report_on(scores, focal).tables["groups"]["mean"].tolist() == pytest.approx(
        means, abs=0.015
    )


def test_groups_that_share_no_item_get_no_mean():
    scores, focal = eirm.simulate(600, 12, seed=1).scores.astype(float), np.arange(600) % 2 == 1
    scores[focal, :6] = scores[~focal, 6:] = np.nan
    report = report_on(scores, focal)
    assert report.tables["groups"]["mean"].isna().all()
    assert any("share no scale" in caution for caution in report.cautions)


def test_the_factor_checks_say_which_items_they_took(monkeypatch):
    monkeypatch.setattr("eirm.reporting.checks.MOST_PAIRED_ITEMS", 6)
    exam = eirm.simulate(600, 9, seed=1)
    findings = eirm.report(exam, "group", reference="reference").tables["checks"].to_string()
    assert findings.count("This rests on 6 of the 9 items, a random sample.") == 2


def test_flagged_items_do_not_move_the_gap_on_the_common_scale():
    shifts = {"item02": -2.0, "item05": -1.5, "item09": -1.0}
    exam = eirm.simulate(6000, 12, gap=0, dif=shifts, booklets=3, seed=1)
    result = eirm.dif(
        exam.with_properties({GROUP: exam.groups("group")}), GROUP, reference="reference"
    )
    flagged = result.table[result.table["item"].isin(shifts)]
    ability, focal = complete_scores(result.study, flagged).ability, result.study.group == 1
    gap = result.impact.loc["focal", "anchor"].estimate
    assert ability[focal].mean() - ability[~focal].mean() == pytest.approx(gap, abs=0.04)


def test_sparse_sums_complete_the_scores_alike(monkeypatch):
    exam = eirm.simulate(400, 9, booklets=3, seed=1)
    exam = exam.with_properties({GROUP: exam.groups("group")})
    result = eirm.dif(exam, GROUP, reference="reference", method="mh", anchor="all")
    dense = complete_scores(result.study, result.table[:0])
    monkeypatch.setattr("eirm.numerics.cells.MOST_BYTES_PER_CELL", 0)
    study = replace(result.study, responses=result.study.responses.select())
    assert isinstance(study.responses.stored_scores, SparseCells)
    few = complete_scores(study, result.table[:0])
    for name in "total", "total_variance", "reversal":
        np.testing.assert_allclose(getattr(few, name), getattr(dense, name))
