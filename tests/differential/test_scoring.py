"""Verdicts do not depend on how scores are numbered, nor on who ran out of time."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit

import eirm
from eirm.methods import IRTLR, STD

dif = partial(eirm.dif, group="group", reference="reference")
dbf = partial(eirm.dbf, group="group", reference="reference")
ANY_SCORES = ["eirm", "mh", "std", "sibtest", "crossing_sibtest"]
IN_POINTS = ["expected_score", "smd", "smd_se", "std_p_dif", "beta_uni", "beta_cross"]


def rescored(exam, scores, **options):
    frame = pd.DataFrame(scores, columns=exam.items).assign(group=exam.groups("group"))
    return eirm.Responses.from_wide(frame, list(exam.items), **options)


@pytest.fixture(scope="module")
def ratings():
    return eirm.simulate(800, 8, model="pcm", max_scores=3, dif={2: -0.6}, seed=1)


@pytest.fixture(scope="module")
def exam():
    return eirm.simulate(1500, 10, gap=-0.4, dif={4: -0.9}, seed=1)


@pytest.mark.parametrize("lowest", [1, np.arange(8)])
def test_the_lowest_score_does_not_matter(ratings, lowest):
    shifted = rescored(ratings, ratings.scores + lowest, max_score=np.broadcast_to(3 + lowest, 8))
    result = dif(shifted, method=ANY_SCORES)
    assert_frame_equal(result.table, dif(ratings, method=ANY_SCORES).table)
    assert "Analysed in steps from the lowest score" in repr(result.only("mh"))
    assert result.study.responses is shifted


def test_wider_steps_scale_only_what_is_in_points(ratings):
    steps = np.array([1, 1, 5, 1, 2, 1, 1, 1])
    wide = dif(rescored(ratings, ratings.scores * steps, max_score=3 * steps), method=ANY_SCORES)
    plain, factor = dif(ratings, method=ANY_SCORES).table, np.tile(steps, len(ANY_SCORES))
    same = ["statistic", "grade", "status", "smd_effect_size", "delta"]
    assert_frame_equal(wide.table[same], plain[same])
    assert_allclose(wide.table[IN_POINTS], plain[IN_POINTS].mul(factor, axis=0))
    in_logits = plain.method.isin(["eirm", "mh"])
    assert_allclose(wide.table.se, plain.se * np.where(in_logits, 1, factor))


@pytest.mark.parametrize(("wrong", "right"), [(0, 2), (1, 2), (1, 4)])
def test_an_item_with_two_scores_is_right_or_wrong(exam, wrong, right):
    scores = exam.scores.copy()
    scores[:, 4] = np.where(scores[:, 4], right, wrong)
    worth = rescored(exam, scores, max_score=scores.max(axis=0))
    methods = ["eirm", "mh", "logistic", IRTLR(model="1pl")]
    table, plain = dif(worth, method=methods).table, dif(exam, method=methods).table
    in_points = ["expected_score", "unsigned_gap"]
    assert_frame_equal(table.drop(columns=in_points), plain.drop(columns=in_points))
    assert_allclose(table.unsigned_gap[34], (right - wrong) * plain.unsigned_gap[34])
    assert_allclose(table.expected_score[4], (right - wrong) * plain.expected_score[4])


def test_a_bundle_adds_its_items_points(exam):
    points = np.array([1, 1, 1, 2, 3, 1, 1, 1, 1, 1])
    worth = rescored(exam, exam.scores * points, max_score=points)
    options = {"anchor": exam.items[5:], "method": "sibtest"}
    bundle = dbf(worth, bundles={"b": exam.items[2:5]}, **options).table
    assert_allclose(bundle.beta_uni[0], dif(exam, **options).table.beta_uni[2:5] @ points[2:5])


@pytest.mark.parametrize("declared", [{"not_reached": 8}, {"omitted": 8}])
def test_running_out_of_time_makes_no_dif(declared):
    fair = eirm.simulate(4000, 20, seed=1)
    slow = (fair.groups("group") == "focal") & (np.arange(4000) % 2 == 0)
    scores = fair.scores.copy()
    scores[slow, -6:] = 8
    result = dif(rescored(fair, scores, **declared), method=[*ANY_SCORES, "logistic"])
    assert result.flagged == []
    assert result.table.grade.notna().all()
    assert (result.table.pvalue < 0.05).mean() < 0.1
    assert f"Responses left out: {6 * slow.sum():,} (not reached)" in repr(result.only("mh"))


def test_dif_is_found_when_a_whole_group_runs_out_of_time():
    exam = eirm.simulate(4000, 24, dif={3: -1.0}, seed=1)
    stop = np.where(exam.groups("group") == "focal", 18 + np.arange(4000) % 6, 24)
    stop[:10] = 24
    scores = np.where(np.arange(24) < stop[:, None], exam.scores, 8)
    assert dif(rescored(exam, scores, not_reached=8), method="mh").flagged == ["item04"]


@pytest.fixture(scope="module")
def formula_scored():
    """The groups know equally much, but the focal group omits where the other guesses."""
    rng, shape, focal = np.random.default_rng(2), (12_000, 24), np.arange(12_000) % 2 == 1
    knows = rng.random(shape) < expit(rng.normal(size=(12_000, 1)) - np.linspace(-2, 2, 24))
    omits = rng.random(shape) < np.where(focal, 0.8, 0.1)[:, None]
    marks = np.where(knows, "A", np.where(omits, "-", rng.choice(list("ABCD"), shape)))
    frame = pd.DataFrame(marks).add_prefix("Q").assign(group=np.where(focal, "focal", "reference"))
    return eirm.Responses.from_wide(frame, "Q*", key="A" * 24, omitted="-")


def test_a_group_that_omits_more_shows_no_dif_in_formula_scores(formula_scored):
    result = dif(formula_scored, method=STD(score="formula"))
    assert result.table.estimate.abs().max() < 0.03
    assert result.table.std_p_dif.abs().max() > 0.05
    beside = dif(formula_scored, method="std", anchor=result.anchor).table
    assert_allclose(beside[["std_fs_dif", "std_p_dif"]], result.table[["std_fs_dif", "std_p_dif"]])


@pytest.mark.parametrize("item", [0, 20])
def test_formula_scores_are_matched_on_their_rounded_sum(formula_scored, item):
    responses = formula_scored.with_endings_omitted(np.ones(12_000, dtype=bool))
    values, in_sum = responses.formula_scores(), (np.arange(24) < 12) | (np.arange(24) == item)
    level = np.round(values @ in_sum)
    cells = pd.Series(values[:, item]).groupby([level, responses.groups("group")], observed=True)
    means, focal = cells.mean().unstack().dropna(), cells.size().unstack()["focal"]
    expected = np.average(means["focal"] - means["reference"], weights=focal[means.index])
    table = dif(responses, method=STD(score="formula"), anchor=responses.items[:12]).table
    assert_allclose(table.estimate[item], expected)
